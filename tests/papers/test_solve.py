"""The sweep `solve`, and the studies behind docs/results.md."""

import importlib
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import parity
from parity import protocol
from parity.core.result import Point, Result
from parity.core.run import without
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.trainer import train_all
from tests.support import one_run

ROOT = Path(__file__).parents[2]
SMALL = {"kernels": 16, "pointwise_kernels": 4, "train_images": 256, "eval_images": 64}


@pytest.fixture(autouse=True)
def studies_on_the_path(monkeypatch, registries):
    monkeypatch.setattr(sys, "path", [str(ROOT / "studies"), *sys.path])
    yield
    # It declares an optimizer, which is forgotten after each test.
    for name in ("stages", "onset", "rule_or_table"):
        sys.modules.pop(name, None)


def study_runs(name):
    return load_script(ROOT / "studies" / f"{name}.py").runs()


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Gives a store, and makes `Sweep.run` train in this process, which saves starting Ray."""

    def run(sweep, store):
        ledger, runs = Ledger(Store(store)), sweep.runs()
        ledger.enrol(sweep.name, runs)
        for run_id, result in train_all(runs, Engine(torch.device("cpu")), ledger.store).items():
            ledger.report(run_id, result)
        return parity.Results(ledger, [ledger.records[run.id] for run in runs])

    monkeypatch.setattr(parity.Sweep, "run", run)
    return str(tmp_path)


def test_each_variant_has_five_seeds_with_and_without_pre_attention():
    runs = load_script(ROOT / "sweeps" / "solve.py").runs()
    assert [run.id for run in runs] == [run.id for run in protocol.SWEEPS["solve"].runs()]
    variants = Counter(frozenset(without(run.settings, ["seed", "pre_attention"]).items()) for run in runs)
    assert list(variants.values()) == [10] * 6
    assert protocol.solve.follow_up_trials == 0


def test_solve_keeps_to_the_papers_images_and_to_seeds_that_tuned_nothing():
    runs, tuning = protocol.solve.runs(), study_runs("search") + study_runs("shortlist")
    assert not {run.seed for run in runs} & {run.seed for run in tuning}
    for run in runs:
        assert (run.patch_size, run.withheld_patches, run.train_set, run.always_test) == (3, None, "unlimited", True)


def test_the_recipe_is_on_the_shortlist_and_tuning_treats_both_kinds_of_image_alike():
    def choices(run):
        return frozenset(without(run.settings, ["seed", "train_images", "eval_images", "evals", "always_test"]).items())

    assert choices(protocol.solve.runs()[0]) in map(choices, study_runs("shortlist"))
    for name in ("search", "shortlist"):
        twins = Counter(frozenset(without(run.settings, ["pre_attention"]).items()) for run in study_runs(name))
        assert set(twins.values()) == {2}


def test_the_recipe_learns_the_task_from_random_weights():
    # A third of the budget, for time.
    [run] = protocol.solve.runs({"train_images": [12_800], "eval_images": [100], "evals": [1]})[:1]
    [result] = train_all([run], Engine(torch.device("cpu"), algorithm="unfolded")).values()
    assert result.test_accuracy > 0.9


def test_the_slice_is_of_experiment_2():
    def shape(run):
        return tuple(run.settings.get(setting.name) for setting in run.model_spec.own if "init" not in setting.name)

    own = {shape(run) for run in protocol.exp2.runs(where={"optimizer": ["adam"], "lr": [1e-3]})}
    assert {shape(run) for run in study_runs("exp2_sparse")} < own


def test_fixed_sets_change_only_the_recipes_images():
    recipe = without(protocol.solve.runs()[0].settings, ["train_set", "eval_images", "seed"])
    assert all(recipe.items() <= run.settings.items() for run in study_runs("fixed_set"))


def test_stages_are_the_network_that_a_longer_run_passes_through(store):
    stages = importlib.import_module("stages")
    [run] = parity.Sweep("whole", protocol.recipe.set(**SMALL, evals=2)).runs()
    [whole], results = (
        train_all([run], Engine(torch.device("cpu"))).values(),
        stages.train_stages("s", store, [0, 128, 256], **SMALL),
    )
    start = results.model(stages.stage(results, 0), retrain=True)
    torch.testing.assert_close(start.state_dict(), initial_module(run).state_dict(), rtol=0, atol=0)
    for point in whole.curve:
        run_id = stages.stage(results, point.images)
        network, (images, labels) = results.model(run_id, retrain=True), results.examples(run_id)
        assert F.cross_entropy(network(images), labels).item() == pytest.approx(point.val_loss, rel=1e-5)
        assert stages.accuracy(network, images, labels) == point.val_accuracy


def test_a_network_that_has_the_rule_scores_100_percent_on_withheld_patches(store, monkeypatch):
    monkeypatch.setattr(parity.Results, "model", lambda *_, **__: initial_module(one_run(model="handcrafted")))
    found = importlib.import_module("rule_or_table").rows(
        store, 64, **SMALL, withheld_patches=0.5, encoding="handcrafted"
    )
    assert list(found) == [(0.5, 0, [1.0] * 4)]


def test_the_diagnostics_tell_a_sparse_start_from_a_dense_one(store):
    sparse, dense = importlib.import_module("onset").rows(store, [0], **SMALL)
    assert 0 < 100 * float(sparse["first ReLU rank"][:-1]) < float(dense["first ReLU rank"][:-1])


def test_figures_draw_every_run_and_refuse_an_unfinished_store(tmp_path):
    figures, ledger = importlib.import_module("figures"), Ledger(Store(str(tmp_path)))
    runs = protocol.solve.runs() + study_runs("paper_findings")
    ledger.enrol("test", runs)

    def curves():
        return figures.finished_curves(parity.Results(ledger, list(ledger.records.values())))

    with pytest.raises(SystemExit, match="finish `solve`"):
        figures.solve_figure(curves())
    for number, run in enumerate(runs):
        ledger.report(run.id, Result("finished", [Point(100, 0.7, 0.7, number / 100, 0.0)]))
    drawn = [line.get_ydata()[0] for axes in figures.solve_figure(curves()).axes for line in axes.lines]
    assert sorted(drawn) == [number / 100 for number in range(60)]
    assert [len(axes.lines) for axes in figures.memorising_figure(curves()).axes] == [4, 2]
