"""The image parity task of Stabinger, Peer and Rodríguez-Sánchez (2020), and its settings."""

from typing import Any

from parity.core.run import Run
from parity.core.settings import Setting, Value, choice, flag, integer, share
from parity.core.specs import DataShape, Settings, Task
from parity.core.training_settings import ALWAYS_TEST, SEED

SIDE = 14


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


ENCODING = Setting(
    "encoding", choice(("centered", "raw", "handcrafted")), "centered", "Values of black, grey and white"
)
TRAIN_SET = Setting("train_set", _train_set, "unlimited", "The size of a fixed training set, or unlimited")
_SETTINGS = (
    Setting("pre_attention", flag, False, "Put each patch in a channel of its own"),
    Setting("patch_size", integer(1, 6), 3, "The side of a patch; sizes other than 3 are controls"),
    ENCODING,
    TRAIN_SET,
    Setting("eval_images", _eval_images, 10_000, "Validation images; a test takes ten times as many"),
    ALWAYS_TEST,
    SEED,
    Setting("withheld_patches", share, None, "A control: keep this share of patches for validation and test"),
)


def _shape(run: Run) -> DataShape:
    return DataShape((3 if run.pre_attention else 1, SIDE, SIDE), 2)


def _conflict(run: Run) -> str | None:
    if run.built_in("withheld_patches") and not 2 <= run.patch_size <= 4:
        return f"withheld_patches needs a patch_size from 2 to 4, not {run.patch_size}: change one of the two"
    return None


def _label(settings: Settings) -> str:
    size = settings["patch_size"]
    task = "The paper's task" if size == 3 else f"Control with patch_size={size}"
    if withheld := settings.get("withheld_patches"):
        task = f"Control with patch_size={size} and withheld_patches={withheld}"
    return f"{task}, with pre-attention" if settings["pre_attention"] else task


SPECS = [
    Task(
        "parity",
        f"{__name__}.data:parity_images",
        _SETTINGS,
        conflict=_conflict,
        shape=_shape,
        label=_label,
        keeps_weights=False,
        encode=f"{__name__}.data:encoded",
        pictures=f"{__name__}.pictures",
    )
]
