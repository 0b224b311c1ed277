"""The numbers behind the figures, apart from their drawing."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from parity.analysis.criteria import beats_chance
from parity.analysis.report.figures import decade
from parity.analysis.report.leaderboard import final_score
from parity.core import chance
from parity.core.registry import MODELS, make_run
from parity.papers.report.groups import OTHER_IMAGES
from parity.store.ledger import Record
from parity.training.tracing import GUESS, work_of

# The chance that any of a panel's runs leaves the band, if none has learnt anything.
BAND_LEVEL = 0.01


def band_top(eval_images: int, runs: int) -> float:
    """Returns the highest validation accuracy inside the chance band, which widens with the number of runs."""
    return (chance.least_correct(eval_images, BAND_LEVEL / runs) - 1) / eval_images


def band_tops(records: list[Record]) -> list[float]:
    """Returns the band's top for each size of validation set among these runs, narrowest first."""
    return sorted({band_top(size, len(records)) for size in {record.settings["eval_images"] for record in records}})


@dataclass
class Cell:
    runs: int = 0
    learners: int = 0
    # None if every run diverged.
    best: float | None = None
    above_band: bool = False


def heat_cells(records: list[Record]) -> dict[tuple[str, int], Cell]:
    """Returns the cells of a heat map, by optimizer and by the rate's power of ten."""
    cells: dict[tuple[str, int], Cell] = defaultdict(Cell)
    for record in records:
        cell = cells[record.settings["optimizer"], decade(record.settings["lr"])]
        cell.runs += 1
        cell.learners += beats_chance(record)
        if (accuracy := final_score(record, "val_accuracy")) is not None:
            cell.best = max(accuracy, cell.best or 0)
            cell.above_band |= accuracy > band_top(record.settings["eval_images"], len(records))
    return dict(cells)


def sizes(records: list[Record]) -> list[tuple[float, Record]]:
    """Returns each finished run of a built-in network, with its number of parameters."""
    shaping = {
        name: ("model", "pre_attention", *OTHER_IMAGES, *(setting.name for setting in model.own))
        for name, model in MODELS.built_in.items()
    }
    known: dict[Hashable, float | None] = {}
    found = []
    for record in records:
        settings = record.settings
        if record.result.final and "lr" in settings and settings["model"] in shaping and "model_code" not in settings:
            if (key := tuple(map(settings.get, shaping[settings["model"]]))) not in known:
                work = work_of(make_run(settings))
                known[key] = None if work == GUESS else work.parameters
            if size := known[key]:
                found.append((size, record))
    return found
