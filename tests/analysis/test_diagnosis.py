"""`parity diagnose`, on stores of real runs."""

import html
import linecache
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import parity
from parity.analysis import pages, retraining
from parity.analysis.causes import Cause, Evidence, cause_of
from parity.analysis.diagnosis import figures
from parity.analysis.diagnosis.examination import examination_of, rank_trend
from parity.analysis.diagnosis.explanation import explain
from parity.cli.commands import app
from parity.core.files import weights_name
from parity.core.registry import MODELS, TASKS
from parity.core.result import Point, Result
from parity.core.result import Test as Score
from parity.errors import UserError
from parity.store.ledger import Ledger, Record
from parity.store.store import Store
from parity.sweep.script import load_script
from parity.tasks.parity_images import pictures
from parity.tasks.surfaces.data import training_grid
from parity.training.checkpoints import Checkpoints
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.pack import Pack
from parity.training.stepper import Weights
from parity.training.trainer import train_all
from tests.support import TINY, one_run

ENGINE = Engine(torch.device("cpu"))
EXACT = replace(ENGINE, dtype=torch.float64)
SURFACE = {"model": "mlp", "train_images": 400, "evals": 2}
CONTROL = {"patch_size": 1, "lr": 0.01, "train_images": 12_800, "eval_images": 400, "evals": 4}
SCRIPT = """
import torch
from torch import nn
import parity

@parity.model
def mine(run):
    layers = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(196, 5), nn.Tanh())
    layers.add_module("<i>$x_$", nn.Linear(5, 2))
    return layers

@parity.optimizer
def adamw(parameters, lr):
    return torch.optim.AdamW(parameters, lr, weight_decay=0.1)

sweep = parity.Sweep("own", parity.grid(model=mine, optimizer=adamw, train_images=256, eval_images=32, evals=2))
"""


class Bench:
    def __init__(self, folder):
        self.store, self.out = Store(folder / "store"), folder / "page.html"
        self.store.create()

    def record(self, run, result=None):
        result = result or train_all([run], ENGINE, self.store)[run.id]
        ledger = Ledger(self.store)
        ledger.enrol("test", [run])
        ledger.report(run.id, result)
        ledger.save()
        return result

    def page(self, run, *options):
        """Also checks that the store is left as it was."""
        before = self.files()
        arguments = ["diagnose", run.id[:8], "--store", self.store, "--out", self.out, *options]
        app(list(map(str, arguments)), standalone_mode=False)
        assert self.files() == before
        return html.unescape(self.out.read_text())

    def files(self):
        return {path: path.read_bytes() for path in self.store.path.rglob("*") if path.is_file()}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def no_pictures(monkeypatch):
    """Figures are still built. Laying them out as pixels takes most of a page's time, and other tests do that."""
    monkeypatch.setattr(figures, "inline", lambda picture: pages.data_uri(b"", "image/png"))


def examine(run, state, engine, count=None):
    return examination_of(run, retraining.Recovered(Weights(state), run.train_images, "final"), engine, count)


def record_of(run, result):
    return Record(run_id=run.id, name=run.name, settings=run.settings, sweeps=[], result=result)


def finding(found, result):
    return explain(found, record_of(found.run, result))


def row(page, name):
    cells = re.search(rf"<code>{re.escape(name)} \(Linear\)</code></td>(.*?)</tr>", page).group(1)
    return [float(cell) for cell in re.findall(r">([^<]+)</td>", cells)]


def test_a_surface_gets_every_table_and_figure_of_the_paper(bench, capsys):
    run = one_run(**SURFACE, surface="drop_wave")
    bench.record(run)
    page = bench.page(run)
    assert capsys.readouterr().out.startswith("These are")
    assert "the final weights, after 400 examples, as the store kept them" in page
    for part in ("Figure 8", "tables 1 and 2", "tables 3 and 4", "9 and 11", "10 and 12", "Figure 13", "14 to 19"):
        assert part in page
    assert page.count('src="data:image/png;base64,iVBOR') == page.count("src=") == 7
    assert "don't fit the surface" in page.rpartition("<h2")[2] and "Remedy" in page.rpartition("<h2")[2]

    network = initial_module(run).double()
    network.load_state_dict(torch.load(bench.store.path / weights_name(run.id)))
    points, heights = training_grid("drop_wave")
    losses = (network(points)[:, 0] - heights) ** 2
    worst, mean = (
        torch.autograd.grad(loss, network.fc2.weight, retain_graph=True)[0].flatten()
        for loss in (losses.max(), losses.mean())
    )
    cosine, ratio = row(page, "fc2.weight")[:2]
    assert cosine == pytest.approx(torch.cosine_similarity(worst, mean, 0).item(), abs=0.006)
    assert ratio == pytest.approx((worst.norm() / mean.norm()).item(), rel=1e-3)


def test_a_run_at_chance_is_trained_again_and_shows_its_images(bench, capsys):
    run = one_run(**TINY, pre_attention=True, encoding="handcrafted")
    bench.record(run)
    page = bench.page(run, "--images", 50)
    assert re.match(r"Training conv1x8k3 .* again, for its weights: about \d+ s", capsys.readouterr().out)
    assert "The new curve matches the recorded one" in page and "didn't beat chance" in page
    assert "The 20 worst learnt images" in page and "The examples are 50 images" in page
    assert "With pre-attention, it doesn't bear on Hypothesis 1" in page


def test_images_are_shown_black_grey_and_white_in_any_encoding(monkeypatch):
    monkeypatch.setattr(pictures, "sheet", lambda pixels, captions: pixels)
    for encoding in ("raw", "centered", "handcrafted"):
        run = one_run(encoding=encoding)
        found = examine(run, initial_module(run).state_dict(), ENGINE, 4)
        inputs, targets, groups = found.sample.inputs, found.sample.targets, {"worst": torch.arange(4)}
        [(shown, _, _)] = pictures.draw(run, inputs, targets, found.outputs, found.diagnosis.loss, groups, None)
        assert (shown != 0.5).sum() == 4 * 27
        assert np.array_equal(shown == 0, inputs == {"raw": 0, "centered": -1, "handcrafted": 1}[encoding])


def test_a_curve_that_differs_is_said_to(bench, no_pictures):
    run = one_run(**TINY)
    result = bench.record(run)
    result.curve[-1] = result.curve[-1]._replace(val_loss=2 * result.curve[-1].val_loss)
    bench.record(run, result)
    assert "doesn't match the recorded one: its losses differ by up to 50.0%" in bench.page(run, "--images", 20)


def test_a_run_that_learnt_is_described_at_its_best_validation(bench, no_pictures):
    run = one_run(**CONTROL)
    result = bench.record(run)
    page = bench.page(run, "--images", 64)
    assert f"did best on validation, after {result.test.images:,} examples, as the store kept them" in page
    assert "The run beat chance" in page


def test_damaged_weights_are_trained_again(bench, no_pictures):
    run = one_run(**SURFACE)
    bench.record(run)
    bench.store.write(weights_name(run.id), b"not weights")
    assert "matches the recorded one exactly" in bench.page(run)


def test_a_diverged_run_is_described_before_it_overflowed(bench):
    run = one_run(**SURFACE, lr=3)
    result = bench.record(run)
    page = bench.page(run)
    assert f"the last weights whose loss was finite, after {result.diverged_at - 1} examples" in page
    assert "diverges at the same step" in page and "--set lr=0.3" in page
    assert np.isfinite(row(page, "fc3.weight")).all()


def test_training_again_falls_back_on_earlier_weights_if_it_diverges_sooner():
    run = one_run(**SURFACE, lr=3)
    real = train_all([run], ENGINE)[run.id]
    expected, found = (retraining.retrained(run, result, ENGINE) for result in (real, Result("finished")))
    assert (found.moment, found.images) == ("last finite", real.diverged_at - 1)
    torch.testing.assert_close(found.weights.state_dict, expected.weights.state_dict, atol=0, rtol=0)
    assert retraining.departure(Result("finished"), found.again) == float("inf")
    first = retraining.retrained(run, Result("diverged", diverged_at=0), ENGINE)
    torch.testing.assert_close(first.weights.state_dict, dict(initial_module(run).state_dict()))


def test_an_unfinished_run_is_described_at_its_checkpoint(bench, no_pictures):
    run = one_run(**TINY)
    bench.record(run, Result("pending"))
    with pytest.raises(UserError, match="is pending and has no checkpoint"):
        bench.page(run)
    pack = Pack([run], ENGINE)
    pack.advance(3)
    Checkpoints(bench.store).save(run, 3, pack.snapshot(0), None)
    page = bench.page(run, "--images", 20)
    assert "latest checkpoint, after 96 examples" in page and "The run isn't finished" in page


@pytest.mark.parametrize(
    ("settings", "state", "options", "message"),
    [
        ({}, "failed", [], "failed, and left nothing to diagnose"),
        ({"model": "svm"}, "finished", [], "is no network"),
        ({}, "finished", ["--out", "page.png"], "end its name in .html"),
        ({}, "finished", ["--out", f"{__file__}/page.html"], "can't write"),
        ({"model": "mlp"}, "finished", ["--images", 20], "examined on all its training points"),
    ],
)
def test_refusals(bench, settings, state, options, message):
    run = one_run(**settings)
    bench.record(run, Result(state))
    with pytest.raises(UserError, match=message):
        bench.page(run, *options)
    assert not bench.out.exists()


def test_a_users_model_needs_its_script_unedited(bench, tmp_path, registries, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    script = tmp_path / "own.py"
    script.write_text(SCRIPT)
    [run] = load_script(script).runs()
    bench.record(run)
    del MODELS.users["mine"]
    with pytest.raises(UserError, match=r"needs the model mine: .* --sweep SCRIPT"):
        bench.page(run)
    assert "matches the recorded one exactly" in bench.page(run, "--sweep", script, "--images", 20)
    assert "<i>" not in bench.out.read_text() and "&lt;i&gt;$x_$.weight" in bench.out.read_text()
    for old, new, part in (("Tanh", "ReLU", "model mine"), ("decay=0.1", "decay=0.2", "optimizer adamw")):
        script.write_text(SCRIPT.replace(old, new))
        # A real command is a new process, which has read no source yet.
        linecache.clearcache()
        with pytest.raises(UserError, match=f"the {part} has been edited"):
            bench.page(run, "--sweep", script)


def test_a_dead_layer_is_named_with_the_papers_remedy(bench, no_pictures):
    run = one_run(**SURFACE)
    bench.record(run)
    state = initial_module(run).state_dict() | {"fc2.bias": torch.full((20,), -100.0)}
    Checkpoints(bench.store).keep_weights(run, Weights(state))
    page = bench.page(run)
    assert "The gradient vanishes" in page and "layer relu2 (ReLU) is zero for 100%" in page
    assert "try --set residual=true or --set batch_norm=true --set batch_size=79" in page


def test_findings_tell_the_causes_apart():
    run = one_run(**SURFACE | {"train_images": 12_000})
    done = Result("finished")
    start = initial_module(run).state_dict()
    assert finding(examine(run, start, EXACT), done).cause == Cause.SIGNAL
    assert (
        finding(examine(run, retraining.retrained(run, done, ENGINE).weights.state_dict, EXACT), done).cause
        == Cause.LEARNT
    )

    run = one_run(train_images=6400, eval_images=1000, evals=1, fc_units=64, lr=1e-4)
    trained = retraining.retrained(run, done, ENGINE)
    found = examine(run, trained.weights.state_dict, ENGINE, 256)
    stalled = finding(found, trained.again)
    assert stalled.cause == Cause.NOISE and "--set kernels=16 or --set fc_units=128" in stalled.remedy
    assert found.is_noise and "can't be told from sampling noise" in stalled.evidence
    falling = Result("finished", [Point(3200, 1.0, 1.0, 0.5, 0), Point(6400, 0.8, 0.8, 0.5, 0)])
    assert "still fell by 20%" in finding(found, falling).evidence and "still fell" not in stalled.evidence
    collapsed = Result("finished", [Point(6400, 0.7, 0.7, 0.5, 0)], test=Score(3200, 900, 1000), beats_chance=True)
    assert (
        "It then collapsed" in finding(found, collapsed).outcome and finding(found, collapsed).cause == Cause.COLLAPSED
    )

    run = one_run(train_set=32, batch_size=32, train_images=3200, eval_images=64, evals=2, lr=0.01, fc_units=64)
    trained = retraining.retrained(run, done, ENGINE)
    assert finding(examine(run, trained.weights.state_dict, ENGINE, 64), trained.again).cause == Cause.MEMORISED


def learner(correct, last, losses=(0.7, 0.7)):
    """Tested on 100,000 images halfway through its budget."""
    return Result("finished", [Point(200, *losses, last, 0)], test=Score(100, correct, 100_000), beats_chance=True)


def test_a_finding_goes_by_the_test_and_not_by_luck():
    run = one_run(train_set=100)
    found = examine(run, initial_module(run).state_dict(), ENGINE, 64)
    weak = finding(found, learner(51_900, 0.508))
    assert weak.cause != Cause.COLLAPSED and "It then" not in weak.outcome
    solved, fallen = (finding(found, learner(99_996, last)) for last in (0.999, 0.6))
    assert (solved.cause, solved.remedy) == (Cause.LEARNT, "None is needed.") and "with 99.99% on" in solved.outcome
    assert "It then fell back, and ended at 60.00%" in fallen.outcome and "Stop earlier" in fallen.remedy
    lucky = replace(found, score=replace(found.score, means={"accuracy": 1}))
    assert lucky.accuracy == 1 and finding(lucky, learner(97_000, 0.97)).cause != Cause.LEARNT
    assert "overfits" in finding(found, learner(97_000, 0.97, (0.01, 0.1))).headline
    assert finding(found, Result("finished", [Point(200, 5, 12, 0.5, 0)])).cause != Cause.MEMORISED


def test_a_layer_that_a_model_never_calls_is_no_vanishing_gradient(registries):
    class Spare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.spare = torch.nn.Linear(196, 2), torch.nn.Linear(2, 2)

        def forward(self, images):
            return self.head(images.flatten(1))

    @parity.model
    def spare(run):
        return Spare()

    run = one_run(model=spare)
    found = examine(run, initial_module(run).state_dict(), ENGINE, 20)
    assert found.diagnosis.unused == ("spare.weight", "spare.bias") and found.vanished == {"head.weight": 0}


def test_the_rank_trend_equals_a_count_by_hand():
    run = one_run(**SURFACE, surface="ackley")
    network = initial_module(run).double()
    found = examine(run, network.state_dict(), EXACT)
    rank = (network[:3](found.sample.inputs) > 0).double().mean(1).numpy()
    error = (network(found.sample.inputs)[:, 0] - found.sample.targets).abs().detach().numpy()
    error /= error.max()
    trend = rank_trend(found.diagnosis, "relu2")
    assert trend.mean_error == pytest.approx([error[rank == level].mean() for level in np.unique(rank)])
    assert trend.fit(error) == pytest.approx(np.polyval(np.polyfit(error, rank, 9), error), abs=1e-6)
    assert rank_trend(replace(found.diagnosis, error=torch.ones(len(rank))), "relu2").fit is None


OWN_TASKS = """
import torch
from torch import nn
import parity

def points(count, generator):
    x = torch.randn(count, 4, generator=generator)
    return x, x[:, :3].argmax(1)

def made(count, seed):
    return points(count, torch.Generator().manual_seed(seed))

@parity.task
def random_labels(run):
    splits = [(made(count, count)[0], made(count, 0)[1]) for count in (24, 200, 201)]
    return parity.Data(torch.utils.data.TensorDataset(*splits[0]), *splits[1:])

@parity.task
def fresh_pairs(run):
    def pairs(count, generator):
        x, y = points(count, generator)
        return (x[:, :1], x[:, 1:]), y
    return parity.Data(pairs, pairs)

@parity.task
def named(run):
    splits = [({"a": x[:, :1], "b": x[:, 1:]}, 100 * x.sum(1)) for x, _ in (made(100, 0), made(50, 1))]
    def gap(outputs, targets):
        return (outputs["value"][:, 0] - targets).abs()
    return parity.Data(*splits, loss=gap, metrics={"my gap": gap}, objective="min val_my gap")

@parity.model(width=64)
def mlp(run):
    return nn.Sequential(nn.Linear(4, run.width), nn.ReLU(), nn.Linear(run.width, 3))

class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.scale = nn.Linear(4, 3), 0.5

    def forward(self, both):
        self.scale += 0.01 * self.training
        return self.scale * self.head(torch.cat(both, 1))

class Named(nn.Linear):
    def forward(self, a, b):
        return {"value": super().forward(torch.cat([a, b], 1))}

@parity.model
def packed(run):
    return Packed()

@parity.model
def by_name(run):
    return Named(4, 1)

sweep = parity.Sweep("own", parity.grid(%s, batch_size=24, train_images=7200, evals=3))
"""


@pytest.fixture
def own(bench, tmp_path, registries, monkeypatch, no_pictures):
    """Trains the one run of a script that has these arguments in its grid."""
    monkeypatch.syspath_prepend(tmp_path)

    def train(arguments):
        (script := tmp_path / "own.py").write_text(OWN_TASKS % arguments)
        [run] = load_script(script).runs()
        return run, bench.record(run), script

    return train


def test_a_memorised_dataset_of_three_classes_gets_only_the_runs_own_settings(bench, own):
    run, result, script = own("task=random_labels, model=mlp, lr=0.03")
    del TASKS.users["random_labels"]
    with pytest.raises(UserError, match="needs the task random_labels"):
        bench.page(run)
    page = bench.page(run, "--sweep", script)
    assert "has memorised its training set" in page and cause_of(record_of(run, result)) is Cause.MEMORISED
    assert "the 24 training examples" in page and "The best constant guess gets" in page
    assert re.findall(r"--set (\w+)", page) == ["weight_decay"] and "Hypothesis" not in page
    labels = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))[:, :3].argmax(1)
    listed = re.findall(r'<tr><td class="number">(\d+)</td><td class="number">(\d+)</td>', page)
    assert len(listed) == 40 and all(labels[int(index)] == int(label) for index, label in listed)


def test_fresh_tuples_with_no_test_split_and_state_outside_the_weights(bench, own):
    run, result, script = own("task=fresh_pairs, model=packed, lr=0.03, eval_images=256")
    page = bench.page(run, "--sweep", script, "--images", 50)
    assert "it has no test split" in page and "50 new ones that neither" in page and "model.head.weight" in page
    weights = retraining.kept(run, result, bench.store).weights
    assert retraining.restored(run, weights, ENGINE).module.scale == pytest.approx(3.5)


def test_a_regression_with_dicts_and_its_own_loss_and_metric(bench, own):
    run, result, script = own("task=named, model=by_name, lr=1e-4")
    page = bench.page(run, "--sweep", script)
    assert f"The last val_my gap was {result.final.metrics['my gap']:.4g}" in page and "Their mean my gap is" in page
    assert "input[a]" in page and "beat chance" not in page and "hasn't come to rest" in page


@pytest.mark.parametrize(
    ("losses", "level", "cause"),
    [
        # Chance among ten classes costs 2.3, which would be far above chance among two.
        ((2.3, 2.3), 2.3, Cause.NOISE),
        ((1.5, 2.4), 2.3, Cause.MEMORISED),
        ((1.5, 1.6), 2.3, Cause.NOISE),
        ((4.0, 4.0), 2.3, Cause.EXPLODED),
        ((400.0, 410.0), None, Cause.NOISE),
        ((-3.0, -2.9), None, Cause.NOISE),
        ((100.0, 410.0), None, Cause.MEMORISED),
    ],
)
def test_losses_are_judged_against_the_tasks_own_chance(losses, level, cause):
    result = Result("finished", [Point(100, *losses, None, 0)], summary={"gradient_signal": 1})
    record = Record(
        run_id="0", name="", settings={"task": "t", "task_code": "0", "model": "mlp"}, sweeps=[], result=result
    )
    assert cause_of(record, Evidence(chance_loss=level)) is cause
