"""Puts an examination's tables and figures, and their explanation, on one page."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from parity.analysis import pages
from parity.analysis.causes import Cause
from parity.analysis.diagnosis import figures
from parity.analysis.diagnosis.examination import Examination, RankTrend, rank_trend
from parity.analysis.diagnosis.explanation import Explanation
from parity.analysis.phrases import percent
from parity.analysis.retraining import SAME_CURVE, Recovered, departure
from parity.core.registry import all_settings
from parity.core.result import Result
from parity.core.settings import show
from parity.diagnostics import Alignment
from parity.store.ledger import Record

# A deep network has every layer in the tables, and this many in a figure.
_LAYERS_DRAWN = 3
# Of a target or an output, a table shows this many values.
_VALUES_SHOWN = 3
_MOMENTS = {
    "final": "the final weights",
    "best": "the weights that did best on validation",
    "checkpoint": "the weights of the latest checkpoint",
    "last finite": "the last weights whose loss was finite",
}


def write(path: Path, record: Record, found: Examination, explanation: Explanation) -> None:
    diagnosis, result, weights = found.diagnosis, record.result, found.recovered
    groups = {"worst": diagnosis.worst(), "best": diagnosis.best()}
    ends = [int(examples[0]) for examples in groups.values()]
    whole = {"whole network": diagnosis.network}
    drawn = {found.label(name): found.matrices[name] for name in _some_layers(list(found.matrices))} | whole
    pages.write_page(
        path,
        "diagnosis.html.jinja",
        record=record,
        settings={
            name: show(value)
            for name, value in (all_settings(record.settings) | {"task": found.run.task_spec.name}).items()
        },
        found=found,
        accuracy=None if found.accuracy is None else percent(found.accuracy, 1),
        metrics={name: mean for name, mean in found.score.means.items() if name != "accuracy" and mean is not None},
        explanation=explanation,
        has_learnt=explanation.cause is Cause.LEARNT,
        provenance=provenance(result, weights),
        differs=weights.again is not None and departure(result, weights.again) > SAME_CURVE,
        curve=figures.curve(result, weights) if result.curve else None,
        pictures=_task_figures(found, groups),
        listed={} if found.pictures.draw else {name: _listed(found, chosen) for name, chosen in groups.items()},
        ends=[_example(found, index) for index in ends],
        activation_rows=_rows(found, dict(reversed(diagnosis.activations.items())), ends),
        weight_rows=_rows(found, found.matrices | whole, ends),
        group_size=len(groups["worst"]),
        groups={name: figures.group(diagnosis, drawn, examples) for name, examples in groups.items()},
        all_examples=figures.all_examples(diagnosis),
        **_ranks(found),
    )


def provenance(result: Result, weights: Recovered) -> str:
    """Says which weights these are, and how far a second training can be trusted."""
    which = (
        f"{_MOMENTS[weights.moment]}, after {weights.images:,} examples" if weights.images else "the starting weights"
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


def _task_figures(found: Examination, groups: dict[str, Tensor]) -> list[dict[str, Any]]:
    if found.pictures.draw is None:
        return []
    sample = found.sample
    drawn = found.pictures.draw(
        found.run, sample.inputs, sample.targets, found.outputs, found.diagnosis.loss, groups, pages.drawing
    )
    return [
        {
            "src": pages.inline(picture),
            "description": description,
            "caption": caption,
            # Two such pictures fit side by side.
            "is_narrow": isinstance(picture, Image.Image) and picture.width < 800,
        }
        for picture, description, caption in drawn
    ]


def _listed(found: Examination, chosen: Tensor) -> list[list[str]]:
    """Returns each example's index, target, output and loss."""
    rows, targets, outputs = found.sample.rows, found.sample.targets, found.outputs
    has_logits = outputs is not None and outputs.ndim == 2 and outputs.shape[1] > 1 and targets[0].numel() == 1
    if outputs is not None and has_logits and not targets.is_floating_point():
        outputs = outputs.argmax(1)
    return [
        [
            str(at if rows is None else int(rows[at])),
            _values(targets[at]),
            "" if outputs is None else _values(outputs[at]),
            f"{found.diagnosis.loss[at].item():z.3g}",
        ]
        for at in chosen.tolist()
    ]


def _values(values: Tensor) -> str:
    first = values.flatten()[:_VALUES_SHOWN].tolist()
    shown = [f"{value:z.3g}" if isinstance(value, float) else str(value) for value in first]
    return ", ".join(shown + ["…"] * (values.numel() > _VALUES_SHOWN))


def _example(found: Examination, index: int) -> str:
    loss, place = f"loss {found.diagnosis.loss[index].item():z.3g}", found.pictures.place
    return f"{place(found.sample.inputs[index])}, {loss}" if place else loss


def _some_layers(names: list[str]) -> list[str]:
    """Returns the few to draw: evenly spaced, with the first and the last."""
    places = np.linspace(0, len(names) - 1, min(_LAYERS_DRAWN, len(names))).round()
    return [names[int(place)] for place in places]


def _rows(found: Examination, alignments: dict[str, Alignment], examples: list[int]) -> dict[str, list[str]]:
    """Returns rows of the paper's tables 1 to 4, with three cells for each of the examples."""
    rows = {}
    for name, each in alignments.items():
        cosine, ratio, bare = each.cosine, each.ratio, found.diagnosis.ratio_without_error(each)
        rows[name] = [
            cell for at in examples for cell in (f"{cosine[at].item():z.2f}", f"{ratio[at]:.4g}", f"{bare[at]:.4g}")
        ]
    return rows


def _ranks(found: Examination) -> dict[str, Any]:
    ranks = dict(reversed(found.diagnosis.ranks.items()))
    varying = [name for name, rank in ranks.items() if rank.min() < rank.max()]
    constant = [name for name, rank in ranks.items() if rank.min() == rank.max()]
    # Of those, figure 13 shows the layers with weights.
    weighted = [name for name in constant if f"{name}.weight" in found.matrices]

    def trends(names: list[str]) -> dict[str, RankTrend]:
        return {found.label(name): rank_trend(found.diagnosis, name) for name in _some_layers(names)}

    return {
        "rank_rows": {name: [f"{v:.3f}" for v in (r.min(), r.mean(), r.max())] for name, r in ranks.items()},
        "constant_ranks": figures.constant_ranks(trends(weighted)) if weighted else None,
        "varying_ranks": figures.varying_ranks(trends(varying)) if varying else None,
    }
