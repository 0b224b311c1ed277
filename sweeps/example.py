"""Your own model and optimizer in a sweep. Copy this file, edit it, and run it or `ray submit` it."""

import torch
from torch import nn

import parity


@parity.model(width=64)
def gelu_net(run):
    convolve = nn.Conv2d(run.channels, run.width, kernel_size=3)
    return nn.Sequential(convolve, nn.GELU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(run.width, 2))


@parity.optimizer
def adamw(parameters, lr):
    return torch.optim.AdamW(parameters, lr, weight_decay=0.1)


grid = parity.grid(model=gelu_net, width=[16, 64], optimizer=[adamw, "adam"], lr=[1e-2, 1e-3], train_images=51_200)
sweep = parity.Sweep("example", grid)

if __name__ == "__main__":
    parity.main(sweep)
