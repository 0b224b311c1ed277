"""What the diagnosis page shows of a surface. `analysis.diagnosis.task_pictures` describes each name here."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parity.core.run import Run
from parity.tasks.batches import Batch
from parity.tasks.surfaces import TRAIN_SIDE
from parity.tasks.surfaces.data import training_grid

noun, fitted = "points", "the surface"
# It divides the training set evenly.
batch_size = TRAIN_SIDE


def training_set(run: Run) -> Batch:
    """Returns the whole grid, which is what the paper examines."""
    return training_grid(run.built_in("surface"))


def place(point: Tensor) -> str:
    return "({:.3f}, {:.3f})".format(*point.tolist())


def draw(
    run: Run,
    inputs: Tensor,
    targets: Tensor,
    outputs: Tensor,
    losses: Tensor,
    groups: dict[str, Tensor],
    drawing: Callable[[float], Any],
) -> Iterator[tuple[Any, str, str]]:
    """Yields the paper's figure 8: the target, the prediction and their difference."""
    x, y, target, prediction = (
        values.double().nan_to_num(torch.nan, torch.nan, torch.nan).numpy().reshape(TRAIN_SIDE, -1)
        for values in (*inputs.T, targets, outputs)
    )
    error = prediction - target
    reach = np.nanmax(np.abs(error), initial=1e-12)
    heights = {"vmin": target.min(), "vmax": target.max(), "cmap": "viridis"}
    panels = (
        ("Target", target, heights),
        ("Prediction", prediction, heights),
        ("Prediction − target", error, {"vmin": -reach, "vmax": reach, "cmap": "RdBu_r"}),
    )
    with drawing(3.0) as figure:
        for axes, (title, values, colours) in zip(figure.subplots(1, 3), panels, strict=True):
            figure.colorbar(axes.pcolormesh(x, y, values, **colours), shrink=0.85)
            axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
        worst = inputs[groups["worst"]].numpy()
        axes.scatter(*worst.T, s=22, facecolors="none", edgecolors="black", linewidths=0.7, clip_on=False)
        caption = f"Figure 8. The first two share their colours. Rings mark the {len(worst)} worst learnt points."
        yield figure, "Target, prediction and error", caption
