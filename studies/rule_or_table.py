"""Does the recipe learn the rule or a table? Prints its accuracy on images with 0 to 3 patches that it never saw.

Images of three withheld patches can't settle it: a network that gets the parity of all three wrong gets the label
right. With one withheld patch, that network scores 33%. A table that ignores the patches it doesn't know scores
83% with one and 50% with more, and the rule always scores 100%.
"""

import torch
from stages import accuracy, recipe_with, stages

from parity.core.run import Run
from parity.tasks.parity_images.data import ParityImages
from parity.training.allocator import keep_freed_memory


def by_unseen_patches(run: Run, count: int) -> list[float]:
    [network] = stages(run, [run.train_images])
    data = ParityImages(run, torch.device("cpu"))
    return [accuracy(network, *data.test(0, count, unseen)) for unseen in range(4)]


if __name__ == "__main__":
    keep_freed_memory()
    print("withheld  seed" + "".join(f"{unseen:>3} unseen" for unseen in range(4)))
    for run in recipe_with(withheld_patches=[0.1, 0.5], seed=range(2)):
        scores = "".join(f"{score:10.1%}" for score in by_unseen_patches(run, 2_000))
        print(f"{run.withheld_patches:8.0%}{run.seed:6}{scores}", flush=True)
