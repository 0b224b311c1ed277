"""Computes the numbers behind the page's tables and figures."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from parity.analysis.criteria import CLEAR_SIGNAL
from parity.analysis.diagnosis.sample import Sample, sample_of
from parity.analysis.diagnosis.task_pictures import TaskPictures, pictures_of
from parity.analysis.retraining import Recovered, restored
from parity.core.run import Run
from parity.diagnostics import Alignment, Diagnosis
from parity.diagnostics.problem import Problem
from parity.diagnostics.summary import summarised
from parity.tasks import batches
from parity.tasks.losses import CrossEntropy, SquaredError
from parity.tasks.source import Source
from parity.training.engine import Engine
from parity.training.instance import fitted, input_dtype
from parity.training.scoring import Score, Tally, batch_sizes

FIT_DEGREE = 9
# So many of the network's own outputs are tried as the constant, for a loss whose best one isn't known.
_CONSTANTS_TRIED = 32


@dataclass(frozen=True)
class Examination:
    """One run's weights, on one sample of examples. Its tensors are on the CPU."""

    run: Run
    recovered: Recovered
    source: Source
    pictures: TaskPictures
    sample: Sample
    # None unless the model returns one tensor.
    outputs: Tensor | None
    score: Score
    # The loss of the best constant output on these examples, if one was found.
    chance_loss: float | None
    diagnosis: Diagnosis
    # dead_units, opposed_patterns and gradient_signal, on these examples.
    summary: dict[str, float]
    # The parameters in use that are matrices or kernels, from the output back to the input as the paper lists them.
    matrices: dict[str, Alignment]
    # The class of each module, by its name.
    kinds: dict[str, str]

    def label(self, name: str) -> str:
        """Returns a layer's or a weight's name with the layer's class, since in a stack a name is only a number."""
        layer = re.sub(r"(#\d+)?(\[\d+\])?$", "", name) if name not in self.matrices else name.rpartition(".")[0]
        return f"{name} ({self.kinds[layer]})" if layer in self.kinds else name

    @property
    def accuracy(self) -> float | None:
        return self.score.means.get("accuracy")

    @property
    def unexplained(self) -> float:
        """The loss as a share of the best constant's. For a squared error, that is a share of the targets' variance."""
        return self.score.loss / self.chance_loss if self.chance_loss else math.nan

    @property
    def agreement(self) -> float:
        """The mean gradient's norm over the mean of the norms: 1 if all point one way, 0 if they cancel."""
        network = self.diagnosis.network
        return float(network.mean_norm / network.norm.mean()) if network.norm.any() else 0.0

    @property
    def is_noise(self) -> bool:
        """Whether the mean gradient may be an accident of the sample, which that of a whole training set isn't."""
        return not self.sample.is_whole and 0 < self.summary["gradient_signal"] < CLEAR_SIGNAL

    @property
    def vanished(self) -> dict[str, float]:
        """For each of `matrices`, the share of examples that have an error but give it no gradient."""
        return {name: float(self.diagnosis.vanished(each).double().mean()) for name, each in self.matrices.items()}


def examination_of(run: Run, recovered: Recovered, engine: Engine, count: int | None = None) -> Examination:
    """Examines a run's weights on `count` examples, or on as many as suit the network's size."""
    source, pictures = Source(run, engine.device), pictures_of(run)
    sample = sample_of(source, pictures, count)
    # Weights that are about to overflow have gradients whose squares do. The gradients of a fitted training set cancel
    # down to their last digits.
    if recovered.moment == "last finite" or pictures.training_set:
        # A user's model or loss may hold a float32 tensor that isn't converted with the weights.
        with suppress(*[RuntimeError] if run.shipment else []):
            return _examined(recovered, source, pictures, sample, replace(engine, dtype=torch.float64))
    return _examined(recovered, source, pictures, sample, engine)


def _examined(
    recovered: Recovered, source: Source, pictures: TaskPictures, sample: Sample, engine: Engine
) -> Examination:
    instance, tally, answers = restored(source.run, recovered.weights, engine), Tally(source), []
    dtype = input_dtype(instance.module)
    batch = batches.each(Tensor.cpu, fitted((sample.inputs, sample.targets), dtype))
    with source.active(), instance.active():
        module, inputs, targets = batches.unpacking(instance.module, *batch)
        diagnosis, summary = summarised(Problem.checked(module, inputs, targets, source.losses), in_full=True)
        call = batches.caller(instance.module, inputs)
        with torch.no_grad():
            for piece in batches.pieces(batch, batch_sizes(source)[0]):
                given, wanted = batches.each(lambda part: part.to(engine.device, copy=True), piece)
                answers.append(call(given))
                tally.add(answers[-1], wanted)
            outputs = torch.cat(answers) if all(map(_is_one_tensor, answers)) else None
            level = _chance_loss(source, outputs, targets.to(engine.device))
    every = {name: each for name, each in reversed(diagnosis.parameters.items()) if name not in diagnosis.unused}
    return Examination(
        run=source.run,
        recovered=recovered,
        source=source,
        pictures=pictures,
        sample=replace(sample, inputs=inputs, targets=targets),
        outputs=outputs.cpu() if outputs is not None and len(outputs) == len(targets) else None,
        score=tally.score(),
        chance_loss=level if level is not None and 0 < level < math.inf else None,
        diagnosis=diagnosis,
        summary=summary,
        matrices={name: each for name, each in every.items() if module.get_parameter(name).dim() > 1} or every,
        kinds={name: type(layer).__name__ for name, layer in module.named_modules()},
    )


def _is_one_tensor(outputs: Any) -> bool:
    return isinstance(outputs, Tensor) and outputs.ndim > 0 and outputs.is_floating_point()


def _chance_loss(source: Source, outputs: Tensor | None, targets: Tensor) -> float | None:
    """Returns the loss of the best constant output: exactly for a default loss, and otherwise the best of a few."""
    if isinstance(source.known_loss, SquaredError):
        return float(targets.double().var(0, correction=0).mean())
    if isinstance(source.known_loss, CrossEntropy):
        counts = targets[targets >= 0].unique(return_counts=True)[1].double()
        return float(torch.special.entr(counts / counts.sum()).sum())
    if outputs is None or len(outputs) != len(targets):
        return None
    # Not by descent, since a loss may have no floor outside the outputs that a model can give, as with log-softmax.
    constants = [torch.zeros_like(outputs[0]), outputs.mean(0), *outputs[:_CONSTANTS_TRIED]]
    losses = [float(source.losses(each.expand_as(outputs).clone(), targets.clone()).mean()) for each in constants]
    # Zeros stand in for an untrained network's outputs, unless they are impossibly good, as log-probabilities are.
    return min(filter(math.isfinite, losses if losses[0] > 0 else losses[1:]), default=None)


@dataclass(frozen=True)
class RankTrend:
    """One layer's relative rank against the relative error (figures 13 to 19), for the examples that have both."""

    error: np.ndarray
    rank: np.ndarray
    # Each rank that occurs, and the mean error of its examples.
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
