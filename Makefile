PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable
# Without cached bytecode, each command of an editable install would compile the whole package.
unexport PYTHONDONTWRITEBYTECODE
# Idle threads must not spin while other workers need the cores. tests/conftest.py groups and orders the tests.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest
PARALLEL_TESTS := $(PYTEST) --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-full test-cluster lint docs benchmarks lock

demo: .venv/.product demo/input/dataset_description.json
	$(BIN)/brainprep run demo/input demo/output

demo/input/dataset_description.json: | .venv/.product
	rm -rf demo/input
	$(BIN)/brainprep simulate demo/input

test: .venv/.dev
	$(BIN)/brainprep templates
	$(PARALLEL_TESTS) -m "not full and not cluster"

# The cluster's tests are skipped without `.ci/cluster up`.
test-full: .venv/.dev
	$(BIN)/brainprep templates
	$(PARALLEL_TESTS)

# Needs `.ci/cluster up`.
test-cluster: .venv/.dev
	$(PYTEST) -m "not full" tests/cluster

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build

benchmarks: .venv/.benchmarks .venv-peer/.ready .venv-norms/.ready
	$(BIN)/brainprep templates
	$(BIN)/python -m benchmarks

# Pins what is installed here. It is a constraints file, so each platform takes only what it needs.
lock: .venv/.dev .venv/.benchmarks
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+cpu$$//' > requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@ .venv/.product

.venv-peer/.ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet --requirement $<
	touch $@

.venv-norms/.ready:
	$(PYTHON) -m venv .venv-norms
	.venv-norms/bin/pip install --quiet pcntoolkit==1.3.0
	touch $@
