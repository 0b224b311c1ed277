"""The slow, obvious way to train a run: its plain module, autograd, and the library's own optimizer."""

import torch
import torch.nn.functional as F

from benchmarks.plain import library_optimizer
from parity.tasks.source import Source
from parity.training.instance import initial_module


def train_plainly(run, steps, device="cpu", dtype=torch.float64):
    """Returns the module after `steps` steps, and the loss at each."""
    module, data = initial_module(run).to(device, dtype), Source(run, torch.device(device))
    optimizer, losses = library_optimizer(run.optimizer, list(module.parameters()), run.lr), []
    for step in range(steps):
        inputs, targets = data.draw("train", step * run.batch_size, run.batch_size)
        optimizer.zero_grad()
        outputs = module(inputs.to(dtype))
        if targets.is_floating_point():
            loss = F.mse_loss(outputs, targets.to(dtype).view_as(outputs))
        else:
            loss = F.cross_entropy(outputs, targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return module, losses


def assert_follows(pack, twins, steps=40, tolerance=1e-8):
    losses = pack.steps(steps)
    for number, (module, expected) in enumerate(twins):
        assert (losses[:, number].cpu() - torch.tensor(expected, dtype=torch.float64)).abs().max() < tolerance
        state = {name: value.cpu() for name, value in module.state_dict().items()}
        torch.testing.assert_close(pack.stepper.weights(number).state_dict, state, rtol=0, atol=tolerance)
