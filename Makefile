PYTHON ?= python3
BIN := .venv/bin
# `make test CONSTRAINTS=` takes the newest allowed versions instead of the tested ones.
CONSTRAINTS ?= -c constraints.txt

.PHONY: sweep test test-fast lint gpu-check gpu-bundle

sweep: .venv/.installed  ## Further overrides: make sweep ARGS="data=m3_monthly"
	$(BIN)/python train.py -m $(ARGS)

# The tests start hundreds of interpreters, and an editable install leaves the source uncompiled.
test: .venv/.installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-fast: .venv/.installed-dev  ## Only the tests that start no other process
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow and not gpu and not browser" $(ARGS)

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
