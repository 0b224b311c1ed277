import os
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.user_code.differential")
# Before torch is imported: tests run side by side, and a worker has one thread too.
os.environ["OMP_NUM_THREADS"] = "1"
# Measurements are shared between tests but kept out of the user's cache. Downloaded weights stay where they are.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"))
os.environ["XDG_CACHE_HOME"] = str(Path(tempfile.gettempdir()) / f"parity-tests-cache-{os.getuid()}")
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PARITY_STORE", "PARITY_WEIGHTS"):
    os.environ.pop(name, None)


@pytest.fixture
def registries(tmp_path_factory):
    """Lets a test add models and optimizers of its own, and removes them afterwards."""
    from parity.core.registry import REGISTRIES
    from parity.user_code.ownership import location

    before, loaded = {registry.role: dict(registry.users) for registry in REGISTRIES.values()}, set(sys.modules)
    yield
    # Another test's script may have files of the same names.
    for name in sys.modules.keys() - loaded:
        if (location(sys.modules[name]) or "").startswith(str(tmp_path_factory.getbasetemp())):
            del sys.modules[name]
    for role, kept in before.items():
        REGISTRIES[role].users = kept


@pytest.fixture
def parity(tmp_path, monkeypatch, capsys):
    """Calls a command in this process, in an empty folder. Gives what it printed, or its error."""
    from parity.cli import main

    def call(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["parity", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        output, call.warnings = capsys.readouterr()
        assert stop.value.code == code, output + call.warnings
        return call.warnings if code else output

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return call
