"""The follow-up's decisions, with real Optuna and made-up training results."""

import math
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
import torch
from torch import nn

import parity
from parity.analysis.summary import findings
from parity.core.registry import MODELS, OPTIMIZERS, make_run
from parity.core.result import Point, Result
from parity.core.result import Test as Score
from parity.integrations.optuna.search import Search, importance
from parity.store.ledger import Ledger
from parity.store.store import Store, sqlite_uri
from parity.sweep.follow_up import FollowUps
from parity.sweep.versions import is_current
from tests.support import runs


def pretend(run):
    """Learns best at lr=0.003, and tests lower than it validates."""
    accuracy = round(max(0.5, 0.95 - 0.2 * abs(math.log10(run.lr / 3e-3))), 4)
    test = Score(1000, round(100_000 * (accuracy - 0.05)) + run.seed % 1000, 100_000)
    return Result("finished", [Point(1000, 0.1, 0.1, accuracy, 0.0)], test=test, beats_chance=accuracy > 0.6)


def drive(folder, sweep, trials=20, limit=math.inf, order=0, train=pretend):
    """Does the driver's part, taking runs in a random order. Returns the runs that it trained."""
    ledger, chance, trained = Ledger(Store(folder)), random.Random(order), []
    ledger.enrol("test", sweep)
    follow_ups = FollowUps(ledger, "test", sweep, trials)
    todo = [run for run in sweep if not ledger.is_done(run)] + follow_ups.start()
    while todo and len(trained) < limit:
        trained.append(run := todo.pop(chance.randrange(len(todo))))
        ledger.report(run.id, train(run))
        todo += follow_ups.after(run)
    ledger.save()
    return trained


def links(folder):
    return {run_id: record.link for run_id, record in Ledger(Store(folder)).records.items() if record.link}


def test_each_architecture_and_task_gets_one_study_near_its_parents(tmp_path):
    sweep = runs(kernels=[8, 64], lr=[1e-2, 1e-3, 1e-6], optimizer=["adam", "sgd"]) + runs(lr=1e-6, patch_size=2)
    trained = drive(tmp_path, sweep)
    assert len(trained) == len(sweep) + 2 * 25 and len({link.study for link in links(tmp_path).values()}) == 2
    parents, found = {run.id: run for run in sweep}, links(tmp_path)
    trials = [run for run in trained if run.id in found and found[run.id].trial]
    for trial in trials:
        parent = parents[found[trial.id].parent_id]
        assert 1e-4 <= trial.lr <= 0.1 and trial.kernels / parent.kernels in (0.5, 1, 2)
        assert (trial.seed, trial.train_images, trial.patch_size) == (0, 1_024_000, 3)
    for name in ("optimizer", "batch_size", "kernel_size", "fc_units", "conv_layers"):
        assert len({trial.settings[name] for trial in trials}) > 1
    assert drive(tmp_path, sweep) == []


def test_a_study_is_the_same_whatever_the_order_and_the_interruptions(tmp_path):
    sweep = runs(lr=[1e-2, 1e-3])
    drive(tmp_path / "whole", sweep)
    trained = [run.id for order in range(10) for run in drive(tmp_path / "cut", sweep, limit=3, order=order)]
    assert links(tmp_path / "cut") == links(tmp_path / "whole") and len(trained) == len(set(trained)) == 27


def test_the_winner_is_reported_from_test_images_on_new_seeds(tmp_path):
    drive(tmp_path, runs(lr=1e-2), trials=6)
    ledger = Ledger(Store(tmp_path))
    [finding] = findings(list(ledger.records.values()), ledger)
    searched = [r for r in ledger.records.values() if not (r.link and r.link.repeats)]
    best = max(record.result.final.val_accuracy for record in searched)
    repeats = [r.result.test_accuracy for r in ledger.records.values() if r not in searched]
    assert ledger.records[finding.winner_id].result.final.val_accuracy == best
    assert (finding.trials, finding.seeds) == (6, 5) and finding.test_accuracy == pytest.approx(sum(repeats) / 5)
    assert finding.interval[0] < finding.test_accuracy < finding.interval[1] < best


def test_a_tie_goes_to_the_run_that_needed_fewer_images(tmp_path):
    def perfect(run):
        curve = [Point(1000 * n, 0.1, 0.1, 1.0 if n > 1 or run.lr == 0.05 else 0.7, 0.0) for n in (1, 2)]
        return Result("finished", curve, test=Score(2000, 1000, 1000), beats_chance=True)

    sweep = runs(lr=[0.01, 0.05, 0.1])
    drive(tmp_path, sweep, trials=2, train=perfect)
    assert {link.repeats for link in links(tmp_path).values()} == {None, sweep[1].id}


def test_a_larger_budget_goes_on_a_failed_trial_is_retried_and_a_lost_database_is_rebuilt(tmp_path):
    def flaky(run):
        return Result("failed", error="no") if links_of_first and run.id == links_of_first[0] else pretend(run)

    sweep = runs(lr=1e-2)
    assert len(drive(tmp_path, sweep, trials=0)) == 1
    drive(tmp_path, sweep, trials=3, limit=0)
    links_of_first = list(links(tmp_path))
    drive(tmp_path, sweep, trials=3, train=flaky)
    assert links_of_first[0] in [run.id for run in drive(tmp_path, sweep, trials=8)]
    assert sorted(link.trial for link in links(tmp_path).values() if link.trial) == list(range(1, 9))

    (moved := tmp_path.rename(tmp_path.with_name("moved"))).joinpath("optuna.db").unlink()
    assert drive(moved, sweep, trials=8) == []
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{moved}/optuna.db")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 9


def test_sizes_that_a_users_model_refuses_are_not_tried(tmp_path, registries):
    @parity.model(width=12, heads=4)
    def attention(run):
        encoder = nn.TransformerEncoderLayer(run.width, run.heads, 8)
        return nn.Sequential(nn.Flatten(), nn.Linear(196, run.width), encoder, nn.Linear(run.width, 2))

    trained = drive(tmp_path, runs(model=attention, lr=1e-2), trials=8)
    assert len(trained) == 14 and all(run.width % run.heads == 0 for run in trained)
    assert len({(run.width, run.heads) for run in trained}) > 2


def test_a_search_goes_down_to_one_layer_and_drops_what_only_deeper_networks_have(tmp_path):
    trained = drive(tmp_path, runs(conv_layers=2, pointwise_kernels=8, lr=1e-2))
    assert {run.conv_layers for run in trained} == {1, 2, 3}
    assert all((run.pointwise_kernels is None) == (run.conv_layers == 1) for run in trained)
    assert all(runs(**run.settings)[0].id == run.id for run in trained)
    shares = importance([r for r in Ledger(Store(tmp_path)).records.values() if r.link and r.link.trial])
    assert "conv_layers" in shares and "pointwise_kernels" not in shares


def test_a_study_goes_on_in_a_wider_space_than_it_began_in(tmp_path, monkeypatch):
    sweep, cnn = runs(conv_layers=2, pointwise_kernels=8, lr=1e-2), MODELS["cnn"]
    narrow = replace(cnn, own=(replace(cnn.own[0], nearby=lambda count: [2, 3]), *cnn.own[1:]))
    monkeypatch.setitem(MODELS.built_in, "cnn", narrow)
    drive(tmp_path, sweep, trials=10, limit=7)
    monkeypatch.undo()
    before = links(tmp_path)
    drive(tmp_path, sweep, trials=15)
    study = optuna.load_study(study_name=None, storage=sqlite_uri(tmp_path / "optuna.db"))
    assert before.items() < links(tmp_path).items() and len(study.trials) == 16
    assert study.trials[0].distributions["conv_layers"].choices == (1, 2, 3)


def test_optunas_file_is_written_in_a_folder_that_a_uri_would_misread(tmp_path):
    drive(folder := tmp_path / "why? My%20Drive {1}", runs(lr=1e-2), trials=1)
    assert len(optuna.load_study(study_name=None, storage=sqlite_uri(folder / "optuna.db")).trials) == 2
    assert list(tmp_path.iterdir()) == [folder]


def held_by_optuna(folder):
    return len(optuna.load_study(study_name=None, storage=sqlite_uri(folder / "optuna.db")).trials)


@pytest.mark.parametrize("harm", ["older version", "junk", "earlier copy"])
def test_optunas_file_catches_up_by_itself(tmp_path, harm):
    drive(tmp_path, sweep := runs(lr=1e-2), trials=1)
    earlier = (path := tmp_path / "optuna.db").read_bytes()
    drive(tmp_path, sweep, trials=2)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'v3.0.0.a'")
        connection.execute("DELETE FROM study_user_attributes")
    path.write_bytes({"older version": path.read_bytes(), "junk": b"junk" * 500, "earlier copy": earlier}[harm])
    assert drive(tmp_path, sweep, trials=2) == [] and held_by_optuna(tmp_path) == 3
    assert (tmp_path / "damaged" / "optuna.db").exists() == (harm != "earlier copy")


def test_a_larger_budget_reaches_optunas_file_though_the_winner_stays(tmp_path, monkeypatch):
    sweep = runs(lr=3e-3)
    drive(tmp_path, sweep, trials=5)
    assert len(drive(tmp_path, sweep, trials=10)) == 5 and held_by_optuna(tmp_path) == 11
    # A finished sweep has no need of Optuna.
    monkeypatch.delattr(Search, "__init__")
    assert drive(tmp_path, sweep, trials=10) == []


def test_whichever_record_of_a_study_is_damaged_that_run_alone_is_trained_again(tmp_path):
    def found(folder):
        ledger = Ledger(Store(folder))
        return findings(list(ledger.records.values()), ledger)

    trained = drive(whole := tmp_path / "whole", sweep := runs(lr=1e-2), trials=7)
    [finding] = found(whole)
    assert finding.winner_id != sweep[0].id
    for run_id in {finding.winner_id, *(trained[place].id for place in (0, 2, 7, -1))}:
        store = Store(shutil.copytree(whole, tmp_path / run_id))
        for name in store.names("ledger"):
            store.write(name, store.read(name).replace(f'{{"run_id":"{run_id}'.encode(), b"junk"))
        assert found(store.path)[0].winner_id == (None if run_id == finding.winner_id else finding.winner_id)
        assert [run.id for run in drive(store.path, sweep, trials=7)] == [run_id]
        assert links(store.path) == links(whole) and found(store.path) == [finding]


def test_an_edited_optimizer_gets_a_study_of_its_own(tmp_path, registries):
    @parity.optimizer
    def mine(parameters, lr):
        return torch.optim.SGD(parameters, lr)

    first = drive(tmp_path, runs(optimizer="mine", lr=1e-2), trials=5)
    assert {run.optimizer for run in first} > {"mine"}
    before, old = links(tmp_path), OPTIMIZERS["mine"]

    @parity.optimizer
    def mine(parameters, lr):  # noqa: F811
        return torch.optim.SGD(parameters, lr, momentum=0.5)

    assert OPTIMIZERS["mine"] is not old
    second = {run.id for run in drive(tmp_path, runs(optimizer="mine", lr=1e-2), trials=5)}
    ledger = Ledger(Store(tmp_path))
    [finding] = findings([r for r in ledger.records.values() if is_current(r, ledger.records)], ledger)
    assert len(second) == 11 and finding.winner_id in second and finding.trials == 5
    assert finding.study not in {link.study for link in before.values()}
    assert len(findings(list(ledger.records.values()), ledger)) == 2


def test_the_released_stores_study_goes_on_under_its_name(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stores" / "format-1", tmp_path / "store")
    before = links(folder)
    parent = make_run(Ledger(Store(folder)).records[next(iter(before.values())).parent_id].settings)
    assert drive(folder, [parent], trials=2) == [] and drive(folder, [parent], trials=3)
    assert {link.study for link in links(folder).values()} == {link.study for link in before.values()}
    assert held_by_optuna(folder) == 4
