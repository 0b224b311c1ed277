"""Where a run stands: in the paper's grid, in a version of it, among our additions, or outside the hypotheses."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from parity import protocol
from parity.core.code import NAMED_BY
from parity.core.registry import DESCENT, IMAGES, MODELS
from parity.core.run import Run
from parity.core.specs import Settings
from parity.store.ledger import Record
from parity.sweep.declaration import Sweep

# These say how long and how a run is trained and measured, and not what it is.
_EFFORT = ("train_images", "eval_images", "evals", "always_test", "precision", "seed")
_TRAINING = tuple(setting.name for setting in DESCENT + IMAGES)
Key = frozenset[tuple[str, object]]


class Group(StrEnum):
    GRID = "The paper's own grid"
    SHORTENED = "A shortened version of the grid"
    EXTENDED = "An extended version of the grid"
    ADDITIONS = "Our additions"
    USERS = "Users' own models and optimizers"
    ORTHOGONAL = "LSTMs and SVMs"
    CONTROL = "Control with another patch size"
    SET_WEIGHTS = "Control with handcrafted weights"
    WITHHELD = "Control with withheld patches"
    REGRESSION = "Regression"


# Feedforward networks that start with no knowledge of parity, trained by gradient descent on the paper's task.
JUDGED = (Group.GRID, Group.SHORTENED, Group.EXTENDED, Group.ADDITIONS)
ON_TASK = (*JUDGED, Group.USERS, Group.ORTHOGONAL)


class Part(NamedTuple):
    """Runs that may be counted and drawn together."""

    group: Group
    patch_size: int | None = 3
    pre_attention: bool = False

    @property
    def label(self) -> str:
        name = f"Control with patch_size={self.patch_size}" if self.group is Group.CONTROL else str(self.group)
        return f"{name}, with pre-attention" if self.pre_attention else name

    @property
    def order(self) -> tuple[int, int, bool]:
        return list(Group).index(self.group), self.patch_size or 0, self.pre_attention


def runs_of(sweep: Sweep) -> list[Run]:
    return _built_in_runs(sweep.name) if protocol.SWEEPS.get(sweep.name) is sweep else sweep.runs()


@cache
def _built_in_runs(name: str) -> list[Run]:
    return protocol.SWEEPS[name].runs()


@cache
def paper_grid() -> dict[str, Run]:
    """The feedforward networks of Experiments 1, 2 and 4, by run id."""
    runs = (run for sweep in (protocol.exp1, protocol.exp2, protocol.exp4) for run in runs_of(sweep))
    return {run.id: run for run in runs if run.model_spec.feedforward}


def grid_size() -> int:
    """Runs on either side of pre-attention."""
    return len(paper_grid()) // 2


def key_without(settings: Settings, *ignored: str) -> Key:
    """Equal for runs that differ only in the ignored settings."""
    kept = settings.copy()
    for name in ignored:
        kept.pop(name, None)
    return frozenset(kept.items())


def combination(settings: Settings) -> Key:
    """An architecture, optimizer and learning rate, on one kind of images, with or without pre-attention."""
    return key_without(settings, *_EFFORT, "pre_attention")


def architecture(settings: Settings) -> Key:
    """From the settings alone, since a user's model isn't in the catalog. Editing one doesn't make another."""
    model = MODELS.get(settings["model"])
    return key_without(settings, *_TRAINING, *(model.mixes if model else ()), *NAMED_BY)


@cache
def _grid_budgets() -> dict[Key, int]:
    return {combination(run.settings): run.train_images for run in paper_grid().values() if not run.pre_attention}


def is_users(settings: Settings) -> bool:
    return any(code in settings for code in NAMED_BY) or settings["model"] not in MODELS


def part_of(record: Record) -> Part:
    return Part(_group(record), record.settings.get("patch_size"), bool(record.settings.get("pre_attention")))


def _group(record: Record) -> Group:
    settings = record.settings
    if record.run_id in paper_grid():
        return Group.GRID
    if "patch_size" not in settings:
        return Group.REGRESSION
    if settings["patch_size"] != 3:
        return Group.CONTROL
    if settings.get("withheld_patches"):
        return Group.WITHHELD
    if settings["model"] == "handcrafted" and settings["init"] == "handcrafted":
        return Group.SET_WEIGHTS
    if is_users(settings):
        return Group.USERS
    if not MODELS[settings["model"]].feedforward:
        return Group.ORTHOGONAL
    # A follow-up's run was chosen by results, even where it lands on a point of the grid.
    full = None if record.link else _grid_budgets().get(combination(settings))
    if full is None:
        return Group.ADDITIONS
    return Group.SHORTENED if settings["train_images"] < full else Group.EXTENDED
