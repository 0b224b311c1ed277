"""What `diagnose` returns. Every tensor here has one value per example, unless it is a list of indices."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped, unused-ignore]


def quotient(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, with 0 / 0 = 0: a gradient that is zero is no multiple of anything."""
    return torch.where(numerator == 0, 0, numerator / denominator)


@dataclass(frozen=True)
class Alignment:
    """Each example's gradient g, with respect to one tensor, beside the mean G of those gradients."""

    norm: Tensor
    """‖g‖"""
    dot: Tensor
    """g · G"""
    mean_norm: Tensor
    """‖G‖, a scalar."""

    @property
    def cosine(self) -> Tensor:
        """g · G / (‖g‖ ‖G‖), equation 10; zero where either gradient is zero."""
        scale = self.norm * self.mean_norm
        return torch.where(scale == 0, 0, self.dot / scale).clamp(-1, 1)

    @property
    def ratio(self) -> Tensor:
        """‖g‖ / ‖G‖, the second column of tables 1 to 4; zero where g is zero, else infinite if G is."""
        return quotient(self.norm, self.mean_norm)

    def bullies(self, min_ratio: float = 10.0) -> Tensor:
        """Return the indices of examples with a negative cosine and a large ratio (section 3.2), largest first."""
        ratio = self.ratio
        order = ratio.argsort(descending=True, stable=True)
        return order[((self.cosine < 0) & (ratio >= min_ratio))[order]]


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The paper's quantities for one model on one set of examples."""

    loss: Tensor
    error: Tensor
    """The norm of the loss's gradient at the model's output: 2 |prediction − target| for squared error."""
    network: Alignment
    """All trainable parameters as one vector (figures 11 and 12)."""
    parameters: dict[str, Alignment]
    """By the names of `named_parameters()`, without the frozen ones (tables 3 and 4)."""
    activations: dict[str, Alignment]
    """`input`, then each module's output in the order of execution (tables 1 and 2)."""
    ranks: dict[str, Tensor]
    """Each layer's Jacobian rank over its largest possible rank (figures 13 to 19)."""
    unranked: tuple[str, ...]
    """Layers whose Jacobian is too large to decompose, or isn't that of one tensor against one tensor."""
    unused: tuple[str, ...] = ()
    """Parameters that no example's loss is computed from, so that their gradient is zero without vanishing."""
    slow: dict[str, str] = field(default_factory=dict)
    """The parameters whose gradients were written out for each example, in place of a closed form, and why."""

    def __repr__(self) -> str:
        return (
            f"Diagnosis(examples={len(self.loss)}, mean_loss={self.loss.mean():.4g}, "
            f"opposed={int((self.network.cosine < 0).sum())}, parameters={len(self.parameters)}, "
            f"slow={len(self.slow)}, activations={len(self.activations)}, ranks={len(self.ranks)})"
        )

    def to_frame(self) -> "pandas.DataFrame":
        """Return a DataFrame with one row for each example, in the order of the inputs.

        The columns are `loss` and `error`; the whole network's `cosine`, `ratio` and `norm`; `cosine/NAME` and
        `ratio/NAME` for each parameter; `activation_cosine/NAME` and `activation_ratio/NAME` for each activation;
        and `rank/NAME` for each ranked layer. `result.to_frame().nsmallest(5, "cosine")` lists the five examples
        that oppose the mean gradient most.
        """
        # Imported here because nothing else in the diagnostics needs it, and a GPU host may not have it.
        import pandas

        network = self.network
        columns = {"loss": self.loss, "error": self.error}
        columns |= {"cosine": network.cosine, "ratio": network.ratio, "norm": network.norm}
        for prefix, alignments in ("", self.parameters), ("activation_", self.activations):
            for name, each in alignments.items():
                columns |= {f"{prefix}cosine/{name}": each.cosine, f"{prefix}ratio/{name}": each.ratio}
        columns |= {f"rank/{name}": rank for name, rank in self.ranks.items()}
        return pandas.DataFrame({name: each.cpu().numpy() for name, each in columns.items()}).rename_axis("example")

    @property
    def cosine(self) -> dict[str, Tensor]:
        """The cosine between each example's gradient and the mean gradient, for each parameter (equation 10)."""
        return {name: alignment.cosine for name, alignment in self.parameters.items()}

    @property
    def ratio(self) -> dict[str, Tensor]:
        """The norm of each example's gradient over that of the mean gradient, for each parameter."""
        return {name: alignment.ratio for name, alignment in self.parameters.items()}

    @property
    def relative_error(self) -> Tensor:
        """The error over the largest error, as in figures 13 to 19."""
        return quotient(self.error, self.error.max())

    def ratio_without_error(self, of: Alignment | None = None) -> Tensor:
        """Return the ratio that each example would have at the mean error, for the whole network by default.

        The error is a factor of every gradient (equation 6), so the worst examples have large ratios by
        construction. What is left here is the network's sensitivity to the example.
        """
        return quotient((of or self.network).ratio * self.error.mean(), self.error)

    def bullies(self, min_ratio: float = 10.0) -> Tensor:
        """Return the indices of the whole network's bullies (section 3.2), largest ratio first."""
        return self.network.bullies(min_ratio)

    def vanished(self, of: Alignment | None = None, tolerance: float = 1e-6) -> Tensor:
        """Return True where there is an error, but at most `tolerance` of it arrives (equation 4)."""
        return (self.error > 0) & ((of or self.network).norm <= tolerance * self.error)

    def worst(self, count: int = 20) -> Tensor:
        """Return the indices of the examples with the largest loss, worst first (figure 9)."""
        return self.loss.argsort(descending=True, stable=True)[:count]

    def best(self, count: int = 20) -> Tensor:
        """Return the indices of the examples with the smallest loss, best first (figure 10)."""
        return self.loss.argsort(stable=True)[:count]
