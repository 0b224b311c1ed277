"""The script that wrote the store format-2. It was interrupted while its long run trained."""

import torch
from torch import nn

import parity


def mae(outputs, targets):
    return (outputs.flatten() - targets).abs()


@parity.task(version="1")
def line(run):
    x = (torch.arange(200.0) * 37 % 200 / 128).reshape(100, 2)
    y = x[:, 0] - 2 * x[:, 1]
    splits = {"train": (x[:60], y[:60]), "validation": (x[60:80], y[60:80]), "test": (x[80:], y[80:])}
    return parity.Data(**splits, metrics={"mae": mae}, objective="val_mae")


@parity.model(version="1", width=4)
def net(run):
    return nn.Sequential(nn.Linear(2, run.width), nn.Tanh(), nn.Linear(run.width, 1))


base = parity.grid(task=line, model=net, optimizer="adamw", lr=0.01, weight_decay=0.1, batch_size=4, evals=4)
short = base.set(width=[4, 8], train_images=400, schedule="cosine")
sweep = parity.Sweep("line", short + base.set(train_images=100_000, seed=1))
