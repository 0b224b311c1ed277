"""What the per-example diagnostics show before and after learning starts, for the recipe and its twin with He."""

import itertools
from collections.abc import Iterator
from typing import Any

import typer
from stages import accuracy, stage, train_stages
from torch import nn

import parity

STARTS = ["sparse", "he"]
STOPS = [0, 3_200, 6_400, 9_600, 12_800, 38_400]


def rows(store: str | None, stops: list[int], **settings: Any) -> Iterator[dict[str, str]]:
    results = train_stages("onset", store, stops, init=STARTS, **settings)
    loss = nn.CrossEntropyLoss(reduction="none")
    for init, seen in itertools.product(STARTS, stops):
        run_id = stage(results, seen, init=init)
        network, (images, labels) = results.model(run_id, retrain=True), results.examples(run_id, "validation")
        diagnosis = parity.diagnose(network, images, labels, loss, activations=False, chunk_size=64)
        summary = parity.diagnostics.summarise(network, images, labels, loss)
        yield {
            "init": init,
            "images": f"{seen:,}",
            "accuracy": f"{accuracy(network, images, labels):.1%}",
            "first ReLU rank": f"{diagnosis.ranks['1'].mean():.2%}",
            "dead units": f"{summary['dead_units']:.0%}",
            "gradient signal": f"{summary['gradient_signal']:.1f}",
            "opposed": f"{summary['opposed_patterns']:.0%}",
            "median ratio": f"{diagnosis.network.ratio.median():.2g}",
            "largest ratio": f"{diagnosis.network.ratio.max():.0f}",
        }


def main(store: str | None = None) -> None:
    for number, row in enumerate(rows(store, STOPS, eval_images=1_024)):
        if not number:
            print(*row, sep=" | ")
        print(*row.values(), sep=" | ", flush=True)


if __name__ == "__main__":
    typer.run(main)
