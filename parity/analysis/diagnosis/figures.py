"""Draws the figures that the page has for any task. Each function returns the `src` of an image."""

import textwrap
from typing import Any

import numpy as np
import torch
from matplotlib.ticker import EngFormatter
from torch import Tensor

from parity.analysis.diagnosis.examination import RankTrend
from parity.analysis.pages import COLOURS, GREY, drawing, inline, literal
from parity.analysis.retraining import Recovered
from parity.core.result import Result
from parity.diagnostics import Alignment, Diagnosis

BLUE, RED, GREEN = COLOURS[:3]


def _drawable(values: Tensor) -> np.ndarray:
    """Returns the values with NaN for each infinity, which a plot then leaves out."""
    return values.double().nan_to_num(torch.nan, torch.nan, torch.nan).numpy()


def curve(result: Result, weights: Recovered) -> str:
    """Draws the losses, and beside them the objective unless that is the loss."""
    name = result.goal.name
    with drawing(2.6) as figure:
        panels = figure.subplots(1, 1 if name == "val_loss" else 2, squeeze=False)[0]
        axes = panels[0]
        images, train, validation = np.array([point[:3] for point in result.curve]).T
        axes.plot(images, train, ".-", color=GREY, label="training")
        axes.plot(images, validation, ".-", color=BLUE, label="validation")
        if weights.again and weights.again.curve:
            images, _, again = np.array([point[:3] for point in weights.again.curve]).T
            axes.plot(images, again, "o", color=RED, markerfacecolor="none", label="validation, trained again")
        if (losses := np.concatenate([train, validation])).max() > 10 * losses.min() > 0:
            axes.set_yscale("log")
        for other in panels[1:]:
            scores = np.array([point.scores.get(name) for point in result.curve], dtype=float)
            other.plot([point.images for point in result.curve], scores, ".-", color=BLUE)
        for panel, label in zip(panels, ("loss", _label(name)), strict=False):
            panel.axvline(weights.images, color=GREEN, linestyle=":", label="the weights on this page")
            panel.set(xlabel="examples trained on", ylabel=label, xlim=(0, None))
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
        return inline(figure)


def group(diagnosis: Diagnosis, rows: dict[str, Alignment], examples: Tensor) -> str:
    """Draws the paper's figures 9 to 12: the cosines and ratios of some examples."""
    places = np.arange(1, len(examples) + 1)
    with drawing(0.6 + 1.3 * len(rows)) as figure:
        grid = figure.subplots(len(rows), 3, sharex=True, squeeze=False)
        for row, (name, each) in zip(grid, rows.items(), strict=True):
            colours = [RED if cosine < 0 else BLUE for cosine in each.cosine[examples].tolist()]
            for axes, values in zip(row, (each.cosine, each.ratio, diagnosis.ratio_without_error(each)), strict=True):
                axes.bar(places, _drawable(values[examples]), color=colours)
                axes.axhline(0, color=GREY, linewidth=0.6)
            row[0].set(ylabel=textwrap.fill(_label(name), 15), ylim=(-1.05, 1.05))
        for axes, title in zip(grid[0], ("Cosine", "Ratio", "Ratio with the error divided out"), strict=True):
            axes.set_title(title)
        for axes in grid[-1]:
            axes.set(xlabel="place", xticks=[1, *places[4::5]])
        return inline(figure)


def all_examples(diagnosis: Diagnosis) -> str:
    cosine, ratio = _drawable(diagnosis.network.cosine), _drawable(diagnosis.network.ratio)
    with drawing(3.0) as figure:
        axes = figure.subplots()
        axes.scatter(cosine, ratio, s=4, color=GREY, alpha=0.4, linewidths=0, label="all examples")
        for label, chosen, colour in (("worst", diagnosis.worst(), RED), ("best", diagnosis.best(), BLUE)):
            axes.scatter(cosine[chosen], ratio[chosen], s=16, color=colour, label=f"the {len(chosen)} {label}")
        axes.axvline(0, color=GREY, linewidth=0.6)
        if (ratio > 0).any():
            axes.set_yscale("log", nonpositive="mask")
        axes.set(xlabel="cosine", ylabel="ratio", xlim=(-1.03, 1.03))
        figure.legend(loc="outside right upper")
        return inline(figure)


def constant_ranks(trends: dict[str, RankTrend]) -> str:
    """Draws the paper's figure 13."""
    with drawing(2.0) as figure:
        for axes, (name, trend) in zip(figure.subplots(1, len(trends), squeeze=False)[0], trends.items(), strict=True):
            _scatter(axes, trend, BLUE)
            axes.set(title=_label(name), ylim=(-0.05, 1.05))
        return inline(figure)


def varying_ranks(trends: dict[str, RankTrend]) -> str:
    """Draws the paper's figures 14 to 19."""
    with drawing(0.2 + 2.3 * len(trends)) as figure:
        grid = figure.subplots(len(trends), 3, squeeze=False)
        for (cloud, means, fitted), (name, trend) in zip(grid, trends.items(), strict=True):
            _scatter(cloud, trend, BLUE)
            cloud.set_title(_label(name))
            means.plot(trend.levels, trend.mean_error, "o", color=BLUE, markersize=3.5)
            means.set(title="Mean error at each rank", xlabel="relative rank", ylabel="relative error")
            _scatter(fitted, trend, GREY)
            # Where examples are few the polynomial swings widely, and it mustn't set the scale.
            fitted.set(
                title="Fit of degree 9" if trend.fit else "Too few distinct errors to fit", ylim=cloud.get_ylim()
            )
            if trend.fit:
                fitted.plot(*trend.fit.linspace(300), color=RED)
        return inline(figure)


def _scatter(axes: Any, trend: RankTrend, colour: str) -> None:
    axes.scatter(trend.error, trend.rank, s=5, color=colour, alpha=0.35, linewidths=0)
    axes.set(xlabel="relative error", ylabel="relative rank")


def _label(name: str) -> str:
    return literal(name if len(name) <= 30 else f"…{name[-29:]}")
