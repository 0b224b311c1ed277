"""A user's data trains as in a plain loop, is part of a run's identity, and is checked before anything trains."""

import random
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import parity
from parity.core import chance
from parity.core.files import checkpoint_steps
from parity.core.result import Test as Score
from parity.errors import UserError
from parity.store.store import Store
from parity.sweep.preflight import preflight
from parity.sweep.ranking import has_learnt
from parity.sweep.script import load_script
from parity.tasks.counters import key
from parity.tasks.source import Source
from parity.training.engine import Engine
from parity.training.trainer import train, train_all
from tests.support import runs, values

CPU = Engine(torch.device("cpu"))
SHORT = {"train_images": 96, "batch_size": 8, "evals": 3, "lr": 0.01}
pytestmark = pytest.mark.usefixtures("registries")


def blobs(count=50, classes=3):
    labels = torch.arange(count) % classes
    return torch.randn(count, 4) + labels[:, None], labels


def declare(make, build=None, **settings):
    """Returns the runs of a task that gives `make()`."""

    @parity.task
    def mine(run):
        return make()

    @parity.model
    def net(run):
        return build(run) if build else nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, run.outputs))

    return runs(task=mine, model=net, **SHORT | settings)


def result_of(run):
    result = train_all([run], CPU)[run.id]
    assert result.state == "finished", result.traceback or result.error
    return result


class Pair(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.linear, self.table = nn.Linear(4, 3), nn.Embedding(3, 3)
        self.forward = getattr(self, forward)

    def apart(self, x, ids):
        return self.linear(x) + self.table(ids)

    def together(self, batch):
        return self.apart(**batch) if isinstance(batch, dict) else self.apart(*batch)


def several(kind):
    x, y = blobs()
    inputs = (x.double().numpy(), y.flip(0))
    split = (dict(zip(["x", "ids"], inputs, strict=True)) if kind is dict else inputs), y
    return parity.Data(split, split)


def regression(width):
    x = torch.randn(50, 4)
    split = x.numpy(), x[:, :width].squeeze(1).double().numpy()
    return parity.Data(split, split)


def huber(outputs, targets):
    return F.smooth_l1_loss(outputs[:, 0], targets, reduction="none")


def sequences():
    split = torch.randn(50, 5, 4), torch.randint(3, (50, 5))
    return parity.Data(split, split)


def entropy(outputs, targets):
    return F.cross_entropy(outputs.flatten(0, -2), targets.flatten())


def squares(outputs, targets):
    return F.mse_loss(outputs, targets.view_as(outputs).float())


CASES = {
    "fused classes": (lambda: parity.Data(blobs(), blobs(20)), None, entropy),
    "a dataset": (lambda: parity.Data(TensorDataset(*blobs()), TensorDataset(*blobs(20))), None, entropy),
    "a function": (lambda: parity.Data(lambda count, _: blobs(count), blobs(20)), None, entropy),
    "one float64 target": (lambda: regression(1), None, squares),
    "several targets": (lambda: regression(3), None, squares),
    "a loss of its own": (lambda: replace(regression(1), loss=huber), None, lambda *answer: huber(*answer).mean()),
    "a label at each position": (sequences, None, entropy),
    "a tuple, apart": (lambda: several(tuple), lambda _: Pair("apart"), entropy),
    "a tuple, together": (lambda: several(tuple), lambda _: Pair("together"), entropy),
    "a dict, apart": (lambda: several(dict), lambda _: Pair("apart"), entropy),
    "a dict, together": (lambda: several(dict), lambda _: Pair("together"), entropy),
}


@pytest.mark.parametrize("case", CASES)
def test_it_trains_as_a_plain_loop_does_on_the_same_batches(case):
    make, build, loss = CASES[case]
    run, mate = declare(make, build, train_images=1600, batch_size=100, seed=[0, 1])
    source = Source(run, CPU.device)
    torch.manual_seed(key("weights", 0))
    module = run.model_spec.build(run)
    optimizer = torch.optim.Adam(module.parameters(), run.lr)

    def loss_of(inputs, targets):
        if isinstance(module, Pair):
            x, ids = inputs.values() if isinstance(inputs, dict) else inputs
            return loss(module.apart(x.float(), ids), targets)
        return loss(module(inputs.float()), targets.float() if targets.is_floating_point() else targets)

    for batch in source.steps(0, run.steps):
        optimizer.zero_grad()
        loss_of(*batch).backward()
        optimizer.step()
    result = train_all([mate, run], replace(CPU, width=2))[run.id]
    assert result.final, result.traceback or result.error
    expected = loss_of(*source.draw("validation", 0, source.sizes["validation"])).item()
    assert result.final.val_loss == pytest.approx(expected, abs=1e-5)
    assert result.environment["method"].startswith("fused") == (
        build is None and "own" not in case and "position" not in case
    )
    assert result.beats_chance is None and result.test is None and "gradient_signal" in result.summary


def test_each_epoch_shows_each_example_once_in_a_new_order():
    [run] = declare(lambda: parity.Data(*[(torch.arange(20.0)[:, None].expand(20, 4), torch.arange(20) % 2)] * 2))
    first, second = torch.cat([x[:, 0] for x, _ in Source(run, CPU.device).steps(0, 5)]).view(2, 20).tolist()
    assert sorted(first) == sorted(second) == list(range(20)) and first != second


class Augmented(Dataset):
    def __init__(self):
        (self.x, self.y), self.own = blobs(), np.random.default_rng()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        noise = torch.rand(()) + np.random.rand() + random.random() + self.own.random()
        return self.x[index] + noise, int(self.y[index])


@pytest.mark.parametrize(
    "build", [None, lambda _: nn.Sequential(nn.Dropout(), nn.Linear(4, 3))], ids=["fused", "plain"]
)
def test_a_dataset_with_random_augmentation_repeats_and_resumes_exactly(build, tmp_path, monkeypatch):
    run, other = declare(lambda: parity.Data(Augmented(), Augmented()), build, seed=[0, 1])
    expected, store = values(result_of(run)), Store(tmp_path)
    assert values(result_of(other)) != expected
    epochs = Source(run, CPU.device).draw("train", 0, 100)[0].view(2, 50, 4)
    assert not torch.allclose(*epochs.sum((1, 2)))
    monkeypatch.setattr("parity.training.train_loop._SECONDS_BETWEEN_SYNCS", 0)
    next(_ for _ in train([run], CPU, store, 0) if checkpoint_steps(store).get(run.id) == [5])
    assert values(train_all([other, run], CPU, store)[run.id]) == expected and not store.names("damaged")


def test_guessing_the_commoner_class_never_beats_chance():
    class Commoner(nn.Linear):
        def forward(self, x):
            return 0 * super().forward(x) + torch.tensor([1.0, 0.0])

    def uneven(count, generator):
        return torch.randn(count, 4, generator=generator), torch.rand(count, generator=generator) < 0.3

    fixed = uneven(5000, torch.Generator())
    for split in (uneven, fixed):
        for run in declare(
            partial(parity.Data, split, split, split), lambda _: Commoner(4, 2), batch_size=500, seed=range(3)
        ):
            result = result_of(run)
            assert result.test_accuracy == result.test.chance == pytest.approx(0.7, abs=0.02)
            assert result.beats_chance is False and not result.learnt
            # Against one half, the same score would have passed.
            assert chance.beats_chance(result.test._replace(chance=0.5))


def test_a_fixed_test_set_has_no_say_in_which_runs_are_followed_up():
    def make(agrees):
        x, y = blobs(600)
        return parity.Data((x, y), (x, y if agrees else y.roll(1)), (x, y.roll(1) if agrees else y))

    for agrees in (True, False):
        [run] = declare(partial(make, agrees), train_images=3200, evals=1)
        record = type("Record", (), {"result": result_of(run)})
        assert (has_learnt(record), record.result.beats_chance) == (agrees, not agrees)


@pytest.mark.parametrize(
    ("metric", "objective", "maximise"),
    [
        (lambda out, y: (out[:, 0] - y).abs(), "val_m", False),
        (lambda out, y: (out.squeeze(1) - y).abs() < 0.5, "m", True),
        (lambda out, y: torch.ones(len(y)), "max val_m", True),
    ],
)
def test_a_metric_is_reported_and_ranks_the_way_that_is_better(metric, objective, maximise):
    def make():
        data = regression(1)
        return replace(data, test=data.validation, metrics={"m": metric}, objective=objective)

    result = result_of(*declare(make))
    assert result.goal == ("val_m", maximise) and result.beats_chance is None
    best = (max if maximise else min)(point.scores["val_m"] for point in result.curve)
    assert result.scores["test_m"] == pytest.approx(best) and "val_accuracy" not in result.scores


def changed(**changes):
    return lambda: replace(parity.Data(blobs(), blobs()), **{name: make() for name, make in changes.items()})


def with_nan():
    x, y = blobs()
    x[17, 2] = torch.nan
    return x, y


class Counting(Augmented):
    def __getitem__(self, index):
        self.y += 3
        return self.x[index], self.y[index]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (changed(train=with_nan), "inputs of the train split hold NaN, first in example 17"),
        (changed(test=lambda: TensorDataset(*with_nan())), "inputs of the test split hold NaN"),
        (changed(validation=lambda: blobs(0)), "the validation split is empty"),
        (changed(train=lambda: (blobs()[0], blobs(49)[1])), "has 50 inputs but 49 targets"),
        (changed(train=lambda: (blobs()[0], blobs()[1] - 1)), "has the label -1"),
        (changed(validation=lambda: (blobs()[0], blobs()[1] + 1)), "labels run up to 3, so the model must return 4"),
        (changed(train=lambda: (blobs()[0], ["cat"] * 50)), "targets of the train split aren't an array of numbers"),
        (changed(validation=lambda: (blobs()[0], blobs()[1].float())), "which tensors are floats"),
        (changed(test=lambda: (torch.ones(9, 6), blobs(9)[1])), "shapes cannot be multiplied"),
        (changed(train=lambda: DataLoader(TensorDataset(*blobs()))), "give its `dataset`"),
        (changed(train=lambda: lambda count, _: blobs(3)), "asked for 64 examples and gave 3"),
        (changed(train=Counting), "gives other examples each time"),
        (changed(loss=nn.CrossEntropyLoss), "the loss must give one value per example"),
        (changed(objective=lambda: "val_acuracy"), "did you mean val_accuracy"),
        (changed(objective=lambda: "test_accuracy"), "must not choose between runs"),
        (lambda: regression(1), r"must return shape \(batch, 1\)"),
        (blobs, "must return a parity.Data, not tuple"),
    ],
)
def test_data_that_is_unsound_or_doesnt_fit_is_refused_with_its_cause(make, message):
    with pytest.raises(UserError, match=message):
        preflight(declare(make, lambda _: nn.Linear(4, 3)))


SCRIPT = """
from pathlib import Path
import numpy as np, torch, parity
HERE = Path(__file__).parent

class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 300

    def __getitem__(self, index):
        return np.loadtxt(HERE / f"item{index // 100}.txt"), index % 2

@parity.task(noise=0.0)
def mine(run):
    x = np.loadtxt(HERE / "table.txt") + np.random.default_rng(run.seed).random((2, 2))
    return parity.Data(Files(), (x + run.noise, [0, 1]))

sweep = parity.Sweep("mine", parity.grid(task=mine, conv_layers=0, seed=[0, 1], noise=[0, 0.1]))
"""


def test_the_data_is_part_of_a_runs_identity(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"mine.py": SCRIPT, "table.txt": "1 2\n3 4", **{f"item{n}.txt": "5 6" for n in range(3)}}

    def load(folder, edits):
        for name, text in (files | edits).items():
            (tmp_path / folder).mkdir(exist_ok=True)
            Path(tmp_path, folder, name).write_text(text)
        return load_script(tmp_path / folder / "mine.py").runs()

    first = load("a", {})
    assert len({run.settings["task_code"] for run in first}) == 2 and len({run.stream for run in first}) == 4
    ids = {run.id for run in first}
    assert {run.id for run in load("b", {"mine.py": f"# A comment.\n{SCRIPT}"})} == ids
    for edit in ({"table.txt": "1 2\n3 5"}, {"item2.txt": "5 7"}):
        assert not ids & {run.id for run in load("a", edit)}


def test_a_built_in_model_says_when_it_cant_take_the_inputs():
    @parity.task
    def flat(run):
        return parity.Data(blobs(), blobs())

    with pytest.raises(UserError, match=r"takes images .* of shape \(4,\)"):
        runs(task=flat)
    with pytest.raises(UserError, match="trains only on the parity task"):
        runs(task=flat, model="lstm")
    assert result_of(*runs(task=flat, model="mlp", **SHORT)).final.val_accuracy > 0


def test_a_frame_with_flags_is_numbers_and_one_with_words_names_them():
    frame, labels = pandas.DataFrame({"size": [0.5, 1.5], "is_red": [True, False]}), [0, 1]
    [run] = declare(lambda: parity.Data((frame, labels), (frame, labels)), lambda run: nn.Linear(2, 2))
    assert Source(run, CPU.device).draw("validation", 0, 2)[0].tolist() == [[0.5, 1], [1.5, 0]]
    with pytest.raises(UserError, match=r"columns that aren't numbers \(town\)"):
        preflight(declare(lambda: parity.Data((frame.assign(town=["a", "b"]), labels), (frame, labels))))


def test_an_infinite_input_is_refused():
    inputs, labels = blobs()
    inputs[7, 1] = torch.inf
    with pytest.raises(UserError, match="inputs of the validation split hold an infinity, first in example 7"):
        preflight(declare(lambda: parity.Data(blobs(), (inputs, labels))))


def test_a_small_test_split_is_said_to_be_small():
    assert "takes 82%" in chance.too_small(Score(images=0, count=100, correct=80))
    assert not any(chance.too_small(Score(images=0, count=100, correct=correct)) for correct in (55, 82))
    assert not chance.too_small(Score(images=0, count=100_000, correct=50_600))
