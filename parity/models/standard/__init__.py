"""The ImageNet architectures of Experiment 1, and GoogLeNet from the preliminary experiments."""

import re
from dataclasses import replace
from functools import cache, partial
from typing import Any

from parity.core.disk_cache import remembered
from parity.core.run import Run
from parity.core.settings import Setting, choice, flag
from parity.core.specs import Model
from parity.core.work import Work
from parity.errors import suggest
from parity.tasks.parity_images import ENCODING

# The side to which every image is enlarged.
SIDE = 224
# The published weights of each, and its work at 224×224 as `parity.training.tracing.trace` finds it.
NETS = {
    "vgg16": ("tv_in1k", Work(15.47e9, 13.56e6, 134.3e6, 16)),
    "vgg19": ("tv_in1k", Work(19.63e9, 14.86e6, 139.6e6, 19)),
    "resnet18": ("tv_in1k", Work(1.814e9, 4.97e6, 11.18e6, 41)),
    "resnet34": ("tv_in1k", Work(3.663e9, 7.48e6, 21.29e6, 73)),
    "resnet50": ("tv_in1k", Work(4.087e9, 22.23e6, 23.51e6, 107)),
    "inception_v4": ("tf_in1k", Work(6.123e9, 15.45e6, 41.15e6, 299)),
    "efficientnet_b0": ("ra_in1k", Work(0.3845e9, 13.49e6, 4.010e6, 131)),
    "googlenet": ("imagenet1k_v1", Work(1.497e9, 6.45e6, 5.602e6, 115)),
}
# These networks normalise the image themselves, as their weights expect.
_RAW_IMAGES = replace(ENCODING, parser=choice(("raw",)), default="raw")


def _tag(value: Any) -> str:
    if not re.fullmatch(r"\w+", tag := str(value).strip().lower(), re.ASCII):
        raise ValueError("it takes one of timm's tags, such as tv_in1k")
    return tag


def published_weights(run: Run) -> str | None:
    return f"{run.model}.{run.weights}" if run.pretrained else None


@cache
def _timm_tags(model: str) -> list[str]:
    """Returns the tags of a model's published weights. They are remembered, since timm takes seconds to import."""
    from importlib.metadata import version

    def ask() -> list[str]:
        import timm

        return [name.partition(".")[2] for name in timm.list_pretrained(f"{model}.*")]

    return remembered(("tags", model, version("timm")), ask)


def _conflict(run: Run) -> str | None:
    if "patches" in run.settings and run.built_in("pre_attention") and run.built_in("patches") != 3:
        return (
            f"{run.model} takes one channel or three, and pre_attention would give it {run.built_in('patches')}: "
            "set patches=3 or pre_attention=false, or use the model cnn"
        )
    if "image_size" in run.settings and run.built_in("image_size") > SIDE:
        return f"{run.model} sees {SIDE}×{SIDE} pixels, so it would lose some of a larger image: lower image_size"
    usual = NETS[run.model][0]
    if run.weights in (None, usual) or run.weights in (tags := _timm_tags(run.model) or [usual]):
        return None
    return f"{run.model} has no published weights named {run.weights}: {suggest(run.weights, tags)}"


def _work(work: Work, run: Run) -> Work:
    return work


def _label(run: Run) -> str:
    weights = "pretrained" if run.weights == NETS[run.model][0] else run.weights or "random"
    return f"{run.model} {weights}"


SPECS = [
    Model(
        name,
        f"{__name__}.module:standard_net",
        own=(
            Setting("pretrained", flag, False, "Start from published ImageNet weights"),
            Setting("weights", _tag, weights, "Which published weights, by timm's tag", ("pretrained", bool)),
        ),
        overrides=(_RAW_IMAGES,),
        conflict=_conflict,
        only_that_task=True,
        work=partial(_work, cost),
        label=_label,
        weights=published_weights,
    )
    for name, (weights, cost) in NETS.items()
]
