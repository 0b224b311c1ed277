"""The parity of 3 hidden bits among 50, on fresh data (Barak et al., 2022). Curves sit at chance, and then jump."""

import torch
from torch import nn

import parity


@parity.task(bits=50, relevant=3)
def sparse_parity(run):
    def examples(count, generator):
        x = torch.randint(2, (count, run.bits), generator=generator)
        return 2.0 * x - 1, x[:, : run.relevant].sum(1) % 2

    return parity.Data(train=examples, validation=examples, test=examples)


@parity.model(width=100)
def one_layer(run):
    return nn.Sequential(nn.Linear(run.bits, run.width), nn.ReLU(), nn.Linear(run.width, 2))


grid = parity.grid(task=sparse_parity, model=one_layer, optimizer="sgd", lr=0.1, weight_decay=1e-4, seed=range(4))
grid = grid.set(batch_size=32, train_images=320_000, evals=40, eval_images=1000)
sweep = parity.Sweep("sparse parity", grid, follow_up_trials=0)

if __name__ == "__main__":
    parity.main(sweep)
