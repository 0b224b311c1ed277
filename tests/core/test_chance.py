import numpy as np
import pytest
from scipy import stats

from parity.core import chance
from parity.core.result import Test as Score

RUNS, EVALS, VALIDATION, TEST = 48_080, 10, 10_000, 100_000


@pytest.mark.parametrize("count", [2, 20, 33, 34, 640, 10_000, 100_000, 10_000_000])
@pytest.mark.parametrize("level", [chance.SCREEN_LEVEL, chance.TEST_LEVEL])
def test_the_threshold_is_that_of_the_exact_binomial_test(count, level):
    least = chance.least_correct(count, level)
    assert stats.binom.sf(least - 1, count, 0.5) <= level < stats.binom.sf(least - 2, count, 0.5)


def verdicts(generator, accuracy, runs, evals):
    """Simulated runs through the product's own screen and test. Evaluations are independent: the worst case."""
    best = generator.binomial(VALIDATION, accuracy, (runs, evals)).max(1)
    passing = [score for score in np.unique(best) if chance.passes_screen(score / VALIDATION, VALIDATION)]
    tests = generator.binomial(TEST, accuracy, np.isin(best, passing).sum())
    return len(tests), sum(chance.beats_chance(Score(0, correct, TEST)) for correct in tests.tolist())


def test_a_whole_protocol_in_which_nothing_learns_gives_a_false_verdict_in_at_most_1_percent_of_sweeps():
    generator = np.random.default_rng(0)
    screened, false = zip(*(verdicts(generator, 0.5, RUNS, EVALS) for _ in range(100)), strict=True)
    assert min(screened) > 4000 and sum(map(bool, false)) <= 1
    # The union bound says the same for the largest sweep, even if each of its runs had a full follow-up.
    assert 2_000_000 * 26 * stats.binom.sf(chance.least_correct(TEST, chance.TEST_LEVEL) - 1, TEST, 0.5) < 0.01


def test_a_true_52_percent_is_caught_at_least_90_percent_of_the_time_even_from_one_evaluation():
    assert verdicts(np.random.default_rng(0), 0.52, 20_000, evals=1)[1] > 0.94 * 20_000
