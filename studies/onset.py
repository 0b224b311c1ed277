"""What the per-pattern diagnostics show before and after learning starts, for the recipe and its twin with He."""

from collections.abc import Iterator

import torch
from stages import accuracy, recipe_with, stages

import parity
from parity.core.run import Run
from parity.diagnostics import summarise
from parity.tasks.parity_images.data import ParityImages
from parity.training.allocator import keep_freed_memory


def rows(run: Run, stops: list[int], probe: int) -> Iterator[dict[str, str]]:
    data = ParityImages(run, torch.device("cpu"))
    images, labels = data.validation(0, probe)
    for seen, network in zip(stops, stages(run, stops), strict=True):
        diagnosis = parity.diagnose(network, images, labels, data.loss, activations=False, chunk_size=64)
        summary = summarise(network, images, labels, data.loss)
        yield {
            "init": run.init,
            "images": f"{seen:,}",
            "accuracy": f"{accuracy(network, images, labels):.1%}",
            "first ReLU rank": f"{diagnosis.ranks['1'].mean():.2%}",
            "dead units": f"{summary['dead_units']:.0%}",
            "gradient signal": f"{summary['gradient_signal']:.1f}",
            "opposed": f"{summary['opposed_patterns']:.0%}",
            "median ratio": f"{diagnosis.network.ratio.median():.2g}",
            "largest ratio": f"{diagnosis.network.ratio.max():.0f}",
        }


if __name__ == "__main__":
    keep_freed_memory()
    for run in recipe_with(init=["sparse", "he"]):
        for number, row in enumerate(rows(run, [0, 3_200, 6_400, 9_600, 12_800, 38_400], 1_024)):
            if not number:
                print(*row, sep=" | ")
            print(*row.values(), sep=" | ", flush=True)
