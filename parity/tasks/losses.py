"""The default losses and metric. Each gives one value per example."""

import torch
import torch.nn.functional as F
from torch import Tensor

from parity.errors import UserError


class Loss:
    """A loss whose gradient is known, which lets a pack of simple networks step without autograd."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Returns the loss of each example of one batch."""
        raise NotImplementedError

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Returns the batch's loss as a script would spell it, so that a user's code gets the same digits."""
        raise NotImplementedError

    def packed(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each example's loss and its gradient, for outputs [member, example, output]. Targets broadcast."""
        raise NotImplementedError

    def check(self, outputs: Tensor, targets: Tensor, wanted: int) -> None:
        """Raises a `UserError` unless a model's outputs suit the targets, which need `wanted` values each."""
        raise NotImplementedError


class CrossEntropy(Loss):
    """An example may have one label, or one for each position of a sequence or an image."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _per_example(F.cross_entropy(*_classes_second(outputs, targets), reduction="none"))

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(*_classes_second(outputs, targets))

    def packed(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logs, chosen = outputs.log_softmax(-1), targets.reshape(len(targets), -1, 1).expand(len(outputs), -1, -1)
        return -logs.gather(2, chosen)[..., 0], logs.exp().scatter_add_(2, chosen, logs.new_full(chosen.shape, -1))

    def check(self, outputs: Tensor, targets: Tensor, wanted: int) -> None:
        logits, labels = _classes_second(outputs, targets)
        if logits.ndim < 2 or (logits.shape[0], *logits.shape[2:]) != labels.shape:
            raise UserError(
                f"the model must return shape (batch, {wanted}), with a logit for each class, but returns "
                f"{tuple(outputs.shape)} for labels of shape {tuple(targets.shape)}"
            )
        if logits.shape[1] < wanted:
            raise UserError(
                f"the labels run up to {wanted - 1}, so the model must return {wanted} logits, but it returns "
                f"{logits.shape[1]}. Labels count from 0, and targets for a regression must be floats"
            )


class SquaredError(Loss):
    """The mean over an example's target values."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _per_example((outputs - targets.reshape(outputs.shape)).square())

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(outputs, targets.reshape(outputs.shape).to(outputs.dtype))

    def packed(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        error = outputs - targets.reshape(len(targets), *outputs.shape[1:])
        if outputs.shape[2] == 1:
            return error[..., 0].square(), error.add_(error)
        return error.square().mean(2), error.mul_(2 / outputs.shape[2])

    def check(self, outputs: Tensor, targets: Tensor, wanted: int) -> None:
        # The outputs may be flat, or differ in axes of size one. Broadcasting any other would compare the wrong values.
        if outputs.squeeze().shape != targets.squeeze().shape and outputs.shape != (len(targets), wanted):
            raise UserError(
                f"the model must return shape (batch, {wanted}), as the targets have shape {tuple(targets.shape)}, but "
                f"returns {tuple(outputs.shape)}. Labels of classes must have an integer type"
            )


def accuracy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Returns the share of each example's labels whose logit is the highest."""
    logits, labels = _classes_second(outputs, targets) if isinstance(outputs, Tensor) else (None, targets)
    if logits is None or logits.ndim != labels.ndim + 1 or logits.shape[1] < 2:
        raise UserError(
            "accuracy needs one tensor with a logit for each class: "
            'give Data your own as metrics={"accuracy": ...}, or give it targets that are floats'
        )
    return _per_example((logits.argmax(1) == labels).to(torch.float32))


def _classes_second(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns logits with the classes on their second axis, as torch wants them, and labels to match."""
    if outputs.ndim == targets.ndim == 2 and targets.shape[1] == 1:
        return outputs, targets[:, 0]
    is_last = outputs.ndim > 2 and outputs.shape[:-1] == targets.shape
    if is_last and (outputs.shape[0], *outputs.shape[2:]) == targets.shape:
        raise UserError(
            f"it isn't clear which axis of outputs of shape {tuple(outputs.shape)} holds the classes: "
            "give Data a loss and an accuracy of your own"
        )
    return outputs.movedim(-1, 1) if is_last else outputs, targets


def _per_example(values: Tensor) -> Tensor:
    return values if values.ndim == 1 else values.flatten(1).mean(1)
