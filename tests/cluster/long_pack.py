"""Runs long_sweep.py into a fault, and checks what came of it."""

import shutil
import time
from pathlib import Path

from parity.core.files import checkpoint_steps
from parity.store.ledger import Ledger
from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all
from tests.support import values

SCRIPT = Path(__file__).with_name("long_sweep.py")


class LongPack:
    """A seed of its own gives each test new runs in a store that others have used."""

    def __init__(self, store, seed):
        self.store, self.options = store, f"--set seed={seed} --checkpoint-seconds 0.5 --follow-up-trials 0"
        self.runs = load_script(SCRIPT).runs({"seed": [seed]})
        self.long = [run for run in self.runs if run.settings["model"] == "slow"]
        self.faults, self.finished_at = [], {}

    def copy_script(self, folder):
        shutil.copy(SCRIPT, folder)
        return SCRIPT.name

    def dawdle(self, *hosts):
        for host in hosts:
            (host.home / "dawdle").touch()

    def hurry(self, *hosts):
        for host in hosts:
            (host.home / "dawdle").unlink(missing_ok=True)

    def records(self):
        found = Ledger(self.store).records
        return {run.id: found[run.id] for run in self.runs if run.id in found}

    def saved(self):
        """The step of each checkpoint of the long pack."""
        steps = checkpoint_steps(self.store)
        return {run.id: max(steps[run.id]) for run in self.long if run.id in steps}

    def is_midway(self):
        """The ledger and a checkpoint both have the start of a long run, and the latest fault is behind it."""
        before = self.faults[-1][1] if self.faults else {}
        records = self.records()
        return any(step > before.get(i, 0) + 8 and records[i].result.curve for i, step in self.saved().items())

    def host(self):
        """Where the long pack is."""
        return self.records()[self.long[0].id].result.environment["host"]

    def note_fault(self):
        """Call just before it."""
        self.faults.append((time.time(), saved := self.saved()))
        assert saved
        self.finished_at = {i: r.updated for i, r in self.records().items() if r.result.done} | self.finished_at

    def check(self):
        """Every run finished once and as if nothing had happened, and the long pack went on from its checkpoints."""
        records, expected = self.records(), train_all(self.runs, Engine.on("cpu"))
        found = {i: (r.result.state, values(r.result), r.result.test) for i, r in records.items()}
        assert found == {i: ("finished", values(result), result.test) for i, result in expected.items()}
        assert {i: records[i].updated for i in self.finished_at} == self.finished_at
        assert not self.store.names("checkpoints")
        for moment, saved in self.faults:
            for run_id, step in saved.items():
                curve = records[run_id].result.curve
                # A run that had started again would have made these points anew, after the fault.
                kept = [point.time for point in curve if point.images <= step * self.long[0].batch_size]
                assert kept and max(kept) < moment + 1 and curve[-1].time > moment
