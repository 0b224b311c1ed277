"""A regression that is ranked by a metric of its own, with an optimizer that has a setting."""

import torch
from torch import nn

import parity


def mae(outputs, targets):
    return (outputs[:, 0] - targets).abs()


@parity.task(noise=0.1)
def waves(run):
    x = 4 * torch.rand(3000, 2) - 2
    y = torch.sin(2 * x[:, 0]) * x[:, 1] + run.noise * torch.randn(3000)
    train, validation, test = zip(x.split([2000, 500, 500]), y.split([2000, 500, 500]), strict=True)
    return parity.Data(train, validation, test, metrics={"mae": mae}, objective="val_mae")


@parity.model(width=64)
def gelu_mlp(run):
    hidden = nn.Linear(2, run.width), nn.GELU(), nn.Linear(run.width, run.width), nn.GELU()
    return nn.Sequential(*hidden, nn.Linear(run.width, 1))


@parity.optimizer(momentum=0.9)
def nesterov(parameters, lr, momentum):
    return torch.optim.SGD(parameters, lr, momentum, nesterov=True)


grid = parity.grid(task=waves, model=gelu_mlp, optimizer=nesterov, momentum=[0.5, 0.9], lr=[0.01, 0.1], seed=[0, 1])
sweep = parity.Sweep("regression", grid.set(clip=1, warmup=50, schedule="linear", batch_size=64, train_images=64_000))

if __name__ == "__main__":
    parity.main(sweep)
