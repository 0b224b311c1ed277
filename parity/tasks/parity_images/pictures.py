"""What the diagnosis page shows of the parity images. `analysis.diagnosis.task_pictures` describes each name here."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from parity.core.run import Run
from parity.tasks.batches import Batch
from parity.tasks.parity_images.data import ENCODINGS
from parity.tasks.parity_images.files import sheet
from parity.tasks.source import Source

noun = "images"
# The settings that make another task than the paper's, unless they are at their defaults.
_CONTROLS = ("patch_size", "patches", "image_size", "label_noise")


def unseen_examples(source: Source, count: int) -> Batch:
    """Returns the images that follow the test's in the run's own stream."""
    return source.draw("test", source.sizes["test"], count)


def caveat(run: Run) -> str:
    """Says so if the run's task is not the paper's, so that its outcome isn't quoted as if it were."""
    known = run.specs.built_in
    changes = [f"{n}={run.built_in(n)}" for n in _CONTROLS if n in known and run.built_in(n) != known[n].default]
    changes += ["withheld patches"] if run.built_in("withheld_patches") else []
    changes += ["handcrafted starting weights"] if run.built_in("init") == "handcrafted" else []
    changes += ["pre-attention"] if run.built_in("pre_attention") else []
    return f"With {' and '.join(changes)}, it doesn't bear on Hypothesis 1." if changes else ""


def draw(
    run: Run, inputs: Tensor, targets: Tensor, outputs: Tensor, losses: Tensor, groups: dict[str, Tensor], drawing: Any
) -> Iterator[tuple[Any, str, str]]:
    """Yields a sheet of the images of each group, in black, grey and white whatever their encoding."""
    black, _, white = ENCODINGS[run.built_in("encoding")]
    for name, chosen in groups.items():
        pixels = torch.where(inputs[chosen] == black, 0.0, torch.where(inputs[chosen] == white, 1.0, 0.5))
        shown = zip(targets[chosen].tolist(), (-losses[chosen]).exp().tolist(), strict=True)
        yield (
            sheet(pixels.numpy(), [f"{('same', 'mixed')[label]} {probability:.1%}" for label, probability in shown]),
            f"The {name} learnt images",
            f"The {len(chosen)} {name} learnt images, each over its label and the probability that the network gives "
            "that label.",
        )
