"""Draws the figures of docs/results.md from a store that holds `solve` and `paper_findings`."""

from pathlib import Path
from typing import Any

import typer
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from pandas import DataFrame
from paper_findings import wide

import parity

BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#777777"
# How each line differs from the recipe.
VARIANTS: list[tuple[str, str, dict[str, Any]]] = [
    ("no 1×1 layer", GREEN, {"conv_layers": 1}),
    ("init=shifted", ORANGE, {"init": "shifted"}),
    ("head=flatten", PINK, {"head": "flatten"}),
    ("init=signs or he", GREY, {"init": "signs"}),
    ("init=signs or he", GREY, {"init": "he"}),
    ("recipe", BLUE, {"init": "sparse", "head": "max", "conv_layers": 2}),
]


def finished_curves(results: parity.Results) -> dict[str, DataFrame]:
    runs = results.runs()
    finished = set(runs.run_id[runs.state == "finished"])
    return {run_id: points for run_id, points in results.curves().groupby("run_id") if run_id in finished}


def curve(curves: dict[str, DataFrame], run: Any) -> DataFrame:
    if run.id not in curves:
        raise SystemExit(f"The store lacks {run.name}: finish `solve` and studies/paper_findings.py first")
    return curves[run.id]


def draw(axes: Axes, points: DataFrame, measure: str, **style: Any) -> None:
    axes.plot(points.images, points[measure], **style)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Training images")
    axes.spines[["top", "right"]].set_visible(False)


def solve_figure(curves: dict[str, DataFrame]) -> Figure:
    figure, lines = Figure((8.5, 3.2), layout="constrained"), {}
    panels = figure.subplots(1, 2, sharey=True)
    for axes, pre_attention in zip(panels, (False, True), strict=True):
        for label, colour, change in VARIANTS:
            where = {name: [value] for name, value in (change | {"pre_attention": pre_attention}).items()}
            for run in parity.protocol.solve.runs(where=where):
                draw(axes, curve(curves, run), "val_accuracy", color=colour, linewidth=1, marker=".", markersize=3)
                lines[label] = axes.lines[-1]
        axes.set(title="With pre-attention" if pre_attention else "The paper's images", xlim=(0, None))
    panels[0].set_ylabel("Validation accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    order = ["recipe", *(label for label in lines if label != "recipe")]
    figure.legend([lines[label] for label in order], order, loc="outside right center", frameon=False)
    return figure


def memorising_figure(curves: dict[str, DataFrame]) -> Figure:
    figure = Figure((8.5, 3), layout="constrained")
    loss, accuracy = figure.subplots(1, 2)
    for run in parity.Sweep("wide", wide).runs():
        name, colour = ("unlimited", BLUE) if run.train_set == "unlimited" else (f"{run.train_set:,} images", ORANGE)
        points = curve(curves, run)
        draw(loss, points, "train_loss", color=colour, label=f"{name}, training")
        draw(loss, points, "val_loss", color=colour, linestyle="--", label=f"{name}, validation")
        draw(accuracy, points, "val_accuracy", color=colour, linestyle="--")
    loss.set(ylabel="Loss", ylim=(0, None))
    accuracy.set(ylabel="Validation accuracy", ylim=(0.4, 1))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    accuracy.legend(*loss.get_legend_handles_labels(), frameon=False)
    return figure


def main(store: str | None = None, folder: Path = Path(__file__).parents[1] / "docs" / "images") -> None:
    curves = finished_curves(parity.load(store))
    figures = {"solve": solve_figure(curves), "memorising": memorising_figure(curves)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=100)
        print(f"Wrote {folder / name}.png")


if __name__ == "__main__":
    typer.run(main)
