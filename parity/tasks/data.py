"""What a task returns."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple


class Indexed(NamedTuple):
    """A split that can compute any of its examples on any device, which is the fastest kind.

    `draw(start, count, device)` returns the inputs and the targets from position `start` on, the same each time.
    """

    draw: Callable[[int, int, Any], Any]
    # Needed for a validation or a test split.
    size: int | None = None
    # Whether no other run sees these examples.
    fresh: bool = False


@dataclass(frozen=True)
class Data:
    """A task's examples, and how a model's outputs are scored on them.

    Args:
        train: The examples to learn from. Each split is a pair `(inputs, targets)` of tensors or arrays, a map-style
            `Dataset` of such pairs, or a function `(count, generator) -> (inputs, targets)` that makes fresh ones.
            Inputs may be a tuple or a dict of tensors.
        validation: The examples on which runs are compared.
        test: Examples on which each run's best weights are scored once. A verdict on chance needs them.
        loss: `loss(outputs, targets)`, with one value per example. By default, cross-entropy for targets of an
            integer type, and the squared error for others.
        metrics: More functions of that kind by name. A metric `m` is reported as `val_m` and `test_m`.
        objective: The score by which runs are ranked, such as "val_mae". Which way is better is worked out from the
            metric, or can be said, as in "min val_mae". By default, `val_accuracy` for labels, else `val_loss`.

    >>> import torch
    >>> x = torch.randn(100, 3)
    >>> data = Data(train=(x[:80], x[:80].sum(1)), validation=(x[80:], x[80:].sum(1)))
    """

    train: Any
    validation: Any
    test: Any = None
    _: KW_ONLY
    loss: Callable[[Any, Any], Any] | None = None
    metrics: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    objective: Any = None
    # The accuracy of the best constant guess, where it is known exactly. By default it is measured on the test split.
    chance: float | None = None
    # For images with few colours, every value that a pixel can have, as [colour, channel]. It makes 1×1 layers faster.
    colours: Any = None
