"""Time `diagnose` against `vmap(grad)` and BackPACK, and measure its memory on a very large network.

    OMP_NUM_THREADS=1 python benchmarks/diagnostics.py [paper] [wide] [cnn] [summary] [memory]

Every contender computes the cosine and the norm ratio of each example, for each parameter and for the whole
network, and must agree with `diagnose` before it is timed.
"""

import argparse
import copy
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from parity.diagnostics import diagnose, summarise
from parity.diagnostics.problem import Loss

Table = dict[str, tuple[Tensor, Tensor]]  # name: (cosine, ratio)
Rows = Callable[[Tensor, Tensor], dict[str, Tensor]]  # (inputs, targets) -> per-example gradients

cross_entropy = partial(functional.cross_entropy, reduction="none")


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs[:, 0] - targets) ** 2


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def grid_cnn(conv_layers: int, kernels: int, units: int) -> nn.Sequential:
    channels = pairwise([1] + [kernels] * conv_layers)
    convs = [layer for sizes in channels for layer in (nn.Conv2d(*sizes, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*convs, nn.Flatten(), *mlp(kernels * 14 * 14, units, 2))


def images(count: int) -> tuple[Tensor, Tensor]:
    return torch.randint(-1, 2, (count, 1, 14, 14)).float(), torch.randint(2, (count,))


def ours(model: nn.Module, inputs: Tensor, targets: Tensor, loss: Loss, *, everything: bool = False) -> Table:
    result = diagnose(model, inputs, targets, loss, activations=everything, ranks=everything)
    return {name: (each.cosine, each.ratio) for name, each in (result.parameters | {"all": result.network}).items()}


def baseline(rows: Rows, model: nn.Module, inputs: Tensor, targets: Tensor, loss: Loss, chunk: int) -> Table:
    """The mean comes from one ordinary backward pass, so each example's gradient is written out only once."""
    names, parameters = zip(*model.named_parameters(), strict=True)
    means = [mean.flatten() for mean in torch.autograd.grad(loss(model(inputs), targets).mean(), parameters)]
    parts = []
    for batch in zip(inputs.split(chunk), targets.split(chunk), strict=True):
        gradients = rows(*batch)
        pairs = (reduced(gradients.pop(name), mean) for name, mean in zip(names, means, strict=True))
        parts.append(torch.stack([torch.stack(pair) for pair in pairs]))
    norms, dots = torch.cat(parts, 2).unbind(1)
    scales = torch.stack([mean.norm() for mean in means])
    totals = {name: row for name, *row in zip(names, norms, dots, scales, strict=True)}
    totals["all"] = [norms.square().sum(0).sqrt(), dots.sum(0), scales.norm()]
    return {name: ((dot / norm / scale).nan_to_num(), norm / scale) for name, (norm, dot, scale) in totals.items()}


def reduced(gradients: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    rows = gradients.flatten(1)
    return torch.linalg.vector_norm(rows, dim=1), rows @ mean


def vmap_rows(model: nn.Module, loss: Loss) -> Rows:
    def one(weights: dict[str, Tensor], example: Tensor, target: Tensor) -> Tensor:
        return loss(torch.func.functional_call(model, weights, example[None]), target[None])[0]

    weights = {name: parameter.detach() for name, parameter in model.named_parameters()}
    return partial(torch.func.vmap(torch.func.grad(one), (None, 0, 0)), weights)


def backpack_rows(model: nn.Module, loss: Loss) -> Rows:
    """BackPACK has a fast norm but no product with the mean, so the cosine needs its full gradients."""
    from backpack import backpack, extend, extensions

    warnings.filterwarnings("ignore", "Full backward hook is firing")
    extended = extend(copy.deepcopy(model))

    def rows(inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        extended.zero_grad()
        with backpack(extensions.BatchGrad()):
            loss(extended(inputs), targets).sum().backward()
        return {name: vars(parameter).pop("grad_batch").detach() for name, parameter in extended.named_parameters()}

    return rows


def best_seconds(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Jobs take turns, so that a change in the machine's load reaches them all."""
    # With one thread, CPU time is the wall time less whatever other processes took.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            for _ in range(3):
                start = clock()
                job()
                seconds = clock() - start
                best[name] = min(best[name], seconds)
                if seconds > 0.2:  # long enough that a cold cache doesn't matter
                    break
    return best


def race(rival: str, rows: Rows, chunks: list[int], rounds: int, *problem: object) -> None:
    jobs = {f"{rival}, {chunk} at a time": partial(baseline, rows, *problem, chunk) for chunk in chunks}
    jobs["diagnose"] = partial(ours, *problem)
    torch.testing.assert_close(jobs["diagnose"](), next(iter(jobs.values()))(), rtol=5e-3, atol=5e-3)
    jobs["diagnose with activations and ranks"] = partial(ours, *problem, everything=True)
    seconds = best_seconds(jobs, rounds)
    for name, taken in seconds.items():
        print(f"  {name:38}{taken * 1e3:10.1f} ms{taken / seconds['diagnose']:8.1f}x")


def regression(model: nn.Module, examples: int, chunks: list[int], rounds: int) -> None:
    points = torch.rand(examples, 2) * 2 - 1
    targets = torch.sinc(points.norm(dim=1))
    race("vmap(grad)", vmap_rows(model, squared_error), chunks, rounds, model, points, targets, squared_error)


def paper() -> None:
    """2-100-20-1, 6,241 examples"""
    regression(mlp(2, 100, 20, 1), 6241, [6241, 2048, 1024, 256], rounds=7)


def wide() -> None:
    """2-1024-1024-1, 512 examples"""
    regression(mlp(2, 1024, 1024, 1), 512, [512, 6, 2, 1], rounds=3)


def cnn() -> None:
    """2 convolutions of 32 kernels, 128 units, 512 examples"""
    model = grid_cnn(2, 32, 128)
    race("BackPACK", backpack_rows(model, cross_entropy), [512, 32, 8, 4], 3, model, *images(512), cross_entropy)


def summary() -> None:
    """summarise on 128 examples, in Adam steps on 128 examples"""
    inputs, targets = images(128)

    def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        cross_entropy(model(inputs), targets).mean().backward()
        optimizer.step()

    for shape in (0, 1, 8), (1, 8, 8), (2, 32, 128), (3, 64, 128):
        model = grid_cnn(*shape)
        jobs = {
            "step": partial(step, model, torch.optim.Adam(model.parameters(), fused=True)),
            "summary": partial(summarise, model, inputs, targets, cross_entropy),
        }
        seconds = best_seconds(jobs, rounds=3)
        steps = seconds["summary"] / seconds["step"]
        print(f"  convolutions, kernels, units = {shape!s:14}{seconds['summary'] * 1e3:8.1f} ms{steps:6.1f} steps")


def memory() -> None:
    """1 convolution of 512 kernels, 1,024 units, 4,096 examples, with activations and ranks"""
    model = grid_cnn(1, 512, 1024)
    start = time.process_time()
    result = diagnose(model, *images(4096), cross_entropy)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"  {sum(each.numel() for each in model.parameters()):,} parameters, {time.process_time() - start:.0f} CPU s")
    print(f"  peak resident memory of the process: {peak / 1e9:.2f} GB; layers unranked: {len(result.unranked)}")
    print(f"  parameters that took a slow way: {len(result.slow)}")


def main() -> None:
    # Memory comes first, because a process's peak would include whatever ran before.
    cases = {case.__name__: case for case in (memory, paper, wide, cnn, summary)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; all by default")
    chosen = parser.parse_args().cases or list(cases)
    if unknown := set(chosen) - set(cases):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} thread(s), float32")
    for name, case in cases.items():
        if name in chosen:
            print(f"{name}: {case.__doc__}")
            torch.manual_seed(0)
            case()


if __name__ == "__main__":
    main()
