"""A sweep with one pack that lasts for minutes, unless the test hurries it. It takes little CPU time."""

import os
import time

from torch import nn

import parity


class Dawdle(nn.Module):
    def forward(self, images):
        if self.training and not images.is_meta and os.path.exists(os.path.expanduser("~/dawdle")):
            time.sleep(0.25)
        return images


@parity.model
def slow(run):
    return nn.Sequential(Dawdle(), nn.Flatten(), nn.Linear(196, 16), nn.ReLU(), nn.Linear(16, 2))


small = {"optimizer": ["ranger", "adam"], "batch_size": 32, "eval_images": 64}
long = parity.grid(model=slow, train_images=32 * 600, evals=150, **small)
short = parity.grid(conv_layers=0, fc_layers=1, fc_units=[8, 16], train_images=512, evals=2, **small)
sweep = parity.Sweep("long", long + short)

if __name__ == "__main__":
    parity.main(sweep)
