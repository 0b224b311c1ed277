"""Times the commands that a user waits for, on made-up stores of several sizes.

    python -m benchmarks.commands [RUNS ...]

The sweep is the whole protocol, on as many seeds as it takes, or a sample of it. MLflow is told that it is up to
date, and its rate of catching up is timed apart.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import synthetic
from benchmarks.processes import peak_memory
from parity.core.run import Run
from parity.integrations.mlflow.process import QUIET, mirroring
from parity.store.ledger import Ledger
from parity.store.lock import claim
from parity.store.store import Store
from parity.sweep import forecast
from parity.sweep.script import load_script
from parity.sweep.selection import Selection

SCRIPT = """
import parity
from parity.protocol import exp1, exp2, exp3, exp4
sweep = parity.Sweep("all", (exp1.grid + exp2.grid + exp3.grid + exp4.grid).set(seed=range({seeds})), 0)
"""
PROTOCOL_RUNS, RUNS_PER_ARCHITECTURE, MIRRORED_RUNS = 48_080, 36, 1000


def start(folder: Path, words: list[str]) -> subprocess.Popen:
    return subprocess.Popen([sys.executable, "-m", "parity", *words], cwd=folder, stdout=subprocess.DEVNULL)


def timed(folder: Path, words: list[str]) -> str:
    started = time.perf_counter()
    if start(folder, words).wait():
        sys.exit(f"parity {' '.join(words)} failed")
    return f"{time.perf_counter() - started:.1f} s"


def finish(store: Store, runs: list[Run], done: list[Run]) -> None:
    from parity.integrations.mlflow.copier import Copier

    with claim(store, "benchmarks.commands"):
        ledger = Ledger(store)
        ledger.enrol("all", runs)
        ledger.save()
        for number, run in enumerate(done, 1):
            ledger.report(run.id, synthetic.made_up(run, troubles=0))
            if number % synthetic.RUNS_PER_FILE == 0:
                ledger.save()
        ledger.save()
    copier = Copier(store, None)
    for (sweep, hour), mark in copier.marks().items():
        copier.experiment(sweep).mark(hour, mark)


def time_to_train(folder: Path, store: Store, sweep: list[str]) -> dict[str, str]:
    """Until the ledger hears from a worker, which is at its first step or after it."""
    reader, started = Ledger(store), time.perf_counter()
    driver = start(folder, ["run", *sweep])
    while not any(record.result.state != "pending" for record in reader.refresh()):
        if driver.poll() is not None:
            sys.exit("parity run ended before it trained anything")
        time.sleep(0.2)
    seconds, peak = time.perf_counter() - started, peak_memory(driver.pid)
    driver.send_signal(signal.SIGINT)
    driver.wait()
    return {"`parity run`, half finished, to its first step": f"{seconds:.1f} s", "its driver": f"{peak / 1e9:.2f} GB"}


def measure(count: int, folder: Path) -> tuple[int, dict[str, str]]:
    (folder / "all.py").write_text(SCRIPT.format(seeds=max(1, round(count / PROTOCOL_RUNS))))
    sample = max(1, round(count / RUNS_PER_ARCHITECTURE)) if count < PROTOCOL_RUNS else None
    sweep = ["all.py", *(["--sample", str(sample)] if sample else [])]
    # The standard networks are done first, as they would be: they take longest.
    runs = Selection(sample=sample).runs(load_script(folder / "all.py"))
    runs.sort(key=lambda run: (run.model == "cnn", run.id))
    store, half = Store(folder / "mlruns"), len(runs) // 2

    finish(store, runs, runs[:half])
    # Not timed: the first plan on a machine measures it.
    timed(folder, ["plan", *sweep])
    found = {"`parity plan`, half finished": timed(folder, ["plan", *sweep])} | time_to_train(folder, store, sweep)
    finish(store, runs, runs[half:])
    found["`parity run`, finished"] = timed(folder, ["run", *sweep])
    commands = ["--help", "status", f"show {runs[0].id}", *(f"export --out r.{e}" for e in ("csv", "parquet", "json"))]
    found |= {f"`parity {words.replace(runs[0].id, 'RUN_ID')}`": timed(folder, words.split()) for words in commands}
    return len(runs), found | {"ledger": f"{sum(store.sizes('ledger').values()) / len(runs) / 1e3:.1f} KB a run"}


def mirror_rate(store: Store) -> float:
    """Runs a second, from the start of the mirror's process to its end."""
    synthetic.fill(store, MIRRORED_RUNS)
    started = time.perf_counter()
    with mirroring(store, None):
        pass
    return MIRRORED_RUNS / (time.perf_counter() - started)


def main() -> None:
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PARITY_STORE"):
        os.environ.pop(name, None)
    os.environ.update(QUIET)
    print(f"{forecast.local_cores()} × {forecast.local_device().name}\n")
    columns = {}
    for size in [int(word) for word in sys.argv[1:]] or [100, 48_080, 480_800]:
        with tempfile.TemporaryDirectory() as scratch:
            count, columns[count] = measure(size, Path(scratch))
    print("| | " + " | ".join(f"{size:,} runs" for size in columns) + " |\n" + "| --- " * (len(columns) + 1) + "|")
    for row in columns[count]:
        print(f"| {row} | " + " | ".join(column[row] for column in columns.values()) + " |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(f"\nThe mirror catches up on {mirror_rate(Store(scratch)):.0f} runs a second.")


if __name__ == "__main__":
    main()
