"""The image parity task of Stabinger, Peer and Rodríguez-Sánchez (2020), and its settings."""

import math
from typing import TYPE_CHECKING, Any

from parity.core.run import Run
from parity.core.settings import Setting, Value, choice, flag, integer, real, share, show
from parity.core.specs import DataShape, Settings, Task
from parity.core.training_settings import ALWAYS_TEST, SEED
from parity.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

# The paper's images.
SIDE, PATCHES = 14, 3
# The settings that make a run a control, and the values at which they don't.
_PAPER = {"patch_size": 3, "patches": PATCHES, "image_size": SIDE, "label_noise": 0, "withheld_patches": None}
# In all of an image's channels. A batch of 128 such images takes 128 MB.
_MOST_VALUES = 2**18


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


def _label_noise(value: Any) -> float:
    if not 0 <= (number := real(value)) <= 1:
        raise ValueError("it takes a share from 0 to 1, such as 0.1")
    return number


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
    Setting("patches", integer(2, 32), PATCHES, "Patches in an image; numbers other than 3 are controls", implied=True),
    Setting(
        "image_size", integer(3, 512), SIDE, "The side of an image; sides other than 14 are controls", implied=True
    ),
    Setting("label_noise", _label_noise, 0.0, "A control: flip this share of the training labels", implied=True),
)


def with_unseen_patches(run: Run, count: int, unseen: int) -> tuple["Tensor", "Tensor"]:
    """Returns test images and their labels, in each of which just `unseen` patches were withheld from training.

    Args:
        run: A run with `withheld_patches`, from `Sweep.runs()`. The images have its encoding.
        count: The number of images.
        unseen: From 0 to the number of patches in an image. The run's own test has all of them unseen.

    >>> import parity
    >>> [run] = parity.Sweep("withheld", parity.grid(withheld_patches=0.1)).runs()
    >>> images, labels = with_unseen_patches(run, 100, unseen=1)
    """
    import torch

    from parity.tasks.parity_images.data import ParityImages

    if not run.built_in("withheld_patches"):
        raise UserError("this run sees every patch in training: set withheld_patches")
    if unseen not in range((patches := run.built_in("patches")) + 1):
        raise UserError(f"an image has {patches} patches, so unseen takes 0 to {patches}, not {unseen!r}")
    return ParityImages(run, torch.device("cpu")).test(0, count, unseen)


def _shape(run: Run) -> DataShape:
    side = run.built_in("image_size")
    return DataShape((run.built_in("patches") if run.built_in("pre_attention") else 1, side, side), 2)


def _conflict(run: Run) -> str | None:
    size = run.built_in("patch_size")
    if "withheld_patches" in run.settings and run.built_in("withheld_patches") and not 2 <= size <= 4:
        return f"withheld_patches needs a patch_size from 2 to 4, not {size}: change one of the two"
    # Three patches of any size fit the paper's image.
    if "patches" not in run.settings and "image_size" not in run.settings:
        return None
    patches, side = run.built_in("patches"), run.built_in("image_size")
    # With a margin of one pixel below and to the right of each, patches are squares that mustn't overlap.
    if side < (least := (math.isqrt(patches - 1) + 1) * (size + 1) - 1):
        return (
            f"{patches} patches of {size}×{size} don't fit an image of {side}×{side} without touching: "
            f"set image_size to {least} or more, or lower patches or patch_size"
        )
    if run.built_in("pre_attention") and patches * side**2 > _MOST_VALUES:
        return (
            f"with pre_attention, {patches} patches make {patches} channels, which allow an image_size of at most "
            f"{math.isqrt(_MOST_VALUES // patches)}, not {side}"
        )
    return None


def _label(settings: Settings) -> str:
    changes = {name: settings[name] for name, usual in _PAPER.items() if settings.get(name, usual) != usual}
    if "withheld_patches" in changes:
        changes = {"patch_size": settings["patch_size"]} | changes
    listed = " and ".join(f"{name}={show(value)}" for name, value in changes.items())
    task = f"Control with {listed}" if changes else "The paper's task"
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
