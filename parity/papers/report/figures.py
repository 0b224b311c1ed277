"""The figures of the papers' sections. Each function returns an image's `src`, or None with nothing to draw."""

import heapq

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from parity.analysis.criteria import beats_chance
from parity.analysis.pages import COLOURS, GREY, inline, literal
from parity.analysis.phrases import percent, plural
from parity.analysis.report.figures import curve, decade, grey_curves, legend_text, panels, rate_axis
from parity.analysis.report.leaderboard import final_score
from parity.papers import protocol
from parity.papers.report import series
from parity.papers.report.groups import Part
from parity.papers.report.pairing import Comparison, learning_score
from parity.store.ledger import Record

Panels = dict[Part, list[Record]]
BAND = "#e3e6ea"
_NAMED_CURVES = 4


def _accuracy_axis(axes: Axes, top: float, band: float | None) -> None:
    """Sets the limits close enough to show the chance band if nothing leaves it."""
    low, high = min(1 - (band or 0.5), 0.5), max(top, band or 0.5, 0.52)
    margin = 0.08 * (high - low)
    axes.set_ylim(low - margin, high + margin)
    axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    if band:
        axes.axhspan(1 - band, band, color=BAND, linewidth=0, zorder=0)


def _with_rates(results: Panels) -> Panels:
    """Leaves out SVMs, and follow-ups, which crowd round the rates that work."""
    kept = {part: [r for r in records if "lr" in r.settings and not r.link] for part, records in results.items()}
    return {part: records for part, records in kept.items() if records}


def example_images() -> list[str]:
    """Returns the same images without pre-attention and with it."""
    import torch

    from parity.sweep.declaration import Sweep
    from parity.tasks.parity_images.data import ParityImages
    from parity.tasks.parity_images.files import sheet

    sheets = []
    for run in Sweep(
        "examples", protocol.grid(task="parity", model="cnn", pre_attention=[False, True], encoding="raw")
    ).runs():
        images, labels = ParityImages(run, torch.device("cpu")).train_set(0, 2 if run.pre_attention else 6)
        sheets.append(inline(sheet(images.numpy(), [("same", "mixed")[label] for label in labels])))
    return sheets


def heat_maps(results: Panels) -> str | None:
    if not (results := _with_rates(results)):
        return None
    with panels(len(results), 2.5) as (figure, places):
        for axes, (part, records) in zip(places, results.items(), strict=True):
            _heat_map(axes, part, records)
        return inline(figure)


def _heat_map(axes: Axes, part: Part, records: list[Record]) -> None:
    cells = series.heat_cells(records)
    # The paper's cells always show, so that those without a run are seen to be empty.
    optimizers = sorted({*protocol.OPTIMIZERS, *(key[0] for key in cells)})
    decades = sorted({*map(decade, protocol.LEARNING_RATES), *(key[1] for key in cells)})
    for row, optimizer in enumerate(optimizers):
        for column, power in enumerate(decades):
            cell, colour, ink = cells.get((optimizer, power)), "white", "black"
            text = "no run" if cell is None else "diverged"
            if cell and cell.best is not None:
                text, colour = percent(cell.best, 1), BAND
                if cell.above_band:
                    colour = matplotlib.colors.to_hex(matplotlib.colormaps["Blues"](0.3 + 1.3 * (cell.best - 0.5)))
                    ink = "white" if cell.best > 0.72 else ink
            text += f"\n{cell.learners:,}/{cell.runs:,}" if cell else ""
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=colour, edgecolor="white", linewidth=2))
            axes.text(column, row, text, ha="center", va="center", color=ink if cell else GREY, size=8.5)
    tops = series.band_tops(records)
    band = " to ".join(dict.fromkeys(percent(top, 1) for top in (tops[0], tops[-1])))
    axes.set(xlim=(-0.5, len(decades) - 0.5), ylim=(len(optimizers) - 0.5, -0.5))
    axes.set_title(f"{part.label}\nthe chance band ends at {band}")
    axes.set_yticks(range(len(optimizers)), map(literal, optimizers))
    rate_axis(axes, decades)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def accuracy_by_size(results: Panels) -> str | None:
    sized = {part: found for part, records in results.items() if (found := series.sizes(records))}
    if not sized:
        return None
    with panels(len(sized), 2.5) as (figure, places):
        for axes, (part, found) in zip(places, sized.items(), strict=True):
            records = [record for _, record in found]
            size, accuracy = np.array([(size, final_score(record, "val_accuracy")) for size, record in found]).T
            learnt = np.array([beats_chance(record) for record in records])
            for chosen, colour in ((~learnt, GREY), (learnt, COLOURS[0])):
                axes.plot(size[chosen], accuracy[chosen], ".", color=colour, markersize=2 if chosen.sum() > 500 else 6)
            axes.set(xscale="log", xlabel="parameters", ylabel="final validation accuracy", title=part.label)
            axes.set_xlim(size.min() / 4, size.max() * 4)
            axes.minorticks_off()
            _accuracy_axis(axes, accuracy.max(), series.band_tops(records)[-1])
        return inline(figure)


def learning_curves(part: Part, records: list[Record]) -> str | None:
    if not (records := [record for record in records if len(record.result.curve) > 1]):
        return None
    learners = heapq.nlargest(_NAMED_CURVES - 1, filter(beats_chance, records), key=learning_score)
    # Among runs at chance, the lowest training loss shows any that memorise.
    stuck = (record for record in records if not beats_chance(record))
    named = learners + heapq.nsmallest(
        _NAMED_CURVES - len(learners), stuck, key=lambda r: r.result.curve[-1].train_loss
    )
    with panels(2, 2.5, 0.19 * len(named) + 0.2) as (figure, (accuracy, loss)):
        others = grey_curves({"val_accuracy": accuracy, "val_loss": loss}, records, named, "images")
        for record, colour in zip(named, COLOURS, strict=False):
            accuracy.plot(
                *curve(record, "val_accuracy").T, color=colour, label=legend_text(f"{record.run_id[:8]}: {record.name}")
            )
            loss.plot(*curve(record, "val_loss").T, color=colour)
            loss.plot(*curve(record, "train_loss").T, color=colour, linestyle="--")
        top = max(point.val_accuracy or 0 for record in named + others for point in record.result.curve)
        _accuracy_axis(accuracy, top, series.band_tops(records)[-1])
        accuracy.set_ylabel("validation accuracy")
        worst = max(point.val_loss for record in named for point in record.result.curve)
        loss.set(ylabel="loss (dashed: training)", ylim=(0, min(max(1, 1.05 * worst), 5)))
        figure.suptitle(f"{part.label}: {plural(len(records), 'run')}", size=10)
        figure.legend(loc="outside lower center", fontsize=8.5)
        return inline(figure)


def paired_scores(comparisons: list[Comparison]) -> str | None:
    if not (comparisons := [comparison for comparison in comparisons if comparison.learning]):
        return None
    with panels(len(comparisons), 3.3) as (figure, places):
        for axes, comparison in zip(places, comparisons, strict=True):
            scores = np.array([list(map(learning_score, pair)) for pair in comparison.learning])
            axes.axline((0.5, 0.5), slope=1, color=GREY, linewidth=0.8)
            axes.plot(*scores.T, "o", markersize=4, alpha=0.6, markeredgewidth=0)
            neither = len(comparison.pairs) - len(comparison.learning)
            axes.set_title(f"{comparison.group}\npairs that never learn: {neither:,} of {len(comparison.pairs):,}")
            axes.set(xlim=(0.48, 1.02), ylim=(0.48, 1.02), xlabel="without pre-attention", ylabel="with pre-attention")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(PercentFormatter(1, 0))
        return inline(figure)
