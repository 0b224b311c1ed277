PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint test-cluster test-kills test-gpu bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/parity run demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not cluster and not soak and not slow'

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs root, and the packages that .ci/run installs.
test-cluster: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -rs -m cluster tests/cluster

test-kills: install
	$(BIN)/pytest --capture=no -m soak tests/system/test_kills.py

bench: install
	$(BIN)/python -m benchmarks.sweeps

# These two need only torch (and pytest), so they use the Python at hand where there is no .venv.
GPU_PYTHON := $(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))

test-gpu:
	$(GPU_PYTHON) -m pytest tests/gpu

bench-gpu:
	$(GPU_PYTHON) -m benchmarks.steps
