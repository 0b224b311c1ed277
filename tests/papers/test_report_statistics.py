"""The interval, the chance band, symptoms and importance."""

import math

import numpy as np
import pytest
from scipy import stats

from parity.analysis.causes import Cause, cause_of
from parity.integrations.optuna.search import importance
from parity.papers.report import series
from parity.papers.report.interval import clustered_interval
from tests.report_support import changed, record, users


def test_independent_pairs_get_students_interval():
    values = np.random.default_rng(0).normal(0.01, 0.05, 12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert clustered_interval(list(values), [range(12), [0] * 12], 1) == pytest.approx(tuple(expected))


def test_uneven_crossed_clusters_agree_with_the_plain_jackknife():
    dice = np.random.default_rng(1)
    values, factors = dice.normal(0, 0.05, 60), [dice.integers(9, size=60), dice.integers(4, size=60)]
    squares = 0
    for names in factors:
        means = np.array([values[names != name].mean() for name in set(names)])
        freedom = len(means) - 1
        squares += stats.t.ppf(0.975, freedom) ** 2 * freedom * np.mean((means - values.mean()) ** 2)
    expected = (values.mean() - math.sqrt(squares), values.mean() + math.sqrt(squares))
    assert clustered_interval(list(values), factors, 1) == pytest.approx(expected)


def test_no_difference_at_all_gets_the_exact_binomial_limit():
    limit = stats.binomtest(0, 40).proportion_ci().high / 2
    assert clustered_interval([0.0] * 80, [list(range(40)) * 2], 0.5) == pytest.approx((-limit, limit))


@pytest.mark.parametrize(
    ("architectures", "seeds", "learning"), [(12, 4, 1), (1, 5, 1), (30, 1, 1), (100, 1, 0.04), (20, 3, 0.2)]
)
def test_the_interval_keeps_its_level_when_pairs_share_architectures_and_seeds(architectures, seeds, learning):
    """The true mean is zero. A factor with one level has no effect, since the interval holds for that level alone."""
    dice, shape, tries = np.random.default_rng(2), (architectures, seeds, 6), 400
    factors = np.indices(shape).reshape(3, -1)[:2].tolist()
    misses = naive_misses = 0
    for _ in range(tries):
        values = dice.normal(0, 0.02, shape)
        values += dice.choice([-0.1, 0.1], (architectures, 1, 1)) * (architectures > 1)
        values += dice.normal(0, 0.1, (1, seeds, 1)) * (seeds > 1)
        values = (values * (dice.random((architectures, 1, 1)) < learning)).ravel()
        low, high = clustered_interval(values.tolist(), factors, 0.5)
        misses += not low <= 0 <= high
        naive_misses += abs(values.mean()) > 1.96 * values.std() / math.sqrt(len(values))
    assert misses <= stats.binom.ppf(0.99, tries, 0.05)
    assert naive_misses > 0.25 * tries


@pytest.mark.parametrize(("images", "runs"), [(10_000, 23_580), (2000, 54), (128, 1)])
def test_the_chance_band_is_the_narrowest_that_holds_every_run(images, runs):
    top = round(series.band_top(images, runs) * images)
    assert runs * stats.binom.sf(top, images, 0.5) <= series.BAND_LEVEL < runs * stats.binom.sf(top - 1, images, 0.5)


def test_a_heat_maps_cell_holds_final_scores_only():
    records = [record(0.505), record(0.9, lr=0.002), record(0.505, lr=0.01), record(1, "diverged", lr=0.1)]
    assert series.heat_cells(records) == {
        ("adam", -3): series.Cell(2, 1, 0.9, True),
        ("adam", -2): series.Cell(1, 0, 0.505, False),
        ("adam", -1): series.Cell(1, 1, None, False),
    }


def test_sizes_are_those_of_built_in_networks():
    linear, wider = record(conv_layers=0, fc_layers=0), record(conv_layers=0, fc_layers=0, pre_attention=True)
    unknown = [record(model="svm"), users(record(), model="mine", model_code="abc"), record(state="diverged")]
    assert series.sizes([linear, wider, *unknown]) == [(2 * 197, linear), (2 * 589, wider)]


@pytest.mark.parametrize(
    ("settings", "loss", "summary", "cause"),
    [
        ({"state": "diverged"}, 0.69, {}, Cause.DIVERGED),
        ({"model": "svm"}, 0.3, {"converged": 0, "train_accuracy": 1}, Cause.STOPPED),
        ({"model": "svm"}, 0.3, {"converged": 1, "train_accuracy": 1}, Cause.MEMORISED),
        ({"model": "svm"}, 1.5, {"converged": 1, "train_accuracy": 0.52}, Cause.UNKNOWN),
        ({"train_set": 1000}, 0.1, {"dead_units": 0.9}, Cause.MEMORISED),
        ({}, 7, {"gradient_signal": 50}, Cause.EXPLODED),
        ({}, 0.69, {"gradient_signal": 0, "dead_units": 1}, Cause.NO_GRADIENT),
        ({}, 0.69, {"dead_units": 0.9}, Cause.DEAD),
        ({}, 0.69, {"gradient_signal": 3, "dead_units": 0.1}, Cause.NOISE),
        ({}, 0.69, {"gradient_signal": 30}, Cause.SIGNAL),
        ({}, 0.69, {"gradient_signal": 30, "probe_size": 8}, Cause.UNKNOWN),
        ({}, 0.69, {}, Cause.UNKNOWN),
    ],
)
def test_symptoms(settings, loss, summary, cause):
    found = record(**settings)
    last = found.result.curve[-1]._replace(train_loss=loss, val_loss=max(loss, 0.69))
    assert cause_of(changed(found, summary=summary, curve=[last])) is cause


def test_an_early_spike_in_the_training_loss_is_no_symptom_of_the_end():
    found = changed(record(evals=1), summary={"gradient_signal": 0})
    assert cause_of(changed(found, curve=[found.result.curve[-1]._replace(train_loss=7)])) is Cause.NO_GRADIENT


@pytest.mark.filterwarnings("error")
def test_importance_finds_the_setting_that_matters_for_a_model_outside_the_catalog():
    dice = np.random.default_rng(3)
    choices = [{"lr": 10 ** dice.uniform(-4, -2), "kernels": [4, 8, 16][n % 3]} for n in range(30)]

    def trials(accuracy):
        return [users(record(accuracy(**choice), **choice), model="mine") for choice in choices]

    by_rate = importance(trials(lambda lr, kernels: 1 + math.log10(lr) / 10))
    by_width = importance(trials(lambda lr, kernels: 0.6 + kernels / 50 + dice.random() / 100))
    assert (list(by_rate), list(by_width)) == (["lr", "kernels"], ["kernels", "lr"])
    assert sum(by_rate.values()) == pytest.approx(1)
    assert importance(trials(lambda lr, kernels: 1)) == {}
    assert importance(trials(lambda lr, kernels: 0.5 + lr)[:3]) == {}
