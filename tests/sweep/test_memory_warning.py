"""A run that is forecast not to fit in memory is announced before any time is spent on it."""

import json
from dataclasses import replace

from parity.sweep import forecast
from tests.support import runs

CPU = forecast.Device("core", 0, 0, 1e10, 1e10, 1e10, 1e-6)
HUGE = {"conv_layers": 4, "kernels": 8192, "batch_size": 65_536}


def test_plan_warns_with_or_without_json(parity, monkeypatch):
    monkeypatch.setattr(forecast, "local_device", lambda: CPU)
    words = [word for name, value in HUGE.items() for word in ("--set", f"{name}={value}")]
    parity("plan", "demo", *words)
    assert "36 runs may run out of memory" in parity.warnings and "TB, and this machine has" in parity.warnings
    assert json.loads(parity("plan", "demo", *words, "--json"))["shortage"]["runs"] == 36 and parity.warnings
    assert json.loads(parity("plan", "demo", "--json"))["shortage"] is None and not parity.warnings


def test_run_warns_as_it_starts(capsys):
    from parity.cli.progress import ProgressView

    with ProgressView("mine") as view:
        view.starting(1, forecast.forecast(runs(**HUGE), CPU))
    assert "1 run may run out of memory" in capsys.readouterr().err


def test_a_run_is_compared_with_the_memory_that_it_will_use(monkeypatch):
    monkeypatch.setattr(forecast, "local_memory", lambda: 2e9)
    gpu, svm = replace(CPU, gpus=1, gpu_memory=80e9), runs(model="svm")
    assert forecast.forecast(runs(kernels=512, batch_size=8192), gpu).shortage is None
    assert forecast.forecast(runs(**HUGE), gpu).shortage.available_bytes == 80e9
    assert forecast.forecast(svm, gpu).shortage.available_bytes == 2e9
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert forecast.forecast(svm, gpu).shortage is None
