"""Which settings mattered: how much of the variation in a task's objective each one explains alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from parity.analysis.report.leaderboard import Leaderboard
from parity.analysis.report.table import PERCENT, TEXT, Table, score_format
from parity.core.settings import show

# A number that takes more values than this, as in a random search, is cut into ranges.
_MOST_VALUES, _RANGES = 8, 4


class Effect(NamedTuple):
    setting: str
    explains: float
    # The values whose runs rank highest and lowest, each with the median objective of those runs.
    best: str
    best_median: float | None
    worst: str
    worst_median: float | None


def effects(board: Leaderboard) -> list[Effect]:
    """Returns the effect of each setting that varies, and of the seed, largest first.

    An effect is the share of the variance of the runs' ranks that lies between a setting's values, less what noise
    would give (Kelley's ε²). Ranks let a diverged run count as the worst, and keep one huge loss from deciding all.
    """
    done = [
        (row, run.settings["seed"], score)
        for row, each in enumerate(board.configurations)
        for run, score in zip(each.runs, each.scores, strict=True)
        if run.result.done
    ]
    sign = 1 if board.goal.maximise else -1
    merits = np.array([-math.inf if score is None else sign * score for _, _, score in done])
    _, places, ties = np.unique(merits, return_inverse=True, return_counts=True)
    if len(ties) < 2 or not board.varying:
        return []
    ranks = (np.cumsum(ties) - (ties - 1) / 2)[places]
    rows = [row for row, _, _ in done]
    columns = {name: list(map(column.__getitem__, rows)) for name, column in board.varying.items()}
    found = []
    for name, values in (columns | {"seed": [seed for _, seed, _ in done]}).items():
        labels, levels = _levels(values, may_cut=name != "seed")
        # Runs that lack a setting are left out, or it would take the credit of the one that it depends on.
        kept = levels >= 0
        levels, own = levels[kept], ranks[kept]
        # With a single run for each value, an effect can't be told from noise.
        if not 1 < len(labels) < len(own):
            continue
        sizes = np.bincount(levels)
        means = np.bincount(levels, own) / sizes
        noise = ((own - means[levels]) ** 2).sum() / (len(own) - len(labels))
        between = (sizes * (means - own.mean()) ** 2).sum() - (len(labels) - 1) * noise
        order = np.argsort(-means, kind="stable")
        best, worst = (float(np.median(merits[kept][levels == level])) for level in order[[0, -1]])
        medians = [sign * median if math.isfinite(median) else None for median in (best, worst)]
        explains = max(0.0, float(between / (ranks.var() * len(ranks))))
        found.append(Effect(name, explains, labels[order[0]], medians[0], labels[order[-1]], medians[1]))
    return sorted(found, key=lambda effect: -effect.explains)


def effects_table(name: str, board: Leaderboard) -> Table:
    score = score_format(board.goal.name)
    columns = {"setting": TEXT, "explains": PERCENT, "best value": TEXT, "median at best": score}
    return Table(
        name, columns | {"worst value": TEXT, "median at worst": score}, effects(board), 12, "–", bar="explains"
    )


def _levels(values: list[Any], may_cut: bool) -> tuple[list[str], Any]:
    """Returns a label for each value or range of values, and each run's place among them, which is -1 for None."""
    distinct = [value for value in dict.fromkeys(values) if value is not None]
    labels = {value: show(value) for value in distinct}
    if may_cut and len(distinct) > _MOST_VALUES and not any(isinstance(value, str) for value in distinct):
        distinct.sort()
        for number in range(_RANGES):
            span = distinct[number * len(distinct) // _RANGES : (number + 1) * len(distinct) // _RANGES]
            labels |= dict.fromkeys(span, f"{span[0]:.4g} to {span[-1]:.4g}")
    names = list(dict.fromkeys(labels.values()))
    numbers = {label: number for number, label in enumerate(names)}
    place = {value: numbers[label] for value, label in labels.items()} | {None: -1}
    return names, np.fromiter(map(place.__getitem__, values), int, len(values))
