"""CUDA graphs: a fused pack's forward and backward pass as one launch, once it has proved itself."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from parity.errors import describe

Step = Callable[[Tensor, Tensor], Tensor]
# Records an action, and returns a function that repeats it and the tensor that each repeat refills.
Recorder = Callable[[Callable[[], Tensor]], tuple[Callable[[], None], Tensor]]

log = logging.getLogger(__name__)


def record_cuda(action: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    # Libraries set themselves up on first use, which can't be recorded.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        action()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = action()
    return graph.replay, output


def recorded(step: Step, gradients: list[Tensor], inputs: Tensor, targets: Tensor, record: Recorder) -> Step | None:
    """A replay of `step`, or None unless it gives the plain step's losses and `gradients` on this batch."""
    expected = [step(inputs, targets).clone(), *(gradient.clone() for gradient in gradients)]
    # Recorded on other values than it is checked on, so a replay that ignores its inputs is caught.
    held_inputs, held_targets = torch.zeros_like(inputs), torch.zeros_like(targets)
    try:
        replay, losses = record(lambda: step(held_inputs, held_targets))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        log.warning("Training without a CUDA graph, which could not be recorded: %s", describe(error))
        return None

    def replayed(inputs: Tensor, targets: Tensor) -> Tensor:
        held_inputs.copy_(inputs)
        held_targets.copy_(targets)
        replay()
        return losses

    for gradient in gradients:
        gradient.zero_()
    found = [replayed(inputs, targets), *gradients]
    # The kernels are the same, so only the order of atomic additions may differ.
    if all((mine - plain).norm() <= 1e-3 * plain.norm() for mine, plain in zip(found, expected, strict=True)):
        return replayed
    log.warning("Training without a CUDA graph: its step differed from the plain one")
    return None
