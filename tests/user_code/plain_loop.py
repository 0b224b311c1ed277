"""The specification: what a researcher's own script would do. It shares only the images and the seed."""

import random

import numpy as np
import torch
import torch.nn.functional as F

from parity.tasks.counters import key
from parity.tasks.parity_images.data import ParityImages


# TorchScript would keep an optimised plan for the whole process, and hand its rounding on to the runs under test.
@torch.jit.optimized_execution(False)
def plain_loop(run, build_model, build_optimizer, style="backward"):
    """Returns the curve as (images, train_loss, val_loss, val_accuracy), with one point for each evaluation."""
    seed, size, data = key("weights", run.seed), run.batch_size, ParityImages(run, torch.device("cpu"))
    torch.manual_seed(seed), np.random.seed(seed % 2**32), random.seed(seed)
    model = build_model(run)
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        model.eval()(data.train(0, size)[0])
    dtype = torch.float64 if all(weight.dtype == torch.float64 for weight in model.parameters()) else torch.float32
    optimizer = build_optimizer(list(model.parameters()), run.lr)
    optimizer, scheduler = optimizer if isinstance(optimizer, tuple) else (optimizer, None)

    def set_mode(name):
        getattr(model, name)()
        getattr(optimizer, name, lambda: None)()

    def answers(images):
        with torch.no_grad():
            return torch.cat([model(part.to(dtype, copy=True)) for part in images.split(size)])

    curve, losses = [], []
    set_mode("train")
    for step in range(run.steps):
        images, labels = data.train(step * size, size)
        seen = []

        def closure(images=images, labels=labels, seen=seen):
            (optimizer if hasattr(optimizer, "zero_grad") else model).zero_grad()
            with torch.enable_grad():
                loss = F.cross_entropy(model(images.to(dtype, copy=True)), labels)
                loss.backward(create_graph=style == "second order")
            seen.append(loss.item())
            return loss

        if style != "closure":
            closure()
        optimizer.step(closure) if "closure" in style else optimizer.step()
        if scheduler:
            scheduler.step()
        losses.append(seen[0])
        if step + 1 in run.eval_steps:
            set_mode("eval")
            images, labels = data.validation(0, run.eval_images)
            outputs = answers(images)
            accuracy = (outputs.argmax(1) == labels).double().mean().item()
            curve.append(((step + 1) * size, np.mean(losses), F.cross_entropy(outputs, labels).item(), accuracy))
            losses = []
            if step + 1 < run.steps:
                set_mode("train")
    return curve
