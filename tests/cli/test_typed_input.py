"""What people type works like clean input, or is refused with its cause. It is never read as something else."""

import json
import random
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from parity import Sweep, grid, protocol
from parity.analysis import export
from parity.analysis.over_seeds import over_seeds
from parity.analysis.scope import records_in_scope
from parity.core.registry import MODELS
from parity.core.result import Point, Result
from parity.core.settings import setting_like
from parity.core.specs import Model
from parity.errors import UserError
from parity.store.ledger import Ledger, Record
from parity.store.lock import claim
from parity.store.store import Store
from parity.sweep.selection import Selection
from tests.support import runs

OWN = {"width": 64, "warmup": 2000, "shift": 0, "dropout": 0.1, "layers": "16-4", "sizes": "64,32", "shape": "(3,3)"}


class FixedCode:
    """Stands in for a user's function, so that these tests need neither torch nor a dry run."""

    def version(self, run):
        return "code"

    def shipment(self, run):
        return None

    def refresh(self):
        pass


def add_model(name, **defaults):
    own = tuple(setting_like(*item) for item in defaults.items())
    MODELS.users[name] = Model(name, None, own, code=FixedCode(), is_users=True)


@pytest.fixture(autouse=True)
def net(registries):
    add_model("net", **OWN)


def after_set(*words, **declared):
    return Selection.parse(words, [], None).runs(Sweep("mine", grid(**{"model": "net"} | declared)))


def read(word):
    return [run.settings[word.partition("=")[0]] for run in after_set(word)]


def as_records(declared):
    done = Result("finished", [Point(128, 0.7, 0.5, 0.5, 1.0)], 3.0, beats_chance=False)
    return [Record(run.id, run.name, run.settings, ["mine"], done, started=1) for run in declared]


@pytest.fixture(params=["sweep", "ledger"])
def where(request, tmp_path, monkeypatch):
    """Filters a grid as it is declared, or as records of a script that isn't loaded."""

    def kept(declared, *words):
        sweep, selection = Sweep("mine", declared), Selection.parse([], words, None)
        if request.param == "sweep":
            return [run.settings for run in selection.runs(sweep)]
        ledger = Ledger(Store(tmp_path))
        ledger.records.update((record.run_id, record) for record in as_records(sweep.runs()))
        with monkeypatch.context() as patch:
            patch.setattr(MODELS, "users", {})
            return [record.settings for record in records_in_scope(ledger, None, selection)]

    return kept


@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("batch_size=64,128", [64, 128]),
        ("batch_size=1,128", [1, 128]),
        ("batch_size=16, 384", [16, 384]),
        ("batch_size=8,128,512", [8, 128, 512]),
        ("width=100,200", [100, 200]),
        ("warmup=[100,200]", [100, 200]),
        ("train_set=500,1k", [500, 1000]),
        ("seed=1,0", [1, 0]),
        ("seed=08,09", [8, 9]),
        ("shift=−1..1", [-1, 0, 1]),
        ("lr=1e−3,1E–4", [1e-3, 1e-4]),
        ('lr="0.1,0.01"', [0.1, 0.01]),
        ("lr=1,10", [1, 10]),
        ("lr=1,1e-1", [1, 0.1]),
        ("dropout=0,0.5", [0, 0.5]),
        ("dropout=0,5e-4", [0, 5e-4]),
        ("dropout=0,1,2", [0, 1, 2]),
        ("dropout=2k", [2000]),
        ("optimizer=Adam, 'SGD'", ["adam", "sgd"]),
        ("layers=16-4,1-64", ["16-4", "1-64"]),
        ("layers=leaky(0.1),conv(3,3)", ["leaky(0.1)", "conv(3,3)"]),
        ("layers=l'eau,5'", ["l'eau", "5'"]),
        ("layers='1..3'", ["1..3"]),
        ("layers=cafe\u0301", ["caf\u00e9"]),
        ('sizes="16,4","8,2"', ["16,4", "8,2"]),
        ("shape=(5,5)", ["(5,5)"]),
    ],
)
def test_values_are_read_as_they_were_meant(word, values):
    assert read(word) == values


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("batch_size=1,024", "write 1024"),
        ("batch_size=16,384", "write 16384"),
        ("batch_size=512,1,024", "write 1024"),
        ("batch_size=4096,8,192", "write 8192"),
        ("batch_size=[1,024]", "write 1024"),
        ("width=1,500", "write 1500"),
        ("width=1,500,2,500", "a comma"),
        ("warmup=25,600", "write 25600"),
        ("train_images=1,024,000", "write 1024000"),
        ("train_images=51,2k", "write 51.2k"),
        ("train_images=100.000", "between its thousands"),
        ("train_images=100 000", "between its thousands"),
        ("lr=0,001", "write 0.001"),
        ("lr=2,5e-4", "write 2.5e-4"),
        ("lr=1m", "takes a number"),
        ("dropout=0,5", "write 0.5"),
        ("dropout=−0,5", "write -0.5"),
        ("dropout=0,1,0,2", "write 0.1"),
        ("dropout=0,1, 0,2", "write 0.1"),
        ("dropout=1e-999", "takes a number"),
        ("seed=1-5", "a span as 1..5"),
        ("seed=1–5", "a span as 1..5"),
        ("seed=10²", "whole number"),
        ("seed=[]", "no values"),
        ("seed=[1,2", "lacks a closing"),
        ("sizes=16,4", "one value, like 64,32"),
        ("layers=a,seed=3", "repeat the option for each setting"),
        ("layers=\udcff", "aren't UTF-8"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_cause(word, message):
    with pytest.raises(UserError, match=message):
        read(word)


def test_a_number_in_any_style_is_read_exactly_or_refused():
    rng = random.Random(0)
    for _ in range(150):
        count = rng.choice([2 ** rng.randint(10, 16), 1000 * rng.randint(1, 65), 1000 + 100 * rng.randint(0, 9)])
        share = rng.randint(1, 999) / rng.choice([1000, 10_000])
        name = rng.choice(["batch_size", "width", "warmup", "train_images", "seed"])
        marked = f"{count:,}".replace(",", rng.choice(",. '\u202f"))
        for setting, value, clean, doubtful in (
            (name, count, rng.choice([f"{count:_}", f" {count:e} ", f"{count / 1000}K"]), marked),
            ("dropout", share, f"{share:E}".replace("-", rng.choice("-−–")), str(share).replace(".", ",")),
        ):
            assert read(f"{setting}={clean}") == [value]
            with pytest.raises(UserError, match=setting):
                read(f"{setting}={doubtful}")
        sizes = sorted(2**power for power in rng.sample(range(12), rng.randint(2, 4)))
        assert read(f"batch_size={','.join(map(str, sizes))}") == sizes


def test_where_keeps_exactly_the_text_that_was_asked_for(where):
    cafe = unicodedata.normalize("NFD", "caf\u00e9")
    declared = grid(model="net", layers=["16-4", "1-64", "164", "16_4", "164.0", "ab", "AB", "a-b", "ReLU", cafe])
    meant = {"16-4": "16-4", "16–4": "16-4", "164": "164", "AB": "AB", "relu": "ReLU", "CAF\u00c9": cafe}
    for typed, value in meant.items():
        assert [run["layers"] for run in where(declared, f"layers={typed}")] == [value]
    with pytest.raises(UserError, match="could mean 'ab' or 'AB'"):
        where(declared, "layers=Ab")
    with pytest.raises(UserError, match="no run has layers=1_64"):
        where(declared, "layers=1_64")


def test_where_reads_numbers_as_set_does(where):
    declared = grid(model="net", seed=[1, 5, 15], width=[1, 24, 64, 128, 1024], shift=[-1, 1], dropout=[0, 0.5, 5])
    kept = where(declared, "seed=1", "SEED=5", "width=64,128", "shift=−1", "dropout=5e-1")
    assert [(run["width"], run["seed"]) for run in kept] == [(64, 1), (64, 5), (128, 1), (128, 5)]
    for word in ("seed=1-5", "width=1,024", "width=2-4", "dropout=0,5"):
        with pytest.raises(UserError, match=r"a span as|a comma"):
            where(declared, word)


def test_where_keeps_a_flag_apart_from_another_models_number(where):
    add_model("gated", width=True)
    declared = grid(model="net", width=[0, 1]) + grid(model="gated", width=[False, True])
    assert [(run["model"], run["width"]) for run in where(declared, "width=yes")] == [("gated", True)]


def test_names_that_are_almost_alike_stay_apart(where):
    add_model("Net", d_model=1, dmodel=2)
    declared = grid(model="net") + grid(model="Net", d_model=[3, 4], dmodel=[4, 5])
    assert len(where(declared, "model=net")) == 1 and len(where(declared, "model=Net")) == 4
    assert [(run["d_model"], run["dmodel"]) for run in where(declared, "d_model=4", "dmodel=5")] == [(4, 5)]
    for word in ("model=NET", "D-Model=4"):
        with pytest.raises(UserError, match="could mean"):
            where(declared, word)


def test_set_and_columns_keep_such_names_apart_too():
    add_model("twins", n=1, N=2)
    pair = after_set("n=3,4", "N=5", model="twins")
    assert [(run.n, run.N) for run in pair] == [(3, 5), (4, 5)]
    assert [row[:2] for row in over_seeds(as_records(pair), ["N", "n"], None, None).rows] == [["5", "3"], ["5", "4"]]


def test_a_setting_with_a_scores_name_has_its_own_column():
    add_model("timed", seconds=1, setting_seconds=7)
    records = as_records(after_set(model="timed", seconds=[1, 2]))
    columns = export.columns(records)
    assert [columns["setting_" * count + "seconds"] for count in range(3)] == [[3, 3], [7, 7], [1, 2]]
    assert over_seeds(records, ["seconds"], None, None).rows == [["1", "3.00 (1)"], ["2", "3.00 (1)"]]


def test_a_setting_under_two_spellings_loses_no_value():
    assert [run.lr for run in after_set("lr=0.1", "LR=0.2", "lr=0.3")] == [0.1, 0.3, 0.2]
    assert [run.model for run in after_set("model=cnn", "Model=lstm")] == ["cnn", "lstm"]
    assert Sweep("mine", grid(lr=1).set(LR=2).set(lr=3)).runs()[0].lr == 3
    with pytest.raises(UserError, match="batch_size and batchsize are one setting"):
        grid(batch_size=8, batchsize=16)


def test_a_grid_refuses_what_it_would_have_to_guess_at():
    assert runs(lr=np.array(0.5))[0].lr == 0.5
    for settings in ({"layers": None}, {"layers": [(16, 4)]}, {"layers": len}, {"seed": b"12"}, {"width": "1,024"}):
        with pytest.raises(UserError, match="can't be"):
            runs(model="net", **settings)


@pytest.mark.parametrize(("sweep", "models"), [("surfaces", "cnn"), ("surfaces", "mlp,net"), ("demo", "mlp")])
def test_another_model_cant_change_a_sweeps_task(sweep, models):
    with pytest.raises(UserError, match=r"the surfaces task.* the parity task|the parity task.* the surfaces task"):
        Selection.parse([f"model={models}"], [], None).runs(protocol.SWEEPS[sweep])


def test_a_users_sweep_isnt_taken_for_a_built_in_one(parity, tmp_path):
    with claim(store := Store(tmp_path / "mlruns"), "test"):
        ledger = Ledger(store)
        ledger.enrol("Solve", runs(seed=[0, 1]))
        ledger.save()
    counts = [json.loads(parity("status", name, "--json"))["runs"] for name in ("Solve", "solve", "EXP1")]
    assert counts == [2, 60, 252]
    assert "could mean 'solve' or 'Solve'" in parity("status", "SOLVE", code=2)
    assert "give its script's path" in parity("plan", "Solve", code=2)
    assert "--across takes one setting" in parity("table", "--across", "lr", "--across", "seed", code=2)


def test_submodules_are_reached_after_a_bare_import():
    code = "import parity; parity.errors.UserError; parity.protocol.exp2; assert not hasattr(parity, '__main__')"
    subprocess.run([sys.executable, "-c", code], check=True)
