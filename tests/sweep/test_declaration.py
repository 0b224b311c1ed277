import doctest
import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import parity
from parity import protocol
from parity.core.run import packable
from parity.errors import UserError
from parity.sweep import declaration
from parity.sweep.script import load_script
from parity.sweep.selection import Selection
from tests.support import one_run, runs
from tests.system.support import ROOT


def select(overrides=(), where=(), sample=None, sweep=protocol.exp2):
    return Selection.parse(overrides, where, sample).runs(sweep)


def test_the_protocol_has_48_080_distinct_runs():
    sweeps = [sweep.runs() for sweep in (protocol.exp1, protocol.exp2, protocol.exp3, protocol.exp4)]
    assert [len(each) for each in sweeps] == [252, 23_328, 460, 24_040]
    assert len({run.id for each in sweeps for run in each}) == 48_080
    assert Counter(map(len, packable(sweeps[1]))) == {18: 1296}


@pytest.mark.parametrize("name", sorted(set(protocol.SWEEPS) - {"demo"}))
def test_each_built_in_sweep_has_its_script(name):
    assert load_script(ROOT / "sweeps" / f"{name}.py") is protocol.SWEEPS[name]


def test_an_id_is_fixed_by_the_settings_for_good():
    # Stores in the field hold this id. If it changes, their results are no longer found.
    assert one_run().id == "f44b86692db92447c1fc"
    assert pickle.loads(pickle.dumps(one_run())).id == one_run().id


def test_settings_that_dont_apply_are_empty_so_duplicates_collapse():
    [run] = runs(conv_layers=0, kernel_size=[1, 3], kernels=[8, 16], head=["max", "sum"])
    assert run.kernel_size is None and "kernels" not in run.settings


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.fixed_dictionaries({name: st.lists(st.integers(0, 3), min_size=1) for name in ("conv", "fc", "size")}))
def test_expansion_equals_resolving_each_combination_alone(axes):
    sizes = [size + 1 for size in axes["size"]]
    given = {"conv_layers": axes["conv"], "fc_layers": axes["fc"], "kernels": sizes, "fc_units": sizes}
    combinations = itertools.product(*map(set, given.values()))
    expected = {one_run(**dict(zip(given, values, strict=True))).id for values in combinations}
    assert sorted(run.id for run in runs(**given)) == sorted(expected)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("lr=1e-3", {"lr": 0.1**3}),
        (" LR = .001, 1E-3 ", {"lr": np.float32(0.001)}),
        ("optimizer=Adam", {"optimizer": "adam"}),
        ("train-images=51.2k", {"train_images": 51_200}),
        ("train_images=1e5", {"train_images": np.int64(100_000)}),
        ("train_set=100_000", {"train_set": 1e5}),
        ("train_set=Unlimited", {}),
        ("pre_attention=True", {"pre_attention": 1}),
        ("seed=[0, 1, 2]", {"seed": range(3)}),
        ("seed=0..2", {"seed": np.arange(3)}),
        ("fc_units=64,128", {"fc_units": (64, 128)}),
        ("model=ResNet-18", {"model": "resnet18"}),
    ],
)
def test_values_work_as_people_type_them(typed, clean):
    plain = parity.Sweep("plain", parity.grid())
    assert [run.id for run in select([typed], sweep=plain)] == [run.id for run in runs(**clean)]


@pytest.mark.parametrize(
    ("overrides", "where", "message"),
    [
        (["kernals=8"], [], "did you mean kernels"),
        ([], ["learning=1"], "no setting 'learning'"),
        (["hidden=8"], [], "belongs to lstm"),
        (["optimizer=adma"], [], "did you mean adam"),
        (["lr=0"], [], "above zero"),
        (["lr=nan"], [], "takes a number"),
        (["kernels=-1"], [], "whole number from 1"),
        (["kernels=2.5"], [], "whole number"),
        (["kernels=nan"], [], "whole number"),
        (["kernels=1e999999999"], [], "whole number"),
        (["kernel_size=4"], [], "odd number"),
        (["patch_size=7"], [], "from 1 to 6"),
        (["eval_images=101"], [], "even number"),
        (["train_images=51,200"], [], "write 51200"),
        (["model=handcrafted", "encoding=grey"], [], "encoding can't be 'grey'"),
        (["model=handcrafted", "encoding=raw"], [], "need encoding=handcrafted"),
        (["model=handcrafted", "precision=mixed"], [], "precision=float32"),
        (["seed"], [], "--set takes a setting and its values"),
        (["seed=5..1"], [], "is empty"),
        ([], ["kernels=9"], "values here are 8, 16, 32, 64, 512"),
        ([], ["conv_layers=0", "kernels=8"], "applies to none"),
        (["seed=0..99"], [], "2,332,800 runs and the limit is 2,000,000"),
        (["seed=0..999999999999"], [], "at most 2,000,000"),
    ],
)
def test_a_bad_selection_names_its_cause(overrides, where, message):
    with pytest.raises(UserError, match=message):
        select(overrides, where)


def test_a_huge_sweep_can_be_narrowed_without_being_expanded():
    assert len(select(["seed=0..9999"], ["seed=7", "conv_layers=0", "fc_layers=0"])) == 18


def test_a_sample_is_spread_repeatable_and_contained_in_a_larger_one():
    twelve = select(sample=12)
    assert len(twelve) == 12 * 18 and {run.id for run in twelve} < {run.id for run in select(sample=13)}
    assert {run.architecture for run in select(["seed=5"], sample=12)} == {run.architecture for run in twelve}
    for name, count in {"conv_layers": 4, "kernel_size": 4, "kernels": 5, "fc_layers": 3, "fc_units": 5}.items():
        assert len({run.settings.get(name) for run in twelve}) >= count


def test_names_tell_the_runs_of_the_protocol_apart():
    everything = [run for name in ("exp1", "exp2", "exp3", "exp4") for run in protocol.SWEEPS[name].runs()]
    assert len({run.name for run in everything}) == len(everything)
    assert one_run(patch_size=1, seed=2).name == "conv1x8k3 fc1x8 adam lr=0.001 patch_size=1 seed=2"


def test_the_docstring_examples_run():
    assert doctest.testmod(declaration) == (0, 1)
