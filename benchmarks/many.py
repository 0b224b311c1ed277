"""A real sweep of many tiny runs through Tune and MLflow, to show that it neither slows nor grows as it goes.

python -m benchmarks.many FOLDER [--seeds N]
"""

import argparse
import sys
import time
from pathlib import Path

import psutil

from benchmarks.processes import is_worker, watch
from parity.store.ledger import Ledger
from parity.store.store import Store

TINY = "--where conv_layers=0 --where fc_layers=1 --where fc_units=8 --set train_images=1280 --set eval_images=200"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, which keeps the store for `parity ui`")
    parser.add_argument("--seeds", type=int, default=1296, help="each adds 18 runs")
    given = parser.parse_args()
    given.folder.mkdir()
    sizes: list[tuple[float, int, int, int]] = []

    def look(driver: psutil.Process) -> None:
        children = driver.children(recursive=True)
        mirrors = [child for child in children if "mlflow.process:main" in " ".join(child.cmdline())]
        groups = ([driver], mirrors, filter(is_worker, children))
        sizes.append((time.time(), *(max((p.memory_info().rss for p in group), default=0) for group in groups)))

    run = f"run exp2 {TINY} --set seed=0..{given.seeds - 1} --follow-up-trials 0 --store mlruns"
    usage = watch([sys.executable, "-m", "parity", *run.split()], given.folder, {}, look)
    ends = sorted(record.updated / 1e6 for record in Ledger(Store(given.folder / "mlruns")).records.values())
    print(f"{len(ends):,} runs in {usage.seconds:.0f} s; the last result came {time.time() - ends[-1]:.0f} s ago\n")
    print("| Tenth | Runs a second | Driver | Mirror | Worker |\n" + "| --- " * 5 + "|")
    for tenth in range(1, 11):
        first, last = len(ends) * (tenth - 1) // 10, len(ends) * tenth // 10 - 1
        _, *held = max(size for size in sizes if size[0] <= ends[last])
        memory = " | ".join(f"{size / 1e6:.0f} MB" for size in held)
        print(f"| {tenth} | {(last - first) / (ends[last] - ends[first]):.0f} | {memory} |")


if __name__ == "__main__":
    main()
