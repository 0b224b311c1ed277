"""Per-example parameter gradients from a layer's input a and the gradient δ at its output (equation 1)."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from parity.compute import torch_private

from .layers import CONVOLUTIONS, has_closed_form
from .moments import Moments, joined, moments, row_norms, widened
from .trace import Activation, Trace

# Numbers written out at a time. Small enough that a CPU reads them back from its cache.
_BLOCK = {"cpu": 2**19}
_ACCELERATOR_BLOCK = 2**26
# With few positions, their Gram matrices are far smaller than the gradient itself.
_MOST_GRAM_POSITIONS = 16


class Use:
    """One call of a layer, with the examples along the first axis of `inputs` and `deltas`."""

    def __init__(self, activation: Activation, role: str) -> None:
        assert activation.layout is not None and activation.input is not None
        self.module: Any = activation.module
        self.role = role
        self.inputs = activation.layout.split(activation.input)
        self.deltas = widened(activation.layout.split(activation.gradient))
        self.is_product = role == "weight" and isinstance(self.module, (nn.Linear, *CONVOLUTIONS))
        self.groups: int = getattr(self.module, "groups", 1)

    def gradients(self) -> Tensor:
        """Return each example's gradient of a bias or a normalisation's scale, which are small enough to write out."""
        module, terms = self.module, self.deltas
        if self.role == "weight":
            inputs = widened(self.inputs).flatten(0, 1)
            if isinstance(module, nn.LayerNorm):
                normal = functional.layer_norm(inputs, module.normalized_shape, eps=module.eps)
            else:
                mean, variance = widened(module.running_mean), widened(module.running_var)
                normal = functional.batch_norm(inputs, mean, variance, eps=module.eps)
            terms = terms * normal.reshape(terms.shape)
        size = getattr(module, self.role).numel()
        if isinstance(module, nn.Linear | nn.LayerNorm):
            terms = terms.reshape(len(terms), -1, size)
            return terms[:, 0] if terms.shape[1] == 1 else terms.sum(1)
        return terms.sum([1, *range(3, terms.ndim)])

    def factors(self, examples: slice) -> tuple[Tensor, Tensor]:
        """Return a and δ as (example, group, position, feature), so that an example's gradient is δᵀa."""
        inputs, deltas = widened(self.inputs[examples]), self.deltas[examples]
        count = len(inputs)
        if isinstance(self.module, nn.Linear):
            return inputs.reshape(count, 1, -1, inputs.shape[-1]), deltas.reshape(count, 1, -1, deltas.shape[-1])
        deltas = deltas.unflatten(2, (self.groups, -1)).movedim(3, -1).movedim(2, 1).flatten(2, -2)
        return self._patches(inputs).reshape(*deltas.shape[:3], -1), deltas

    def _patches(self, inputs: Tensor) -> Tensor:
        conv = self.module
        mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
        padded = functional.pad(inputs.flatten(0, 1), torch_private.conv_padding(conv), mode)
        # Channels last, so that copying the patches moves long runs of numbers.
        patches = padded.reshape(*inputs.shape[:2], self.groups, -1, *padded.shape[2:])
        patches = patches.movedim(3, -1).movedim(2, 1).contiguous()
        channel_axis = patches.ndim - 1
        for axis, (size, stride, gap) in enumerate(zip(conv.kernel_size, conv.stride, conv.dilation, strict=True), 3):
            patches = patches.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
        return patches.movedim(channel_axis, -1)


def closed_uses(trace: Trace) -> dict[str, list[Use]]:
    """Return the uses of each parameter whose every use in the graph is a recorded call with a closed form."""
    uses = defaultdict(list)
    for activation in trace.activations:
        if activation.module is not None and _is_usable(activation):
            for role in "weight", "bias":
                uses[id(getattr(activation.module, role))].append(Use(activation, role))
    return {
        name: uses[id(parameter)]
        for name, parameter in trace.chunk.parameters.items()
        if len(uses[id(parameter)]) == trace.graph.uses[id(parameter)]
        and len({(use.is_product, use.groups) for use in uses[id(parameter)]}) <= 1
    }


def _is_usable(activation: Activation) -> bool:
    module, layout, axes = activation.module, activation.layout, activation.gradient.ndim
    if module is None or layout is None:
        return False
    if not (has_closed_form(module) and activation.reached and activation.input_is_intact):
        return False
    # These hooks can come between the layer's arithmetic and what was recorded of it.
    if torch_private.module_has_backward_hooks(module) or torch_private.any_global_module_hook():
        return False
    if isinstance(module, nn.Linear):
        return layout.axis < axes - 1
    if isinstance(module, nn.LayerNorm):
        return layout.axis < axes - len(module.normalized_shape)
    if isinstance(module, CONVOLUTIONS) and axes != module.weight.ndim:
        return False
    return layout.axis == 0


def closed_moments(uses: list[Use], reference: Tensor, examples: int) -> Moments:
    """Return one parameter's moments. Its uses are added before the norm is taken, as a shared layer needs."""
    if not uses:
        return reference.new_zeros(examples), reference.new_zeros(examples)
    if not uses[0].is_product:
        first, *others = (use.gradients() for use in uses)
        return moments(sum(others, first), reference)

    groups = uses[0].groups
    outputs, inputs = len(reference), reference[0].numel()
    reference = reference.movedim(1, -1).reshape(groups, -1, inputs)
    positions = sum(use.deltas[0].numel() for use in uses) // outputs
    if groups == 1 and positions <= _MOST_GRAM_POSITIONS:
        a, delta = _factors(uses, slice(None))
        return _factored_moments(a[:, 0], delta[:, 0], reference[0])

    written = reference.numel() + positions * (groups * inputs + outputs)
    step = max(1, _BLOCK.get(reference.device.type, _ACCELERATOR_BLOCK) // written)
    blocks = (_factors(uses, slice(start, start + step)) for start in range(0, examples, step))
    return joined([moments(delta.mT @ a, reference) for a, delta in blocks])


def _factors(uses: list[Use], examples: slice) -> tuple[Tensor, Tensor]:
    pairs = [use.factors(examples) for use in uses]
    if len(pairs) == 1:
        return pairs[0]
    return torch.cat([a for a, _ in pairs], 2), torch.cat([delta for _, delta in pairs], 2)


def _factored_moments(a: Tensor, delta: Tensor, reference: Tensor) -> Moments:
    """Return the moments with no gradient written out, by ‖δᵀa‖² = ⟨δδᵀ, aaᵀ⟩ and ⟨δᵀa, G⟩ = ⟨δ, aGᵀ⟩."""
    if a.shape[1] == 1:
        norm = row_norms(a[:, 0]) * row_norms(delta[:, 0])
    else:
        norm = ((a @ a.mT) * (delta @ delta.mT)).sum((1, 2)).clamp(min=0).sqrt()
    if a.shape[2] < delta.shape[2]:
        a, delta, reference = delta, a, reference.T
    return norm, (a @ reference.T).mul_(delta).sum((1, 2))
