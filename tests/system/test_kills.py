"""`make test-kills`: one growing sweep, whose driver is killed 50 times, at random moments of every phase."""

import itertools
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all
from tests.support import values
from tests.system import scripts
from tests.system.support import Driver, assert_mirrored, parity, records, wait_for

KILLS = 50
# Each phase, and for how many seconds after its first sign the kill may come.
PHASES = {"importing": 1, "opening the ledger": 0.2, "starting Ray": 4, "training": 2, "writing": 0, "finishing": 2}
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGHUP, signal.SIGINT]


def reach(phase, driver, store, runs):
    """Waits for the phase, and returns it, or "finishing" if the runs end first."""
    began, earlier = time.time(), set(store.glob("drivers/*.json"))

    def is_training():
        return any(point.time > began for record in records(store).values() for point in record.result.curve[-1:])

    def is_writing():
        # A draft lasts for milliseconds.
        return is_training() and any(list(store.glob("*/*.draft")) for _ in range(5000))

    def is_finishing():
        return sum(record.result.done for record in records(store).values()) == runs

    sign = {
        "importing": lambda: True,
        "opening the ledger": lambda: set(store.glob("drivers/*.json")) - earlier,
        "starting Ray": lambda: "runs to train" in driver.output,
        "training": is_training,
        "writing": is_writing,
        "finishing": is_finishing,
    }[phase]
    return driver.until(lambda: ("finishing" if is_finishing() else sign() and phase) or None, 400)


@pytest.mark.soak
def test_fifty_random_kills_lose_nothing_and_duplicate_nothing(tmp_path, registries):
    store, path, chance = tmp_path / "store", tmp_path / "slow.py", random.Random(0)
    path.write_text(scripts.SLOW)
    sweep, seeds = load_script(path), [0]
    phases = itertools.cycle(PHASES)
    landed, sent, done_at = Counter(), Counter(), {}

    def arguments():
        return path, "--store", store, "--checkpoint-seconds", 0.3, "--set", f"seed={','.join(map(str, seeds))}"

    while landed.total() < KILLS:
        if len(done_at) == len(sweep.runs({"seed": seeds})):
            seeds.append(len(seeds))
        wanted, number = next(phases), chance.choice(SIGNALS)
        naps = {"NAP": "0" if wanted == "finishing" else "0.05"}
        with Driver(*arguments(), log=tmp_path / "log", env=naps) as driver:
            phase = reach(wanted, driver, store, len(sweep.runs({"seed": seeds})))
            time.sleep(chance.uniform(0, PHASES[phase]))
            if driver.process.poll() is None:
                # To the driver alone, or to its whole group as a terminal or a batch system would.
                with suppress(ProcessLookupError):
                    chance.choice([os.kill, os.killpg])(driver.process.pid, number)
                if driver.process.wait(120):
                    landed[phase] += 1
                    sent[number.name] += 1
            wait_for(lambda: not driver.family(), 90)
            assert "damaged" not in driver.output and "Error:" not in driver.output, driver.output
        now = records(store)
        assert not any(record.result.state in ("running", "failed") for record in now.values())
        assert {run_id: now[run_id].updated for run_id in done_at} == done_at
        done_at = {run_id: record.updated for run_id, record in now.items() if record.result.done}
        print(f"{landed.total():2} {number.name} while {phase}: {len(done_at)} of {len(now)} runs done", flush=True)

    parity("run", *arguments())
    found, expected = records(store), train_all(sweep.runs({"seed": seeds}), Engine.on("cpu"))
    assert {i: (r.result.state, values(r.result), r.result.test) for i, r in found.items()} == {
        i: (result.state, values(result), result.test) for i, result in expected.items()
    }
    assert {run_id: found[run_id].updated for run_id in done_at} == done_at
    assert_mirrored(store)
    assert not list(store.glob("checkpoints/*")) and not list(store.glob("*/*.draft"))
    assert landed.keys() == PHASES.keys()
    print(f"{len(found)} runs, each once and equal to an uninterrupted sweep. Kills: {dict(landed)}, {dict(sent)}")
