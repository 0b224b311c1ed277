"""Your own data: scikit-learn's 8×8 handwritten digits, with a sweep over the width, the rate and the decay."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import parity


@parity.task
def digits(run):
    x, y = load_digits(return_X_y=True)
    x, held_x, y, held_y = train_test_split(x / 16, y, test_size=0.4, random_state=0, stratify=y)
    vx, tx, vy, ty = train_test_split(held_x, held_y, test_size=0.5, random_state=0, stratify=held_y)
    return parity.Data(train=(x, y), validation=(vx, vy), test=(tx, ty))


@parity.model(width=128)
def mlp(run):
    return nn.Sequential(nn.Linear(64, run.width), nn.ReLU(), nn.Linear(run.width, 10))


grid = parity.grid(task=digits, model=mlp, width=[32, 256], optimizer="adamw", lr=[3e-3, 1e-2], seed=range(3))
grid = grid.set(weight_decay=[0, 0.1], schedule="cosine", batch_size=32, train_images=32_000)
sweep = parity.Sweep("digits", grid, follow_up_trials=0)

if __name__ == "__main__":
    parity.main(sweep)
