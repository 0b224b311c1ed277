"""The report's figures, and parts for those of other sections. A figure is an image's `src`, or None if empty."""

import heapq
import itertools
import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, PercentFormatter

from parity.analysis.causes import Cause
from parity.analysis.pages import COLOURS, GREY, WIDTH, drawing, inline, literal
from parity.analysis.report.leaderboard import Leaderboard, final_score
from parity.analysis.report.studies import Study
from parity.analysis.report.tables import Causes
from parity.store.ledger import Record

_NAMED_CONFIGURATIONS, _MOST_SEEDS, _GREY_CURVES = 4, 10, 100
_CAUSE_COLOURS = (
    "#000000",
    "#882255",
    *COLOURS[2:5],
    COLOURS[1],
    COLOURS[0],
    COLOURS[5],
    "#999933",
    "#332288",
    "#44aa99",
)
_UNKNOWN_COLOUR = "#c4c9d0"


@contextmanager
def panels(count: int, height: float, extra: float = 0) -> Iterator[tuple[Figure, list[Axes]]]:
    """Opens a figure with `count` panels, two to a row, and `extra` inches for a legend."""
    rows, columns = -(-count // 2), min(count, 2)
    with drawing(rows * height + extra, WIDTH if columns == 2 else 0.62 * WIDTH) as figure:
        yield figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def decade(rate: float) -> int:
    return round(math.log10(rate))


def rate_axis(axes: Axes, decades: list[int]) -> None:
    axes.set_xticks(range(len(decades)), [f"$10^{{{decade}}}$" for decade in decades])
    axes.set_xlabel("learning rate")


def legend_text(text: str) -> str:
    return literal(textwrap.shorten(text, 130, placeholder=" …"))


def curve(record: Record, name: str) -> Any:
    """Returns a row for each evaluation: the examples trained on, and a score, which is NaN if it wasn't finite."""
    return np.array([(point.images, point.scores.get(name)) for point in record.result.curve], float).reshape(-1, 2)


def grey_curves(places: dict[str, Axes], records: list[Record], named: list[Record], unit: str) -> list[Record]:
    """Draws each score's curves for a sample of the runs, on an axis that suits `named` too. Returns the sample."""
    # Ids are hashes, so the lowest are a fair sample, and the same one each time.
    sample = heapq.nsmallest(_GREY_CURVES, records, key=lambda record: record.run_id)
    lengths = [record.settings.get("train_images", 1) for record in named + sample]
    for name, axes in places.items():
        axes.set_xscale("log" if max(lengths) > 4 * min(lengths) else "linear")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.add_collection(LineCollection([curve(r, name) for r in sample], colors=GREY, linewidths=0.5, alpha=0.4))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel(f"training {unit}")
    return sample


def learning_curves(board: Leaderboard) -> str | None:
    """Draws the objective and the loss, with each seed of the best configurations in colour."""
    if not (records := [record for record in board.runs if record.result.done and record.result.curve]):
        return None
    drawn = ((each, [r for r in each.runs if r.result.done and r.result.curve][:_MOST_SEEDS]) for each in board.ranked)
    best = list(itertools.islice(((each, runs) for each, runs in drawn if runs), _NAMED_CONFIGURATIONS))
    named = [run for _, runs in best for run in runs]
    names = [board.goal.name, "train_loss" if board.goal.name == "val_loss" else "val_loss"]
    with panels(2, 2.6, 0.19 * len(best) * bool(board.varying)) as (figure, both):
        places = dict(zip(names, both, strict=True))
        sample = grey_curves(places, records, named, "examples")
        for name, axes in places.items():
            for rank, ((each, runs), colour) in enumerate(zip(best, COLOURS, strict=False)):
                for run in runs:
                    marker = "o" if len(run.result.curve) == 1 else ""
                    [line] = axes.plot(*curve(run, name).T, marker=marker, color=colour, lw=1.1, zorder=10 - rank)
                if name == board.goal.name:
                    line.set_label(legend_text(f"{rank + 1}. {board.describe(each)}"))
            dashed = [curve(run, "train_loss") for run in best[0][1]] if name == "val_loss" != board.goal.name else []
            for rows in dashed:
                axes.plot(*rows.T, color=COLOURS[0], linestyle="--", lw=0.9, zorder=10)
            values = np.concatenate([*dashed, *(curve(run, name) for run in named)])[:, 1]
            # A run that blows up leaves the panel, or it would flatten every other curve.
            others = np.concatenate([curve(run, name)[:, 1] for run in sample])
            others = others[np.abs(others) <= 10 * np.abs(values[np.isfinite(values)]).max(initial=0)]
            _score_axis(axes, f"{name} (dashed: train_loss)" if dashed else name, np.concatenate([values, others]))
        if board.varying:
            figure.legend(loc="outside lower center", fontsize=8.5)
        return inline(figure)


def _score_axis(axes: Axes, name: str, values: Any) -> None:
    """Labels the vertical axis and fits it to the values, with a log scale if they span powers of ten."""
    axes.set_ylabel(literal(name))
    if not len(values := values[np.isfinite(values)]):
        return
    low, high = values.min(), values.max()
    if name != "val_accuracy" and 0 < 30 * low < high:
        axes.set(yscale="log", ylim=(low / 1.3, high * 1.3))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        return
    margin = 0.06 * (high - low) or 0.02 * abs(high) or 1
    axes.set(yscale="linear", ylim=(low - margin, high + margin))
    if name == "val_accuracy":
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{100 * value:.4g}%" if value < 1 + 1e-9 else "")
        )


def causes_by_rate(causes: Causes) -> str | None:
    """Draws the causes for each group. Follow-ups are left out, since they crowd round the rates that work."""
    counts = {
        group: Counter(
            (cause, decade(record.settings["lr"]))
            for cause, records in stuck.items()
            for record in records
            if record.settings.get("lr") and not record.link
        )
        for group, stuck in causes.items()
    }
    if not (counts := {group: found for group, found in counts.items() if found}):
        return None
    colours = dict(zip(Cause, itertools.cycle(_CAUSE_COLOURS))) | {Cause.UNKNOWN: _UNKNOWN_COLOUR}
    with panels(len(counts), 2.1, 0.45) as (figure, places):
        for axes, (group, found) in zip(places, counts.items(), strict=True):
            decades = sorted({power for _, power in found})
            below = np.zeros(len(decades))
            for cause in Cause:
                if any(heights := [found[cause, power] for power in decades]):
                    axes.bar(range(len(decades)), heights, bottom=below, color=colours[cause])
                    below = below + heights
            axes.set(title=literal(group), ylabel="runs")
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
            rate_axis(axes, decades)
        seen = [cause for cause in Cause if any(key[0] is cause for found in counts.values() for key in found)]
        keys = [Rectangle((0, 0), 1, 1, color=colours[cause]) for cause in seen]
        figure.legend(keys, seen, loc="outside lower center", ncols=3 if len(counts) == 1 else 5, fontsize=8.5)
        return inline(figure)


def histories(studies: list[Study]) -> str | None:
    if not studies:
        return None
    with drawing(2.4 * len(studies)) as figure:
        places = figure.subplots(len(studies), 2, squeeze=False, width_ratios=(3, 2))
        for (history, bars), study in zip(places, studies, strict=True):
            numbers = np.array(list(study.trials))
            goal = study.trials[numbers[-1]].result.goal
            scores = np.array([final_score(record, goal.name) for record in study.trials.values()], float)
            history.step(
                numbers, (np.fmax if goal.maximise else np.fmin).accumulate(scores), where="post", color=COLOURS[5]
            )
            history.plot(numbers, scores, "o", markersize=4)
            # A diverged trial has no score, and is marked at the edge of the panel on the side of the worst.
            diverged, edge = numbers[np.isnan(scores)], 0.03 if goal.maximise else 0.97
            history.plot(
                diverged, [edge] * len(diverged), "x", color=COLOURS[1], transform=history.get_xaxis_transform()
            )
            history.set(title=literal(f"{study.name}: {study.group}"), xlabel="trial")
            history.xaxis.set_major_locator(MaxNLocator(integer=True))
            _score_axis(history, goal.name, scores)
            if study.importance:
                bars.barh(list(map(literal, study.importance)), list(study.importance.values()))
                bars.set(xlim=(0, 1), xlabel="importance")
                bars.xaxis.set_major_formatter(PercentFormatter(1, 0))
                bars.invert_yaxis()
            else:
                bars.text(0.5, 0.5, "too few distinct results\nto rank the settings", ha="center", va="center")
                bars.set_axis_off()
        return inline(figure)
