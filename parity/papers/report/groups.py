"""Where a run stands: in the paper's grid, in a version of it, among our additions, or outside the hypotheses."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from parity.analysis.report.contents import Key, key_without
from parity.core.code import NAMED_BY
from parity.core.registry import MODELS, TASKS, task_name, task_settings
from parity.core.run import Run
from parity.core.specs import Settings
from parity.core.training_settings import TRAINING
from parity.papers import protocol
from parity.store.ledger import Record
from parity.sweep.declaration import Sweep

# These say how long and how a run is trained and measured, and not what it is.
_EFFORT = ("train_images", "eval_images", "evals", "always_test", "precision", "seed")
_TRAINING = tuple(setting.name for setting in (*TRAINING, *TASKS.built_in["parity"].own))
# A run stores these only when they differ from the paper's.
OTHER_IMAGES = ("patches", "image_size", "label_noise")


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
    VARIANT = "Other patches, image size or label noise"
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
    """Returns the feedforward networks of Experiments 1, 2 and 4, by run id."""
    runs = (run for sweep in (protocol.exp1, protocol.exp2, protocol.exp4) for run in runs_of(sweep))
    return {run.id: run for run in runs if run.model_spec.feedforward}


def grid_size() -> int:
    """Returns the number of the grid's runs without pre-attention, which is also the number with it."""
    return len(paper_grid()) // 2


def combination(settings: Settings) -> Key:
    """Returns a key for a run's architecture, optimizer, rate and kind of images, pre-attention aside."""
    return key_without(settings, *_EFFORT, "pre_attention")


def architecture(settings: Settings) -> Key:
    """Returns a key for a run's architecture, which the versions of a user's edited model share."""
    model = None if "model_code" in settings else MODELS.built_in.get(settings["model"])
    return key_without(settings, *_TRAINING, *(model.mixes if model else ()), *NAMED_BY)


@cache
def _grid_budgets() -> dict[Key, int]:
    return {combination(run.settings): run.train_images for run in paper_grid().values() if not run.pre_attention}


def is_users(settings: Settings) -> bool:
    return any(code in settings for code in NAMED_BY) or settings["model"] not in MODELS.built_in


def is_papers(record: Record) -> bool:
    """Says whether a run's task is one of the two papers'."""
    return "task_code" not in record.settings and task_name(record.settings) in ("parity", "surfaces")


def part_of(record: Record) -> Part:
    """Places a run of one of the papers' tasks."""
    if (group := _group(record)) is Group.REGRESSION:
        return Part(group, None)
    settings = task_settings(record.settings)
    return Part(group, None if group is Group.VARIANT else settings["patch_size"], bool(settings["pre_attention"]))


def _group(record: Record) -> Group:
    settings = task_settings(record.settings)
    if record.run_id in paper_grid():
        return Group.GRID
    if task_name(settings) == "surfaces":
        return Group.REGRESSION
    if any(name in settings for name in OTHER_IMAGES):
        return Group.VARIANT
    if settings["patch_size"] != 3:
        return Group.CONTROL
    if settings.get("withheld_patches"):
        return Group.WITHHELD
    if "model_code" not in settings and settings["model"] == "handcrafted" and settings["init"] == "handcrafted":
        return Group.SET_WEIGHTS
    if is_users(settings):
        return Group.USERS
    if not MODELS.built_in[settings["model"]].feedforward:
        return Group.ORTHOGONAL
    # A follow-up's run was chosen by results, even where it lands on a point of the grid.
    full = None if record.link else _grid_budgets().get(combination(settings))
    if full is None:
        return Group.ADDITIONS
    return Group.SHORTENED if settings["train_images"] < full else Group.EXTENDED
