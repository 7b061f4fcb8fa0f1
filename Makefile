PYTHON ?= python3
BIN := .venv/bin
# `make test CONSTRAINTS=` takes the newest allowed versions instead of the tested ones.
CONSTRAINTS ?= -c constraints.txt
# The tests start hundreds of interpreters, and an editable install leaves the source uncompiled.
PYTEST := $(BIN)/python -m compileall -q src && $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: sweep test test-system test-fast lint gpu-check gpu-bundle

sweep: .venv/.installed  ## Further overrides: make sweep ARGS="data=m3_monthly"
	$(BIN)/python train.py -m $(ARGS)

test: .venv/.installed-dev
	$(PYTEST) -m "not system" $(ARGS)

test-system: .venv/.installed-dev  ## The others: a browser, PostgreSQL, several hosts, pretend GPUs and the fault drill
	$(PYTEST) -m system $(ARGS)

test-fast: .venv/.installed-dev  ## Only the tests that start no other process
	$(PYTEST) -m "not slow and not gpu and not system" $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With a bundle in .whl, the machine's own Python runs it and no network is needed.
gpu-check: $(if $(wildcard .whl),,.venv/.installed-dev)  ## The CUDA tests and benchmarks, in under nine minutes
	$(if $(wildcard .whl),$(PYTHON),$(BIN)/python) benchmarks/gpu_check.py $(ARGS)

gpu-bundle: .venv/.installed-dev  ## Download into .whl what gpu-check needs on an offline host
	$(BIN)/python benchmarks/gpu_bundle.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) -e ".[sweeper]"
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) -e ".[sweeper,dev]"
	touch $@ .venv/.installed
