"""Sweep scripts for the system tests. The environment steers them, at steps too late to change their run ids."""

SLOW = """
import os, time
from torch import nn
import parity

class Nap(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        if self.training and self.steps > 4:
            time.sleep(float(os.environ.get("NAP", 0)))
        return x

@parity.model
def napper(run):
    return nn.Sequential(Nap(), nn.Flatten(), nn.Linear(196, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 2))

both = dict(optimizer=["ranger", "adam", "sgd"], batch_size=32, eval_images=64)
sweep = parity.Sweep(
    "slow",
    parity.grid(model=napper, lr=[1e-2, 1e-3], train_images=6400, evals=50, **both)
    + parity.grid(conv_layers=[0, 2], lr=[1e-1, 1e-3], train_images=16000, **both),
    follow_up_trials=0,
)
"""

TROUBLED = """
import os
import torch
import parity

@parity.optimizer
class Moody(torch.optim.SGD):
    def step(self):
        import mood
        self.count = getattr(self, "count", 0) + 1
        lr = self.param_groups[0]["lr"]
        if self.count == 9 and not os.environ.get("MENDED"):
            if lr == 0.01:
                raise ValueError(mood.COMPLAINT)
            if lr == 0.02:
                torch.empty(2**58)
            if lr == 0.03:
                os._exit(1)
        super().step()

tiny = dict(conv_layers=0, fc_layers=2, train_images=512, batch_size=32, eval_images=64, evals=4)
sweep = parity.Sweep(
    "troubled",
    parity.grid(optimizer=Moody, lr=[0.01, 0.02, 0.03, 0.04], **tiny)
    + parity.grid(optimizer=["sgd", "adam"], lr=[1e30, 0.01], **tiny),
)
"""
