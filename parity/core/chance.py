"""Does a run beat chance? A screen on validation examples, then one exact test on the test split.

Chance is the accuracy of the best constant guess. The level of the test is fixed, so a verdict depends on its run alone
and never changes when a sweep grows. By the union bound, 100 million runs that learn nothing give a false verdict with
a chance of 1%.
"""

import math
from functools import cache

from parity.core.result import Test

SCREEN_LEVEL = 0.01
TEST_LEVEL = 1e-10
# A fixed test set must not choose between runs, so validation says at this level which of them get a follow-up.
VALIDATION_LEVEL = 1e-6
TEST_IMAGES_PER_EVAL_IMAGE = 10
# A test is small if it can't prove a lead of this much over chance.
_PLAIN_LEAD = 0.05


@cache
def least_correct(count: int, level: float, chance: float = 0.5) -> int:
    """Returns the lowest score that guessing reaches on `count` examples with a probability of at most `level`."""
    if chance >= 1:
        return count + 1
    # By Hoeffding's inequality, scores above this have a probability below 1e-86.
    top = min(count, int(count * chance) + 10 * math.isqrt(count) + 10)
    tail = 0.0
    for correct in range(top, -1, -1):
        ways = math.lgamma(count + 1) - math.lgamma(correct + 1) - math.lgamma(count - correct + 1)
        tail += math.exp(ways + correct * math.log(chance) + (count - correct) * math.log1p(-chance))
        if tail > level:
            return correct + 1
    return 0


def passes_screen(accuracy: float, count: int, chance: float = 0.5, level: float = SCREEN_LEVEL) -> bool:
    return round(accuracy * count) >= least_correct(count, level, chance)


def beats_chance(test: Test | None) -> bool:
    if test is None or test.correct is None:
        return False
    return test.correct >= least_correct(test.count, TEST_LEVEL, test.chance)


def accuracy_needed(test: Test | None) -> float | None:
    """Returns what a verdict would have taken, if a run looks better than chance and its test was too small to tell."""
    if test is None or test.correct is None or beats_chance(test):
        return None
    needed = least_correct(test.count, TEST_LEVEL, test.chance) / test.count
    looks_better = test.correct >= least_correct(test.count, SCREEN_LEVEL, test.chance)
    return needed if looks_better and needed > test.chance + _PLAIN_LEAD else None


def too_small(test: Test | None) -> str:
    """Returns a sentence that says so, or nothing."""
    if test is None or (needed := accuracy_needed(test)) is None:
        return ""
    takes = f"takes {math.ceil(100 * needed)}%" if needed <= 1 else "is out of reach"
    return f"On only {test.count:,} test examples a verdict {takes}, so a larger test split may show that it does."
