"""The thresholds that the report and the diagnosis page share. They are ours: neither paper gives any."""

from parity.store.ledger import Record

SOLVED = 0.99
# A network that is truly at 97% reaches 99% on this many images about once in 10^9 tries.
FEWEST_TEST_IMAGES = 2_000
# Noise gives about 1, but scatters like a χ² with as little as one degree of freedom, which passes 10 once in 640.
CLEAR_SIGNAL = 10


def beats_chance(record: Record) -> bool:
    return record.result.done and bool(record.result.beats_chance)


def solves(record: Record) -> bool:
    """Says whether a run's test is accurate enough, on enough examples, to count as a solution."""
    test = record.result.test
    if test is None or test.correct is None or not beats_chance(record):
        return False
    return test.count >= FEWEST_TEST_IMAGES and test.correct / test.count >= SOLVED
