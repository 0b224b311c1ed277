"""Does a run beat chance? A screen on validation images, then one exact test on images of its own.

The level of the test is fixed, so a verdict depends on its run alone and never changes when a sweep
grows. By the union bound, 100 million runs that learn nothing give a false verdict with a chance of 1%.
"""

import math
from functools import cache

from parity.core.result import Test

SCREEN_LEVEL = 0.01
TEST_LEVEL = 1e-10
TEST_IMAGES_PER_EVAL_IMAGE = 10


@cache
def least_correct(count: int, level: float) -> int:
    """The lowest score that coin tosses reach on `count` images with a probability of at most `level`."""
    # Scores more than 20 standard deviations above the mean have a probability below 1e-87.
    top = min(count, count // 2 + 10 * math.isqrt(count) + 10)
    tail = 0.0
    for correct in range(top, -1, -1):
        ways = math.lgamma(count + 1) - math.lgamma(correct + 1) - math.lgamma(count - correct + 1)
        tail += math.exp(ways - count * math.log(2))
        if tail > level:
            return correct + 1
    return 0


def passes_screen(accuracy: float, count: int) -> bool:
    return round(accuracy * count) >= least_correct(count, SCREEN_LEVEL)


def beats_chance(test: Test | None) -> bool:
    return test is not None and test.correct >= least_correct(test.count, TEST_LEVEL)
