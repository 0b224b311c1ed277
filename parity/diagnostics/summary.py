"""Three numbers that say why a network isn't learning, for the price of a few training steps."""

import math

from torch import Tensor, nn

from .diagnosis import find
from .findings import Wanted
from .problem import Inputs, Loss, Problem
from .result import Diagnosis


def summarise(model: nn.Module, inputs: Inputs, targets: Tensor, loss: Loss) -> dict[str, float]:
    """Summarise a probe of a few hundred examples. The arguments are those of `diagnose`.

    Returns:
        dead_units: The share of ReLU units that no example activates (equation 4); 0 if there are none.
            A convolution's channel is one unit.
        opposed_patterns: The share of examples whose whole-network cosine (equation 10) is negative.
        gradient_signal: The mean gradient's squared norm over what sampling noise alone would give. It is
            about 1 for pure noise, grows with the probe when there is a signal, and is 0 with no gradient.

        The last two are NaN if a gradient isn't finite.

    >>> import torch
    >>> points = torch.rand(100, 2)
    >>> list(summarise(nn.Linear(2, 1), points, points.prod(1), lambda out, z: (out[:, 0] - z) ** 2))
    ['dead_units', 'opposed_patterns', 'gradient_signal']
    """
    return summarised(Problem.checked(model, inputs, targets, loss), in_full=False)[1]


def summarised(problem: Problem, *, in_full: bool) -> tuple[Diagnosis, dict[str, float]]:
    """Return a diagnosis and its summary, from the same passes. `in_full` adds the activations and the ranks."""
    count = len(problem)
    if count < 2:
        raise ValueError("a summary needs at least two examples, to estimate the noise")
    # Every run of a sweep ends with a summary, so the check is kept for the models that could fail it.
    findings = find(problem, Wanted(activations=in_full, ranks=in_full, dead_units=True), trust_plain=not in_full)
    diagnosis = findings.diagnosis()
    network = diagnosis.network

    signal = float(network.mean_norm) ** 2
    noise = (float(network.norm.cpu().double().square().mean()) - signal) / (count - 1)
    if math.isfinite(noise):
        opposed = int((network.cosine < 0).sum()) / count
        strength = signal / noise if noise > 0 else math.inf if signal > 0 else 0.0
    else:
        opposed = strength = math.nan
    dead = findings.units.dead_share()
    return diagnosis, {"dead_units": dead, "opposed_patterns": opposed, "gradient_signal": strength}
