"""Training steps alone, beside a plain loop, on a GPU if there is one. Needs no Ray, MLflow or Optuna.

    python -m benchmarks.steps [small middle large exp1 exp3] [--count N] [--seed N]

On a GPU the plain loop gets bf16 and `cudnn.benchmark`, except in Experiment 1, where it is the default fp32 one.
"""

import argparse
import importlib.util
import time
from collections.abc import Callable

from parity.training import allocator

allocator.keep_freed_memory()

import torch  # noqa: E402

from benchmarks import slices  # noqa: E402
from benchmarks.plain import PlainLoop  # noqa: E402
from parity.compute.measure import device_name  # noqa: E402
from parity.core.run import Run  # noqa: E402
from parity.training.engine import Engine  # noqa: E402
from parity.training.pack import Pack  # noqa: E402
from parity.training.width import best_width  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds_per_step(*sides: Callable[[int], object]) -> list[float]:
    """Returns each side's best of three timings, taken in turns. Slow steps are timed once."""
    clock = time.perf_counter if DEVICE == "cuda" else time.thread_time

    def timed(steps: Callable[[int], object], count: int) -> float:
        started = clock()
        steps(count)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (clock() - started) / count

    first = [timed(steps, 1) for steps in sides]
    if DEVICE == "cpu" and max(first) > 2:
        return [timed(steps, 1) for steps in sides]
    counts = [max(1, min(60, int(0.15 / timed(steps, 1)))) for steps in sides]
    rounds = [[timed(steps, count) for steps, count in zip(sides, counts, strict=True)] for _ in range(3)]
    return [min(timings) for timings in zip(*rounds, strict=True)]


def packs(group: str, count: int, seed: int) -> list[list[Run]]:
    # A standard network's step at the protocol's batch size takes a core up to a minute.
    return slices.draw(group, count, seed, batch_size=8 if group == "exp1" and DEVICE == "cpu" else 128)


def compare(pack: list[Run], group: str, engine: Engine) -> tuple[float, float, str]:
    """Returns the seconds per run and step, plain and ours, with the optimizers in equal shares."""
    names = list(dict.fromkeys(run.optimizer for run in pack))
    if not importlib.util.find_spec("pytorch_optimizer"):
        names = [name for name in names if name != "ranger"]
    turns = sorted((run for run in pack if run.optimizer in names), key=lambda run: run.lr)
    width = min(best_width(pack, engine), len(turns))
    # With rates that don't diverge: a step on NaN can take another time.
    members = [turns[number % len(names)] for number in range(width)] if width > 1 else [turns[len(names) // 2]]
    ours = Pack(members, engine)
    plain = [PlainLoop(run, DEVICE, DEVICE == "cuda" and group != "exp1") for run in dict.fromkeys(members)]

    def plain_steps(count: int) -> None:
        tuned = {"benchmark": group != "exp1", "allow_tf32": True}
        with torch.backends.cudnn.flags(enabled=True, **tuned):
            for loop in plain:
                loop.steps(count)

    theirs, mine = seconds_per_step(plain_steps, ours.steps)
    return theirs / len(plain), mine / width, f"{width} × {ours.stepper.method.replace(' dense', '')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=slices.NAMES, help=", ".join(slices.NAMES))
    parser.add_argument("--count", type=int, default=4, help="architectures in each group")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engine = Engine.on(DEVICE)
    print(f"{device_name(engine.device)}, torch {torch.__version__}; milliseconds per run and step")
    for group in arguments.groups:
        totals = [0.0, 0.0]
        for pack in packs(group, arguments.count, arguments.seed):
            plain, ours, method = compare(pack, group, engine)
            totals = [totals[0] + plain, totals[1] + ours]
            label = pack[0].model_spec.label(pack[0])
            print(f"  {label:<26} plain {1e3 * plain:9.2f}  ours {1e3 * ours:9.2f}  {plain / ours:5.2f}×  {method}")
            torch.cuda.empty_cache()
        print(f"{group}: {totals[0] / totals[1]:.2f} times the plain loop", flush=True)


if __name__ == "__main__":
    main()
