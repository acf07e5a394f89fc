# `make demo` and `make test` set up .venv first, and again when pyproject.toml changes.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -p no:cacheprovider
BACKENDS := tensorflow jax torch
export TF_CPP_MIN_LOG_LEVEL ?= 2

# Most of the tests' time is compilation, so XLA optimises only the examples, which train for long.
QUICK_XLA := --xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true

# TensorFlow never frees a compiled program, so each group of tests has a process of its own.
GROUP_layers := tests/layers tests/ops
GROUP_models := tests/models tests/inference tests/saving
GROUP_other := $(addprefix --ignore=,$(GROUP_layers) $(GROUP_models) tests/test_examples.py)
JOBS := $(foreach backend,$(BACKENDS),$(backend)-layers $(backend)-models $(backend)-other)
RUN_JOB = KERAS_BACKEND=$(firstword $(subst -, ,$*)) XLA_FLAGS="$(QUICK_XLA)" $(PYTEST) $(GROUP_$(lastword $(subst -, ,$*)))
FLOORS_PYTEST = XLA_FLAGS="$(QUICK_XLA)" .venv/floors/bin/pytest -q -m "not slow" -W ignore::DeprecationWarning

.PHONY: demo test test-floors test-slow test-examples lint docs benchmark gpu test-gpu $(JOBS:%=test-%) $(JOBS:%=slow-%)

demo: .venv/plain
	$(BIN)/keras-sinc reproduce --models sinc gcn gin sir --seeds 1 --epochs 80 --out runs/demo

test: .venv/dev
	$(MAKE) --jobs=2 --output-sync $(JOBS:%=test-%) lint docs

test-slow: .venv/dev
	$(MAKE) --jobs=2 --output-sync test-examples $(JOBS:%=slow-%)

$(JOBS:%=test-%): test-%: .venv/dev
	$(RUN_JOB) -m "not slow"

# pytest exits with 5 if a group has no slow test on this backend.
$(JOBS:%=slow-%): slow-%: .venv/dev
	$(RUN_JOB) -m slow || test $$? = 5

test-examples: .venv/dev
	KERAS_BACKEND=jax $(PYTEST) tests/test_examples.py

# The tests that need neither torch nor an extra, on the versions in floors.txt.
test-floors:
	$(PYTHON) -m venv .venv/floors
	.venv/floors/bin/pip install --quiet --constraint floors.txt --editable '.[jax,rdkit]' hypothesis pytest
	KERAS_BACKEND=tensorflow $(FLOORS_PYTEST) tests/training/test_fit.py tests/saving/test_export.py
	KERAS_BACKEND=jax $(FLOORS_PYTEST) tests/training/test_fit.py
	KERAS_BACKEND=jax $(FLOORS_PYTEST) --any-backend tests/io tests/graph --ignore tests/io/test_pyg.py -k "not pyg and not graph_tensor"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev
	$(BIN)/mkdocs build --strict --quiet

benchmark: .venv/dev
	$(BIN)/python -m benchmarks

# These two need an environment with JAX's and torch's GPU builds, and the extras `benchmark` and `dev`.
gpu:
	$(PYTHON) -m benchmarks.gpu

test-gpu:
	for backend in jax torch; do KERAS_BACKEND=$$backend $(PYTHON) -m pytest -q -m "not slow" tests/ops tests/layers tests/training || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/plain: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[jax,torch,tfgnn,onnx,rdkit,benchmark,dev]' torch==2.13.0
	touch $@
