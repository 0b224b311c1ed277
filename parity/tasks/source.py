"""One run's view of its task's data, on one device."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from parity.core import chance
from parity.core.result import Objective
from parity.core.run import Run
from parity.core.specs import load
from parity.errors import UserError
from parity.tasks import batches, splits
from parity.tasks.batches import Batch
from parity.tasks.counters import key
from parity.tasks.data import Data, Indexed
from parity.tasks.losses import Loss

_FRESH_VALIDATION_EXAMPLES = 10_000


class Source:
    """Every example that it gives is a function of the run's settings and of that example's position."""

    def __init__(self, run: Run, device: torch.device) -> None:
        self.run, self.device = run, device
        self.active: splits.Context = nullcontext
        if run.task_spec.is_users and run.shipment:
            data, program = run.shipment.data(run)
            self.active = program.active
        else:
            data = load(run.task_spec.build)(run)
        self.data: Data = data
        self.objective: Objective = data.objective
        self.input_shape, self.outputs = run.data_shape
        self.colours = None if data.colours is None else data.colours.to(device)
        # Set if its gradient is known.
        self.known_loss = data.loss if isinstance(data.loss, Loss) else None

        wanted, held = run.built_in("eval_images"), splits.size_of(data.validation)
        self.sizes = {"validation": min(wanted or held or _FRESH_VALIDATION_EXAMPLES, held or 10**18)}
        if data.test is not None:
            self.sizes["test"] = (
                splits.size_of(data.test) or chance.TEST_IMAGES_PER_EVAL_IMAGE * self.sizes["validation"]
            )
        # Whether no other run is tested on the same examples.
        self.has_fresh_test = data.test.fresh if isinstance(data.test, Indexed) else splits.size_of(data.test) is None
        self._streams: dict[str, splits.Stream] = {}

    def draw(self, split: str, start: int, count: int) -> Batch:
        """Returns the examples of "train", "validation" or "test" at positions `start` onwards."""
        return batches.joined(self._stream(split).blocks(start, count))

    def steps(self, first: int, count: int) -> list[Batch]:
        """Returns the batches of `count` training steps."""
        size = self.run.batch_size
        blocks = self._stream("train").blocks(first * size, count * size)
        return [piece for block in blocks for piece in batches.pieces(block, size)]

    def blocks(self, split: str, count: int, stride: int) -> Iterator[list[Batch]]:
        """Yields the first `count` examples of a split, about `stride` at a time, in the blocks that it makes."""
        if not isinstance(getattr(self.data, split), tuple):
            stride = -(-stride // splits.EVALUATION_BLOCK) * splits.EVALUATION_BLOCK
        for start in range(0, count, stride):
            yield self._stream(split).blocks(start, min(stride, count - start))

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        """Returns the loss of each example of one batch."""
        assert self.data.loss is not None
        return per_example("the loss", self.data.loss, outputs, targets)

    def mean_loss(self, outputs: Any, targets: Tensor) -> Tensor:
        return self.known_loss.mean(outputs, targets) if self.known_loss else self.losses(outputs, targets).mean()

    def check(self, outputs: Any, targets: Tensor) -> None:
        """Raises a `UserError` unless a model's outputs suit the default loss. A user's own loss may take any."""
        if self.known_loss:
            if not isinstance(outputs, Tensor):
                raise UserError(f"the model must return one tensor, but returns a {type(outputs).__name__}")
            self.known_loss.check(outputs, targets, self.outputs)

    def _stream(self, name: str) -> splits.Stream:
        if name not in self._streams:
            split, run = getattr(self.data, name), self.run
            size = splits.size_of(split)
            # A fixed set is evaluated alike by all runs. Fresh test examples are each run's own.
            owner = run.seed if name == "train" else None if size else run.id if name == "test" else run.seed
            # A part of a fixed set must be a fair sample of it, even if the set is sorted.
            shuffled = name == "train" or self.sizes[name] < (size or 0)
            block = run.settings.get("batch_size", 1) if name == "train" else splits.EVALUATION_BLOCK
            self._streams[name] = splits.open_stream(
                split, name, key(name, owner), self.device, self.active, block, shuffled
            )
        return self._streams[name]


def per_example(what: str, function: Callable[[Any, Tensor], Any], outputs: Any, targets: Tensor) -> Tensor:
    """Calls a loss or a metric, and returns its one value for each example."""
    values = function(outputs, targets)
    values = values if isinstance(values, Tensor) else torch.as_tensor(values, device=targets.device)
    if values.shape[:1] != targets.shape[:1] or values.numel() != len(targets):
        raise UserError(
            f"{what} must give one value per example, but gives shape {tuple(values.shape)} for {len(targets)} "
            "examples: use reduction='none', average over any other axes, and compare outputs and targets of one shape"
        )
    return values.reshape(-1)
