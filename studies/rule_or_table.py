"""Does the recipe learn the rule or a table? Prints its accuracy on images with 0 to 3 patches that it never saw.

Images of three withheld patches can't settle it: a network that gets the parity of all three wrong gets the label
right. With one withheld patch, that network scores 33%. A table that ignores the patches it doesn't know scores
83% with one and 50% with more, and the rule always scores 100%.
"""

from collections.abc import Iterator
from typing import Any

import typer
from stages import accuracy, stage, train_stages

import parity
from parity.tasks.parity_images import with_unseen_patches


def rows(store: str | None, count: int, **settings: Any) -> Iterator[tuple[float, int, list[float]]]:
    """Yields each run's withheld share, its seed, and its accuracy on `count` images with 0 to 3 unseen patches."""
    runs = parity.Sweep("rule_or_table", parity.protocol.recipe.set(**settings)).runs()
    budget = runs[0].train_images
    results = train_stages("rule_or_table", store, [budget], **settings)
    for run in runs:
        run_id = stage(results, budget, withheld_patches=run.withheld_patches, seed=run.seed)
        network = results.model(run_id, retrain=True)
        scores = [accuracy(network, *with_unseen_patches(run, count, unseen)) for unseen in range(4)]
        yield run.withheld_patches, run.seed, scores


def main(store: str | None = None) -> None:
    found = list(rows(store, 2_000, withheld_patches=[0.1, 0.5], seed=range(2)))
    print("withheld  seed" + "".join(f"{unseen:>3} unseen" for unseen in range(4)))
    for share, seed, scores in found:
        print(f"{share:8.0%}{seed:6}" + "".join(f"{score:10.1%}" for score in scores))


if __name__ == "__main__":
    typer.run(main)
