"""The work of any model, from a formula or by passing a few examples through it."""

from typing import TYPE_CHECKING, Any

from parity.core.disk_cache import remembered
from parity.core.run import Run
from parity.core.specs import load
from parity.core.work import Work

if TYPE_CHECKING:
    from torch import nn

# For a user's model whose dry run failed. It only steers forecasts and the order of packs.
GUESS = Work(multiply_adds=1e7, activations=1e5, parameters=1e6, layers=10)
_traced: dict[object, Work] = {}


def work_of(run: Run) -> Work:
    """Returns the work of a run as it is trained, with whatever the fast paths save."""
    return run.model_spec.work(run) if run.model_spec.work else module_work(run)


def module_work(run: Run) -> Work:
    """Returns the work of a run's plain module. A user's is never built here, but in its dry run."""
    if run.model_spec.is_users:
        return (run.shipment and run.shipment.work) or GUESS
    key = (run.architecture, run.data_shape, run.settings.get("patch_size"))
    if key not in _traced:
        _traced[key] = Work(*remembered(("work", key), lambda: trace(run)))
    return _traced[key]


def trace(run: Run) -> Work:
    """Returns the work of a built-in model, from tensors that have a shape but no values."""
    # Imported here, so that planning a sweep whose work is known doesn't wait for torch.
    import torch

    with torch.device("meta"):
        return count_work(load(run.model_spec.build)(run).to("meta"), torch.zeros(2, *run.input_shape))


def count_work(module: "nn.Module", inputs: Any) -> Work:
    """Returns the work per example of a forward pass. It leaves hooks on the module, which is then good for no more."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from parity.tasks import batches
    from parity.training.fused.blueprint import blueprint

    written: list[int] = []

    def count(module: "nn.Module", inputs: object, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) else output
        if isinstance(first, torch.Tensor) and any(True for _ in module.parameters(recurse=False)):
            written.append(first.numel())

    fused = (
        isinstance(inputs, torch.Tensor) and inputs.ndim > 1 and blueprint(module, tuple(inputs.shape[1:])) is not None
    )
    for part in module.modules():
        if not isinstance(part, torch.jit.ScriptModule):
            part.register_forward_hook(count)
    with FlopCounterMode(display=False) as flops, torch.compiler.set_stance("force_eager"):
        batches.caller(module, inputs)(inputs)
    parameters, size = sum(parameter.numel() for parameter in module.parameters()), len(batches.tensors(inputs)[0])
    return Work(flops.get_total_flops() / 2 / size, max(sum(written) / size, 1), parameters, len(written), fused=fused)
