PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint test-cluster test-gpu bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/parity run demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not cluster'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-cluster: install
	$(BIN)/pytest -m cluster

bench: install
	$(BIN)/python -m benchmarks.sweeps

# These two need only torch (and pytest), so they use the Python at hand where there is no .venv.
GPU_PYTHON := $(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))

test-gpu:
	$(GPU_PYTHON) -m pytest tests/gpu

bench-gpu:
	$(GPU_PYTHON) -m benchmarks.gpu
