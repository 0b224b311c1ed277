"""An edit that can change a result makes new runs, and any other edit keeps the old ones."""

import os
import subprocess
import sys

import pytest
import timm
import torch
from torch import nn

from parity.errors import UserError
from parity.sweep.script import load_script
from parity.training.engine import Engine
from parity.training.trainer import train_all

SCRIPT = '''
import dataclasses, enum, functools, importlib, json, logging, os, pathlib, sys, tempfile, time, typing
import numpy as np
import pydantic
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from pytorch_optimizer import Lion
from torch import nn
import parity
import beside, config, options
import nets.small
from starred import *

LOG, HERE, TYPE, POOL = logging.getLogger(__name__), pathlib.Path(__file__).parent, torch.float16, F.max_pool2d
STARTED = time.time()
STAMP = f"run-{STARTED}"
SCALE = 2
MASK = torch.ones(2000)
TABLE = np.arange(5.0)
KINDS = {nn.Tanh, nn.ELU}
OPTIONS = {"bias": True}
DEPTH = int(os.environ.get("TOP_DEPTH", 1))
LOADED = json.loads((HERE / "top.json").read_text())
REGISTRY = {}
nn.Linear.gain = 71

timm.layers.set_fused_attn(True)

@timm.models.register_model
def registered(**options):
    return nn.Linear(113, 2)

def set_up():
    import torch.nn as layers
    layers.Linear.slope = functools.partial(max, 127)

set_up()

def register(function):
    REGISTRY[function.__name__] = function
    return function

@register
def plugin():
    return 41

def doubled(function):
    @functools.wraps(function)
    def wrapper():
        return 2 * function()
    return wrapper

@doubled
def wrapped():
    return 43

@functools.lru_cache(maxsize=2)
def cached():
    return 47

@torch.jit.script
def scripted(x):
    return x + 53

class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x > 0

class Shape(typing.NamedTuple):
    side: int

    def area(self):
        return self.side**2

class Config(pydantic.BaseModel):
    depth: int = 6

@dataclasses.dataclass
class Sizes:
    heads: int = 59

class Mode(enum.Enum):
    FAST = 61

    def factor(self):
        return self.value + 67

class Base(nn.Module):
    def shift(self):
        return 0.25

class Unnamed(Base):
    size = 131

class Block(Base):
    gain = 3

    def __init__(self, settings):
        super().__init__()
        self.width = settings.WIDTH

    @functools.cached_property
    def offset(self):
        return 0.125

    @property
    def slope(self):
        return 0.375

    def forward(self, x):
        """Scales."""
        x = x if self.training else x * float(os.getenv("EVAL_GAIN", 1))
        return x * SCALE * self.gain * MASK[:1] + self.offset * float(os.getenv("STEP_GAIN", 1))

def make_adder(amount):
    return lambda x: x + amount

spike, SHAPE, add = Spike.apply, Shape(3), make_adder(73)

def odds_and_ends(name, run):
    from nets import late
    import lazily
    found = LOG, HERE, TYPE, POOL, STAMP, TABLE, KINDS, DEPTH, LOADED, REGISTRY, wrapped, cached, scripted, add
    found += spike, SHAPE, Config(), Sizes(), Mode.FAST, nets.small.SIZE, late.RATE, getattr(options, name), STAR
    found += importlib.import_module("by_name").VALUE, lazily.EXTRA
    found += os.environ.get("BUILD_WIDTH"), open(HERE / "built.txt").read(), np.loadtxt(HERE / f"width{run.width}.txt")
    found += timm.create_model("registered"), [each.size for each in Base.__subclasses__()[:1]]
    found += safetensors.torch.load_file(f"{HERE}/w{run.channels}.safetensors"), os.getenv("SLURM_ARRAY_TASK_ID")
    return found, os.path.exists(HERE / "flag"), os.listdir(HERE / "classes")

@parity.model(width=4)
def mine(run):
    odds_and_ends("OTHER", run)
    return nn.Sequential(nn.Flatten(), Block(config), beside.activation(), head(run.width), last(2))

def head(width, start=196):
    return nn.Linear(start, width, **OPTIONS)

last = functools.partial(nn.LazyLinear, bias=True)

@parity.model
def unrelated(run):
    return nn.Linear(79, 2)

@parity.optimizer
def lion(parameters, lr):
    return Lion(parameters, lr, weight_decay=float(os.environ.get("DECAY", 0.5)))

grid = parity.grid(model=mine, optimizer=lion, lr=[0.1], train_images=8, batch_size=4, eval_images=2)
sweep = parity.Sweep("mine", grid)

if __name__ == "__main__":
    print(*(run.id for run in sweep.runs()))
'''
FILES = {
    "script.py": SCRIPT,
    "beside.py": "from torch import nn\nUNUSED = 1\ndef activation():\n    return nn.Tanh()  # bounded\n",
    "config.py": "WIDTH = 11",
    "options.py": "OTHER = 13",
    "starred.py": "STAR = 17",
    "nets/small.py": "SIZE = 21",
    "nets/late.py": "RATE = 31  # a rate",
    "lazily.py": "EXTRA = 37",
    "by_name.py": "VALUE = 83",
    "computed.py": "VALUE = 89",
    "top.json": "[97]",
    "built.txt": "101",
    "width4.txt": "103",
    "width8.txt": "107",
    "classes/cat": "",
    "notes.txt": "109",
    "w1.safetensors": '\x38\0\0\0\0\0\0\0{"w":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}   137',
}
EDITS = {
    "a layer": ("nn.Flatten(), ", "nn.Flatten(), nn.ReLU(), "),
    "a constant": ("SCALE = 2", "SCALE = 5"),
    "a constant's type": ("SCALE = 2", "SCALE = 2.0"),
    "a later assignment": ("REGISTRY = {}", "REGISTRY = {}\nif True:\n    SCALE += 1"),
    "a class attribute": ("gain = 3", "gain = 4"),
    "an operator": ("x * SCALE", "x + SCALE"),
    "a default argument": ("start=196", "start=195"),
    "a dictionary": ('"bias": True', '"bias": False'),
    "one value of a tensor": ("OPTIONS = ", "MASK[1000] = 0\nOPTIONS = "),
    "an array": ("arange(5.0)", "arange(6.0)"),
    "a set of classes": ("nn.ELU}", "nn.SELU}"),
    "a partial": ("LazyLinear, bias=True", "LazyLinear, bias=False"),
    "a function beside the script": ("nn.Tanh()", "nn.GELU()"),
    "a setting's default": ("width=4", "width=8"),
    "a dtype": ("torch.float16", "torch.float32"),
    "a library's function": ("F.max_pool2d", "F.adaptive_max_pool2d"),
    "an autograd function": ("x > 0", "x > 1"),
    "a named tuple's method": ("side**2", "side**3"),
    "a pydantic default": ("int = 6", "int = 7"),
    "a dataclass default": ("int = 59", "int = 58"),
    "an enum's value": ("FAST = 61", "FAST = 62"),
    "an enum's method": ("+ 67", "+ 68"),
    "a cached property": ("0.125", "0.126"),
    "a property": ("0.375", "0.376"),
    "a base class's method": ("0.25", "0.26"),
    "a decorator on a method": ("    def forward(self, x)", "    @torch.no_grad()\n    def forward(self, x)"),
    "a decorator's wrapper": ("2 * function()", "3 * function()"),
    "a wrapped function": ("return 43", "return 44"),
    "a cached function": ("return 47", "return 48"),
    "a scripted function": ("x + 53", "x + 54"),
    "a registered function": ("return 41", "return 42"),
    "a closure's value": ("make_adder(73)", "make_adder(74)"),
    "a module that is passed on": ("WIDTH = 11", "WIDTH = 12"),
    "a module that the script changes": ("REGISTRY = {}", "REGISTRY = {}\nconfig.WIDTH = 12"),
    "a module read by getattr": ("OTHER = 13", "OTHER = 14"),
    "a star import": ("STAR = 17", "STAR = 18"),
    "a package's module": ("SIZE = 21", "SIZE = 22"),
    "a late import from a package": ("RATE = 31", "RATE = 32"),
    "a late import": ("EXTRA = 37", "EXTRA = 38"),
    "an import by name": ("VALUE = 83", "VALUE = 84"),
    "another library": ("from pytorch_optimizer import Lion", "from timm.optim import Lion"),
    "a patch of torch": ("gain = 71", "gain = 72"),
    "one of torch's options": ("REGISTRY = {}", "REGISTRY = {}\ntorch.set_default_dtype(torch.float64)"),
    "a patch made in a function": ("max, 127", "max, 128"),
    "an option of timm": ("set_fused_attn(True)", "set_fused_attn(False)"),
    "a model registered with timm": ("Linear(113", "Linear(114"),
    "a subclass that is looked up": ("size = 131", "size = 132"),
    "a file that native code reads": ("137", "138"),
    "a variable read in an evaluation": {"EVAL_GAIN": "2"},
    "a job array's index": {"SLURM_ARRAY_TASK_ID": "2"},
    "a file read at the top": ("[97]", "[98]"),
    "a file read in the build": ("101", "102"),
    "a file that a library reads": ("103", "104"),
    "a file that appears": {"files": {"flag": ""}},
    "a folder's listing": {"files": {"classes/dog": ""}},
    "a variable read at the top": {"TOP_DEPTH": "2"},
    "a variable read in the build": {"BUILD_WIDTH": "2"},
    "a variable read in a step": {"STEP_GAIN": "2"},
    "a variable that the optimizer reads": {"DECAY": "0.1"},
}
HARMLESS = {
    "nothing but the folder and the clock": ("SCALE = 2", "SCALE = 2"),
    "a wider grid": ("lr=[0.1]", "lr=[0.1, 0.01], width=[4, 8]"),
    "a docstring and a comment": ('"""Scales."""', '"""Other words."""  # and a comment'),
    "layout": ("SCALE = 2", "\n\nSCALE = (\n    2\n)"),
    "an unused constant": ("SCALE = 2", "UNRELATED = 7\nSCALE = 2"),
    "an unused import": ("import parity\n", "import parity, csv\n"),
    "an unrelated model": ("Linear(79, 2)", "Linear(80, 2)"),
    "an unused constant beside the script": ("UNUSED = 1", "UNUSED = 2"),
    "a comment beside the script": ("# bounded", "# saturates"),
    "a comment in a late import": ("# a rate", ""),
    "the sweep's name": ('Sweep("mine"', 'Sweep("yours"'),
    "the main block": ("    print(*", "    print('ids:', *"),
    "a file that isn't read": ("109", "110"),
    "a file that other settings read": ("107", "108"),
    "a variable that isn't read": {"UNRELATED": "1"},
}
pytestmark = pytest.mark.filterwarnings("ignore")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def load(tmp_path_factory, registries, monkeypatch):
    def load(edit=("", ""), files=FILES):
        load.folder = folder = tmp_path_factory.mktemp("script")
        old, new = ("", "") if isinstance(edit, dict) else edit
        variables = dict(edit) if isinstance(edit, dict) else {}
        assert any(old in text for text in files.values())
        write(folder, {name: text.replace(old, new) for name, text in files.items()} | variables.pop("files", {}))
        for name in [name.removesuffix(".py").replace("/", ".") for name in files] + ["nets"]:
            sys.modules.pop(name, None)
        with monkeypatch.context() as scope:
            scope.setattr(sys, "path", list(sys.path))
            scope.setattr(nn.Linear, "gain", None, raising=False)
            scope.setattr(nn.Linear, "slope", None, raising=False)
            for name, value in variables.items():
                scope.setenv(name, value)
            try:
                return load_script(folder / "script.py").runs()
            finally:
                torch.set_default_dtype(torch.float32)
                timm.layers.set_fused_attn(True)

    return load


def ids(runs):
    return {run.id for run in runs}


_original = []


@pytest.fixture
def original(load):
    if not _original:
        [run] = load()
        result = train_all([run], Engine(torch.device("cpu")))[run.id]
        assert result.state == "finished", result.traceback or result.error
        _original.append(run.id)
    return _original[0]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_reaches_the_code_makes_new_runs(edit, original, load):
    assert original not in ids(load(EDITS[edit]))


@pytest.mark.parametrize("edit", HARMLESS)
def test_any_other_edit_keeps_old_results(edit, original, load):
    assert original in ids(load(HARMLESS[edit]))


def test_a_module_whose_name_is_computed_counts_too(load):
    computed = {
        name: text.replace('module("by_name")', 'module("".join(["comp", "uted"]))') for name, text in FILES.items()
    }
    assert ids(load(files=computed)) == ids(load(files=computed)) != ids(load(("VALUE = 89", "VALUE = 90"), computed))


def test_editing_an_optimizer_changes_only_its_own_runs(load):
    both = {name: text.replace("optimizer=lion", "optimizer=[lion, 'adam']") for name, text in FILES.items()}
    assert len(ids(load(files=both)) & ids(load(('"DECAY", 0.5', '"DECAY", 0.4'), both))) == 1


def test_a_version_pins_an_id_through_an_edit(original, load):
    code = load()[0].settings["model_code"]
    pinned = {name: text.replace("(width=4)", f"(width=4, version={code!r})") for name, text in FILES.items()}
    assert ids(load(EDITS["a constant"], pinned)) == {original}
    assert original not in ids(load((repr(code), "2"), pinned))


def test_a_file_that_changes_during_a_sweep_fails_the_run_and_is_never_trained_on(load):
    [run] = load()
    assert run.shipment
    (load.folder / "built.txt").write_text("other")
    [result] = train_all([run], Engine(torch.device("cpu"))).values()
    assert result.state == "failed" and "built.txt is not as it was" in result.error


def test_an_error_in_a_script_names_its_line(load):
    line = SCRIPT.splitlines().index("SCALE = 2") + 1
    with pytest.raises(UserError, match=f"script.py, line {line}: NameError"):
        load(("SCALE = 2", "SCALE = two"))


UNSEEDED = """
import random, sys, numpy, parity
from torch import nn
from drawn import ORDER
SHARED, NOISE = nn.Linear(196, 2), (numpy.random.rand(), numpy.random.default_rng().random(), random.random())

@parity.model
def mine(run):
    return nn.Sequential(nn.Flatten(), SHARED) if NOISE and ORDER is not None else None

sweep = parity.Sweep("mine", parity.grid(model=mine))

if __name__ == "__main__":
    import parity.cli.entry
    parity.cli.entry.app = lambda *_, **__: print(parity.cli.lookup.find_sweep(sys.argv[0]).runs()[0].id)
    parity.main(sweep)
"""


def test_a_script_that_draws_random_numbers_gives_the_same_ids_however_it_is_started(load):
    files = {"script.py": UNSEEDED, "drawn.py": "import torch\nORDER = torch.randperm(9)"}
    expected = ids(load(files=files))
    assert ids(load(files=files)) == expected
    printed = subprocess.check_output([sys.executable, "script.py"], text=True, cwd=load.folder, env=os.environ)
    assert set(printed.split()) == expected
