"""Times the commands that a user waits for, on made-up stores of several sizes.

python -m benchmarks.commands [RUNS ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import synthetic
from parity.store.store import Store


def timed(folder: Path, *words: str) -> str:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "parity", *words], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return f"{time.perf_counter() - started:.2f} s"


def measure(count: int, folder: Path) -> dict[str, str]:
    store = Store(folder / "mlruns")
    run_id = next(iter(synthetic.fill(store, count, troubles=0).records))
    found = {"ledger": f"{sum(store.sizes('ledger').values()) / count / 1e3:.1f} KB a run"}
    commands = ["--help", "status", "status exp2", f"show {run_id}", "plan exp2"]
    for command in commands + [f"export --out runs.{kind}" for kind in ("csv", "parquet", "json")]:
        found[f"`parity {command.replace(run_id, 'RUN_ID')}`"] = timed(folder, *command.split())
    return found


if __name__ == "__main__":
    sizes, columns = [int(word) for word in sys.argv[1:]] or [100, 48_080, 480_000], []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(measure(size, Path(scratch)))
    print("| | " + " | ".join(f"{size:,} runs" for size in sizes) + " |\n" + "| --- " * (len(sizes) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} | " + " | ".join(column[row] for column in columns) + " |")
