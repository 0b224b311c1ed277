"""Whole sweeps beside stock Ray Tune, MLflow and PyTorch, each timed as a whole process.

    python -m benchmarks.sweeps [SLICE ...] [--seed N] [--scale X]

Both sides train the same runs on the same images, with the same evaluations. Budgets are short, so that the
table takes minutes and not months; `--scale` lengthens them. Our side starts with no cached measurements.
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import slices
from benchmarks.processes import watch
from parity.core.run import Run
from parity.integrations.mlflow.process import QUIET
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.sweep import forecast
from parity.training.tracing import work_of


class Plan(NamedTuple):
    architectures: int
    # Of each architecture's 18.
    runs: int
    steps: int
    evals: int
    batch_size: int = 128


PLANS = {
    "small": Plan(8, 18, 400, 10),
    "middle": Plan(8, 3, 200, 10),
    "large": Plan(8, 2, 10, 2),
    "exp1": Plan(3, 2, 10, 2, batch_size=8),
    "exp3": Plan(4, 2, 20, 2),
}
SCRIPT = """
import json, pathlib, parity
grids = [parity.grid(**settings) for settings in json.loads(pathlib.Path("runs.json").read_text())]
parity.main(parity.Sweep("bench", sum(grids[1:], grids[0]), follow_up_trials=0))
"""


def chosen_runs(name: str, seed: int, scale: float) -> list[Run]:
    plan = PLANS[name]
    images = plan.batch_size * round(plan.steps * scale)
    # As in the protocol, evaluation takes a tenth as many images as training.
    budget = {"train_images": images, "evals": plan.evals, "eval_images": images // plan.evals // 20 * 2}
    budget["batch_size"] = plan.batch_size
    runs = []
    for number, pack in enumerate(slices.draw(name, plan.architectures, seed, **budget)):
        # Where there is no time for all 18, the optimizers take turns at a rate that doesn't diverge.
        steady = [run for run in pack if run.lr == 1e-5]
        runs += pack if plan.runs == len(pack) else [steady[(number + n) % 3] for n in range(plan.runs)]
    # Longest first, which is the best order for stock too.
    size = slices.multiply_adds if name in slices.GRID else lambda run: work_of(run).multiply_adds
    return sorted(runs, key=size, reverse=True)


def compare(runs: list[Run], folder: Path, device: forecast.Device) -> dict[str, float]:
    (folder / "runs.json").write_text(json.dumps([run.settings for run in runs]))
    (folder / "sweep.py").write_text(SCRIPT)
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    ours = watch([sys.executable, "sweep.py"], folder, {"XDG_CACHE_HOME": str(folder / "cache")})
    private = QUIET | {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    stock = min(
        watch([sys.executable, "-m", "benchmarks.stock", "runs.json", str(folder), str(share)], folder, private).seconds
        for share in ((1, 0.5, 0.25) if device.gpus else (0,))
    )

    results = {run_id: record.result for run_id, record in Ledger(Store(folder / "mlruns")).records.items()}
    theirs = json.loads((folder / "val_loss.json").read_text())
    gaps = [abs(r.final.val_loss - theirs[i]) for i, r in results.items() if r.final and math.isfinite(theirs[i])]
    training = sum(result.seconds for result in results.values())
    multiply_adds = sum(3.1 * run.train_images * work_of(run).multiply_adds for run in runs)
    return {
        "stock": stock,
        "ours": ours.seconds,
        "forecast": forecast.forecast(runs, device).seconds,
        "busy": min(training, ours.worker_cpu_seconds) / ours.seconds / (device.gpus or forecast.local_cores()),
        "peak": ours.memory,
        "gap": statistics.median(gaps),
        "of_peak_rate": multiply_adds / training / device.mixed_rate,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slices", nargs="*", default=list(PLANS), help=", ".join(PLANS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PARITY_STORE"):
        os.environ.pop(name, None)
    device = forecast.local_device()
    print(f"{device.gpus or forecast.local_cores()} × {device.name}, {2e-9 * device.mixed_rate:.0f} GFLOP/s each\n")
    print("| Slice | Runs × steps | Stock | Ours | Times stock | Forecast | Of that rate | Busy | Memory | Loss gap |")
    print("| --- " * 10 + "|")
    whole = {"stock": 0.0, "ours": 0.0}
    for name in arguments.slices:
        runs = chosen_runs(name, arguments.seed, arguments.scale)
        with tempfile.TemporaryDirectory(prefix="b") as folder:
            found = compare(runs, Path(folder), device)
        print(
            f"| {name} | {len(runs)} × {runs[0].steps} | {found['stock']:.0f} s | {found['ours']:.0f} s "
            f"| **{found['stock'] / found['ours']:.1f}** | {found['forecast']:.0f} s | {found['of_peak_rate']:.0%} "
            f"| {found['busy']:.0%} | {found['peak'] / 1e9:.1f} GB | {found['gap']:.0e} |",
            flush=True,
        )
        for side in whole if name in slices.GRID else ():
            whole[side] += len(slices.architectures(name)) * found[side] / sum(run.steps for run in runs)
    if set(slices.GRID) <= set(arguments.slices):
        print(f"\nWhole grid, each slice weighted by its share of stock's time: {whole['stock'] / whole['ours']:.1f}")


if __name__ == "__main__":
    main()
