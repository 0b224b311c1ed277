"""Puts an examination's tables, figures and finding on one page."""

import math
from pathlib import Path
from typing import Any

from parity.analysis import pages
from parity.analysis.diagnosis import figures
from parity.analysis.diagnosis.examination import Examination, RankTrend, rank_trend, spread
from parity.analysis.diagnosis.findings import Finding
from parity.analysis.diagnosis.weights import SAME_CURVE, Weights, departure
from parity.analysis.phrases import percent
from parity.core.result import Result
from parity.core.settings import show
from parity.diagnostics import Alignment
from parity.store.ledger import Record

# A deep network has every layer in the tables, and this many in a figure.
_LAYERS_DRAWN = 3
_MOMENTS = {
    "final": "the final weights",
    "best": "the weights that did best on validation",
    "checkpoint": "the weights of the latest checkpoint",
    "last finite": "the last weights whose loss was finite",
}


def write(path: Path, record: Record, weights: Weights, found: Examination, finding: Finding) -> None:
    diagnosis, result = found.diagnosis, record.result
    groups = {"worst": diagnosis.worst(), "best": diagnosis.best()}
    ends = [int(patterns[0]) for patterns in groups.values()]
    whole = {"whole network": diagnosis.network}
    drawn = {found.label(name): found.weights[name] for name in spread(list(found.weights), _LAYERS_DRAWN)} | whole
    pages.write_page(
        path,
        "diagnosis.html.jinja",
        record=record,
        settings={name: show(value) for name, value in record.settings.items()},
        found=found,
        accuracy=percent(found.accuracy, 1) if found.classifies else None,
        finding=finding,
        provenance=provenance(result, weights),
        differs=weights.again is not None and departure(result, weights.again) > SAME_CURVE,
        curve=figures.curve(result, weights) if result.curve else None,
        surface=None if found.classifies else figures.surface(found),
        sheets={name: figures.images(found, patterns) for name, patterns in groups.items() if found.classifies},
        ends=[_pattern(found, index) for index in ends],
        activation_rows=_rows(found, dict(reversed(diagnosis.activations.items())), ends),
        weight_rows=_rows(found, found.weights | whole, ends),
        group_size=len(groups["worst"]),
        groups={name: figures.group(diagnosis, drawn, patterns) for name, patterns in groups.items()},
        all_patterns=figures.all_patterns(diagnosis),
        **_ranks(found),
    )


def provenance(result: Result, weights: Weights) -> str:
    """Which weights these are, and how far a second training can be trusted."""
    which = (
        f"{_MOMENTS[weights.moment]}, after {weights.images:,} patterns" if weights.images else "the starting weights"
    )
    if weights.again is None:
        return f"These are {which}, as the store kept them."
    gap = departure(result, weights.again)
    if gap > SAME_CURVE:
        how = f"its losses differ by up to {gap:.1%}" if math.isfinite(gap) else "it didn't end at the same point"
        match = (
            f"The new curve doesn't match the recorded one: {how}. Training magnifies any difference in "
            "rounding, so these weights are those of a run with the same settings, and not the recorded run's own."
        )
    else:
        match = f"The new curve matches the recorded one {f'to {gap:.0e} of each loss' if gap else 'exactly'}"
        match += "." if result.diverged_at is None else ", and diverges at the same step."
    return f"These are {which}. They weren't kept, so the run was trained again from its settings. {match}"


def _pattern(found: Examination, index: int) -> str:
    loss = f"loss {found.diagnosis.loss[index].item():z.3g}"
    if found.classifies:
        return loss
    x, y = found.inputs[index].tolist()
    return f"({x:.3f}, {y:.3f}), {loss}"


def _rows(found: Examination, alignments: dict[str, Alignment], patterns: list[int]) -> dict[str, list[str]]:
    """Tables 1 to 4: three cells for each of the patterns."""
    rows = {}
    for name, each in alignments.items():
        cosine, ratio, bare = each.cosine, each.ratio, found.diagnosis.ratio_without_error(each)
        rows[name] = [
            cell for at in patterns for cell in (f"{cosine[at].item():z.2f}", f"{ratio[at]:.4g}", f"{bare[at]:.4g}")
        ]
    return rows


def _ranks(found: Examination) -> dict[str, Any]:
    ranks = dict(reversed(found.diagnosis.ranks.items()))
    varying = [name for name, rank in ranks.items() if rank.min() < rank.max()]
    constant = [name for name, rank in ranks.items() if rank.min() == rank.max()]
    # Of those, figure 13 shows the layers with weights.
    weighted = [name for name in constant if f"{name}.weight" in found.weights]

    def trends(names: list[str]) -> dict[str, RankTrend]:
        return {found.label(name): rank_trend(found.diagnosis, name) for name in spread(names, _LAYERS_DRAWN)}

    return {
        "rank_rows": {name: [f"{v:.3f}" for v in (r.min(), r.mean(), r.max())] for name, r in ranks.items()},
        "constant_ranks": figures.constant_ranks(trends(weighted)) if weighted else None,
        "varying_ranks": figures.varying_ranks(trends(varying)) if varying else None,
    }
