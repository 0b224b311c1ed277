"""The support vector machines of Experiment 3: solved by scikit-learn, then applied as a module like any other."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from parity.core.run import Run
from parity.models import Fitted
from parity.models.svm import LANDMARKS, is_approximate

# On labels that it can't fit, a solver with a large C would go on for days. Results say when it was stopped.
_SMO_STEPS_PER_IMAGE = 30
_MOST_PASSES = 200
_BLOCK = 512


class KernelMachine(nn.Module):
    """This gives the logits (0, f), where f(x) is the intercept plus a weighted sum of kernels with the anchors."""

    anchors: Tensor
    weights: Tensor
    intercept: Tensor
    gamma: Tensor

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.kind, self.degree = run.svm_kernel, run.degree
        for name in ("anchors", "weights", "intercept", "gamma"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def kernel(self, left: Tensor, right: Tensor) -> Tensor:
        products = left @ right.T
        if self.kind == "poly":
            # With the constant, since the label is even in the pixels and a pure odd power couldn't express it.
            return products.mul_(self.gamma).add_(1).pow_(self.degree)
        if self.kind == "rbf":
            closeness = products.mul_(2).sub_(left.square().sum(1, keepdim=True)).sub_(right.square().sum(1))
            return closeness.mul_(self.gamma).exp_()
        return products

    def forward(self, images: Tensor) -> Tensor:
        margin = self.kernel(images.flatten(1).double(), self.anchors) @ self.weights + self.intercept
        return torch.stack([torch.zeros_like(margin), margin], 1)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # The number of anchors is known only once the machine is solved.
        for name in self._buffers:
            setattr(self, name, state[prefix + name].clone())


def fit(runs: list[Run], images: Tensor, labels: Tensor) -> Iterator[Fitted]:
    """Solves runs that differ only in C, on one Gram matrix or one set of features."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC, LinearSVC

    first, points = runs[0], images.flatten(1).double()
    machine = KernelMachine(first)
    # scikit-learn's gamma="scale".
    machine.gamma = (first.gamma_scale or 1.0) / (points.shape[1] * points.var(correction=0))
    if first.svm_kernel == "linear":
        method, anchors = "liblinear", torch.eye(points.shape[1], dtype=points.dtype)
        whiten = anchors
    elif is_approximate(first):
        # The images are already in random order, so the first ones are a fair choice of landmarks.
        method, anchors = f"liblinear on a Nystroem approximation with {LANDMARKS} landmarks", points[:LANDMARKS]
        values, vectors = torch.linalg.eigh(machine.kernel(anchors, anchors))
        kept = values > 1e-12 * values[-1]
        whiten = vectors[:, kept] * values[kept].rsqrt()
    else:
        method, anchors, whiten = "libsvm on the exact Gram matrix", points, None

    features = points.new_empty(len(points), len(anchors) if whiten is None else whiten.shape[1])
    for rows, block in zip(features.split(_BLOCK), points.split(_BLOCK), strict=True):
        kernels = machine.kernel(block, anchors)
        rows.copy_(kernels if whiten is None else kernels @ whiten)

    for run in runs:
        if whiten is None:
            solver = SVC(C=run.c, kernel="precomputed", max_iter=_SMO_STEPS_PER_IMAGE * len(points))
        else:
            solver = LinearSVC(C=run.c, loss="hinge", max_iter=_MOST_PASSES, random_state=run.seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            solver.fit(features.numpy(), labels.numpy())
        if whiten is None:
            used, weights = anchors[solver.support_], torch.from_numpy(solver.dual_coef_[0])
        else:
            used, weights = anchors.clone(), whiten @ torch.from_numpy(solver.coef_[0])
        state = {"anchors": used, "weights": weights, "intercept": torch.tensor(solver.intercept_[0])}
        converged = float(np.max(solver.n_iter_) < solver.max_iter)
        yield Fitted(run, state | {"gamma": machine.gamma}, method, {"converged": converged})
