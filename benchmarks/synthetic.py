"""Writes a store of made-up results under the protocol's real run ids, for timing the commands that read one.

    python -m benchmarks.synthetic /tmp/synthetic --runs 48080 --studies 20

Nothing is trained. Every record names its device as synthetic, and a store that holds runs is refused, since
`parity run` would take these results for real ones.
"""

import argparse
import itertools
import math
import random
import sys
import time

from parity import protocol
from parity.core import chance
from parity.core.registry import make_run
from parity.core.result import Point, Result, Test
from parity.core.run import Run, digest
from parity.errors import UserError
from parity.store.ledger import Ledger, Link
from parity.store.lock import claim
from parity.store.store import Store
from parity.sweep.ranking import REPEATS, best

ENVIRONMENT = {
    "code_version": "synthetic",
    "torch": "none",
    "host": "none",
    "device": "SYNTHETIC: made-up results",
    "effective_precision": "float32",
    "method": "drawn from a random number generator",
}
RUNS_PER_FILE = 2000
_TRIALS = 20


def protocol_runs(count: int) -> list[tuple[str, Run]]:
    """Runs with their sweeps' names: part of the protocol, all of it, or all of it and then further seeds."""
    experiments = (protocol.exp1, protocol.exp2, protocol.exp3, protocol.exp4)
    runs: list[tuple[str, Run]] = []
    for seed in itertools.count():
        more = [(sweep.name, run) for sweep in experiments for run in sweep.runs({"seed": [seed]})]
        if len(runs) + len(more) > count:
            # Whole architectures, so that a small store has pairs with and without pre-attention.
            more.sort(key=lambda named: (digest(named[1].architecture), named[1].settings.get("lr", 0)))
        runs += more
        if len(runs) >= count:
            return runs[:count]


def made_up(run: Run, learners: float = 0.02, troubles: float = 0.01) -> Result:
    """A share `learners` of the architectures learns at middling rates. A share `troubles` of the runs fails."""
    dice, rate = random.Random(run.id), run.settings.get("lr", 0)
    if dice.random() < troubles:
        return Result("failed", error="OutOfMemoryError: a made-up failure")
    able = random.Random(digest(run.architecture)).random() < learners
    learns = able and 1e-4 <= rate <= 1e-2 and run.optimizer != "sgd"
    stops = [step * run.batch_size for step in run.eval_steps] if rate else [run.train_set]
    onset = stops[-1] * dice.uniform(0.1, 0.6 if run.pre_attention else 1.2) if learns else math.inf

    def truth(images: int) -> float:
        return 1 - 0.5 * math.exp(-max(0, images - onset) * 10 / stops[-1])

    def score(images: int, count: int) -> int:
        share = truth(images)
        return min(count, round(dice.gauss(share * count, math.sqrt(count * share * (1 - share)))))

    result = Result("finished", seconds=dice.uniform(1, 60), environment=ENVIRONMENT)
    if rate >= 0.1 and dice.random() < 10 * troubles:
        stops = stops[: dice.randrange(len(stops))]
        result.state, result.diverged_at = "diverged", max(stops, default=0) + run.batch_size
    for images in stops:
        loss, accuracy = 2 * math.log(2) * (1 - truth(images)), score(images, run.eval_images) / run.eval_images
        result.curve.append(
            Point(images, loss * dice.gauss(1, 0.002), loss * dice.gauss(1, 0.002), accuracy, time.time())
        )
    peak = max(result.curve, key=lambda point: point.val_accuracy, default=None)
    if peak and (run.always_test or chance.passes_screen(peak.val_accuracy, run.eval_images)):
        count = chance.TEST_IMAGES_PER_EVAL_IMAGE * run.eval_images
        result.test = Test(peak.images, score(peak.images, count), count)
    result.beats_chance = chance.beats_chance(result.test)
    if not rate:
        result.summary = {"converged": float(dice.random() < 0.8), "train_accuracy": dice.uniform(0.5, 1)}
    elif result.state == "finished":
        result.summary = {
            "dead_units": dice.random() * min(1, 3 * rate**0.4),
            "opposed_patterns": dice.gauss(0.48, 0.02),
            "gradient_signal": dice.expovariate(1) * (20 if rate < 1e-5 else 1),
        }
    return result


def fill(store: Store, count: int, learners: float = 0.02, troubles: float = 0.01, studies: int = 0) -> Ledger:
    """`count` runs, and follow-ups around the first `studies` of those that beat chance."""
    if Ledger(store).records:
        raise UserError(f"the store {store} holds runs, and made-up ones mustn't join them: choose a new folder")
    with claim(store, "benchmarks.synthetic"):
        ledger = Ledger(store)

        def add(sweep: str, run: Run, learners: float, link: Link | None = None) -> None:
            ledger.enrol(sweep, [run], link)
            ledger.report(run.id, made_up(run, learners, 0 if link else troubles))
            if len(ledger.records) % RUNS_PER_FILE == 0:
                ledger.save()

        for sweep, run in protocol_runs(count):
            add(sweep, run, learners)
        for parent in [record for record in ledger.records.values() if record.result.beats_chance][:studies]:
            sweep, study, dice = parent.sweeps[0], f"synthetic-{parent.run_id[:12]}", random.Random(parent.run_id)
            tried = [parent]
            for number in range(1, _TRIALS + 1):
                rate, batch = parent.settings["lr"] * 10 ** dice.uniform(-1, 1), dice.choice([64, 128, 256])
                run = make_run(parent.settings | {"lr": float(f"{rate:.4g}"), "batch_size": batch})
                add(sweep, run, 1, Link(study, parent.run_id, trial=number))
                tried.append(ledger.records[run.id])
            winner = best(tried)
            for seed in range(10**6, 10**6 + REPEATS):
                run = make_run(winner.settings | {"seed": seed, "always_test": True})
                add(sweep, run, 1, Link(study, parent.run_id, repeats=winner.run_id))
        ledger.save()
    return ledger


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="a new folder or URI")
    parser.add_argument("--runs", type=int, default=48_080, help="above 48,080, further seeds are added")
    parser.add_argument("--learners", type=float, default=0.02, help="the share of architectures that learn")
    parser.add_argument("--troubles", type=float, default=0.01, help="the share of runs that fail")
    parser.add_argument("--studies", type=int, default=0, help="follow-ups, which add 25 runs each")
    given = parser.parse_args()
    try:
        ledger = fill(Store(given.store), max(given.runs, 0), given.learners, given.troubles, given.studies)
    except UserError as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {len(ledger.records):,} made-up runs to {ledger.store}")


if __name__ == "__main__":
    main()
