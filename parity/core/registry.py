"""The registries, and the settings that most models share."""

from dataclasses import replace
from typing import Any

from parity.core.run import Model, Optimizer, Run, Settings, Task
from parity.core.settings import (
    Setting,
    Value,
    choice,
    flag,
    half_to_double,
    integer,
    positive,
    tenfold,
)

SIDE = 14

_OPTIMIZERS = "parity.training.optimizers"
OPTIMIZERS = {
    name: Optimizer(
        name, f"{_OPTIMIZERS}:{kind}", state_size, elementwise=True, general=f"{_OPTIMIZERS}:{kind}.general"
    )
    for name, kind, state_size in (
        ("ranger", "Ranger", 3),
        ("adam", "Adam", 2),
        ("sgd", "SGD", 0),
        ("radam", "RAdam", 2),
        ("momentum_0.01", "Momentum", 1),
    )
}
MODELS: dict[str, Model] = {}


def _train_set(value: Any) -> Value:
    try:
        return "unlimited" if str(value).strip().lower() == "unlimited" else integer(2, 10**7)(value)
    except ValueError as error:
        raise ValueError(f"{error}, or unlimited") from None


def _eval_images(value: Any) -> int:
    count = integer(2, 10**6)(value)
    if count % 2:
        raise ValueError("it takes an even number, so that both classes are equally common")
    return count


def _others(optimizer: str) -> list[str]:
    return [optimizer, "ranger", "adam", "sgd"]


MODEL = Setting("model", choice(MODELS), "cnn", "The model family")
SEED = Setting("seed", integer(0, 2**32 - 1), 0, "Chooses the starting weights and the images")
IMAGES = (
    Setting("pre_attention", flag, False, "Put each patch in a channel of its own"),
    Setting("patch_size", integer(1, 6), 3, "The side of a patch; sizes other than 3 are controls"),
    Setting("encoding", choice(("centered", "raw", "handcrafted")), "centered", "Values of black, grey and white"),
    Setting("train_set", _train_set, "unlimited", "The size of a fixed training set, or unlimited"),
    Setting("eval_images", _eval_images, 10_000, "Validation images; a test takes ten times as many"),
    Setting("always_test", flag, False, "Test the run even if validation shows no sign of learning"),
    SEED,
)
DESCENT = (
    Setting("optimizer", choice(OPTIMIZERS), "adam", "A built-in optimizer or your own", nearby=_others),
    Setting("lr", positive, 1e-3, "The learning rate", nearby=tenfold),
    Setting("batch_size", integer(1, 2**16), 128, "Images in a step", nearby=half_to_double),
    Setting("train_images", integer(1, 10**12), 1_024_000, "The budget, rounded up to whole batches"),
    Setting("evals", integer(1, 10_000), 10, "Evaluations, evenly spaced, the last at the end"),
    Setting("precision", choice(("mixed", "float32")), "mixed", "mixed uses bf16 products on a GPU that has them"),
)


def _parity_label(settings: Settings) -> str:
    size = settings["patch_size"]
    task = "The paper's task" if size == 3 else f"Control with patch_size={size}"
    if share := settings.get("withheld_patches"):
        task = f"Control with patch_size={size} and withheld_patches={share}"
    return f"{task}, with pre-attention" if settings["pre_attention"] else task


PARITY = Task("parity", "parity.tasks.parity_images.data:ParityImages", _parity_label)


def with_defaults(settings: tuple[Setting, ...], **defaults: Value) -> tuple[Setting, ...]:
    return tuple(replace(setting, default=defaults.get(setting.name, setting.default)) for setting in settings)


def add(model: Model) -> None:
    MODELS[model.name] = model


def make_run(settings: Settings) -> Run:
    """A run from settings that are complete and parsed, as a ledger record's are."""
    return Run(settings, MODELS[settings["model"]], OPTIMIZERS.get(settings.get("optimizer", "")))
