"""The numbers behind the page's tables and figures."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from parity.analysis.criteria import CLEAR_SIGNAL
from parity.core import chance
from parity.core.run import Run
from parity.diagnostics import Alignment, Diagnosis
from parity.diagnostics.problem import Problem
from parity.diagnostics.summary import summarised
from parity.tasks.surfaces.data import training_grid
from parity.training.engine import Engine
from parity.training.instance import Instance, data_of, input_dtype
from parity.training.stepper import StateDict
from parity.training.tracing import module_work

FIT_DEGREE = 9
# A parity run gets as many images as fit this many multiply-adds of one forward pass, within these bounds.
_WORK, _FEWEST_IMAGES, _MOST_IMAGES = 3e11, 64, 2048


@dataclass(frozen=True)
class Examination:
    run: Run
    inputs: Tensor
    targets: Tensor
    outputs: Tensor
    diagnosis: Diagnosis
    # dead_units, opposed_patterns and gradient_signal, on these patterns.
    summary: dict[str, float]
    # The parameters in use that are matrices or kernels, from the output back to the input as the paper lists them.
    weights: dict[str, Alignment]
    # The class of each module, by its name.
    kinds: dict[str, str]

    def label(self, name: str) -> str:
        """A layer's or a weight's name, with the layer's class: in a stack, a name is only a number."""
        layer = re.sub(r"(#\d+)?(\[\d+\])?$", "", name) if name not in self.weights else name.rpartition(".")[0]
        return f"{name} ({self.kinds[layer]})" if layer in self.kinds else name

    @property
    def classifies(self) -> bool:
        return self.run.task_spec.classifies

    @property
    def accuracy(self) -> float:
        return float((self.outputs.argmax(1) == self.targets).double().mean())

    @property
    def rmse(self) -> float:
        return float(self.diagnosis.loss.mean().sqrt())

    @property
    def unexplained(self) -> float:
        """The squared error as a share of the surface's variance: 1 for the best constant, 0 for a perfect fit."""
        return float(self.diagnosis.loss.mean() / self.targets.var(correction=0))

    @property
    def agreement(self) -> float:
        """The mean gradient's norm over the mean of the norms: 1 if all point one way, 0 if they cancel."""
        network = self.diagnosis.network
        return float(network.mean_norm / network.norm.mean()) if network.norm.any() else 0.0

    @property
    def is_noise(self) -> bool:
        """Never on a surface, whose patterns are its whole training set and so give the exact mean gradient."""
        return self.classifies and 0 < self.summary["gradient_signal"] < CLEAR_SIGNAL

    @property
    def vanished(self) -> dict[str, float]:
        """For each of `weights`, the share of patterns that have an error but give it no gradient."""
        return {name: float(self.diagnosis.vanished(each).double().mean()) for name, each in self.weights.items()}


def examine(run: Run, state: StateDict, engine: Engine, images: int | None = None) -> Examination:
    """On a surface's training grid, as in the paper, or on `images` parity images that the run has never met."""
    data = data_of(run, engine.device)
    if run.task_spec.classifies:
        count = images or int(min(_MOST_IMAGES, max(_FEWEST_IMAGES, _WORK / max(module_work(run).multiply_adds, 1))))
        inputs, targets = data.test(chance.TEST_IMAGES_PER_EVAL_IMAGE * run.eval_images, count)
    else:
        inputs, targets = training_grid(run.surface)
    instance, size = Instance(run, engine.device), max(1, int(2**24 // module_work(run).activations))
    with instance.active():
        (module := instance.module).load_state_dict(state)
        instance.move_to(engine)
        module.eval()
        inputs, targets = inputs.to("cpu", input_dtype(module)), targets.cpu()
        diagnosis, summary = summarised(Problem.checked(module, inputs, targets, data.loss), in_full=True)
        with torch.no_grad():
            outputs = torch.cat([module(part.to(engine.device, copy=True)).cpu() for part in inputs.split(size)])
    every = {name: each for name, each in reversed(diagnosis.parameters.items()) if name not in diagnosis.unused}
    matrices = {name: each for name, each in every.items() if module.get_parameter(name).dim() > 1}
    kinds = {name: type(layer).__name__ for name, layer in module.named_modules()}
    return Examination(run, inputs, targets, outputs, diagnosis, summary, matrices or every, kinds)


@dataclass(frozen=True)
class RankTrend:
    """One layer's relative rank against the relative error (figures 13 to 19), for the patterns with both."""

    error: np.ndarray
    rank: np.ndarray
    # Each rank that occurs, and the mean error of its patterns.
    levels: np.ndarray
    mean_error: np.ndarray
    # Rank as a function of error. None if the errors are too few or too alike to fix its coefficients.
    fit: Polynomial | None


def rank_trend(diagnosis: Diagnosis, layer: str) -> RankTrend:
    error, rank = diagnosis.relative_error.double().numpy(), diagnosis.ranks[layer].double().numpy()
    finite = np.isfinite(error) & np.isfinite(rank)
    error, rank = error[finite], rank[finite]
    levels, level_of, counts = np.unique(rank, return_inverse=True, return_counts=True)
    fit = None
    if len(np.unique(error)) > FIT_DEGREE:
        polynomial, (_, fixed, *_) = Polynomial.fit(error, rank, FIT_DEGREE, full=True)
        fit = polynomial if fixed == FIT_DEGREE + 1 else None
    return RankTrend(error, rank, levels, np.bincount(level_of, error) / counts, fit)


def spread(names: list[str], count: int) -> list[str]:
    """At most `count` of them, evenly spaced, with the first and the last."""
    places = np.linspace(0, len(names) - 1, min(count, len(names))).round()
    return [names[int(place)] for place in places]
