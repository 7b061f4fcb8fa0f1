PYTHON ?= python3
BIN := .venv/bin
# `make test CONSTRAINTS=` takes the newest allowed versions instead of the tested ones.
CONSTRAINTS ?= -c constraints.txt

.PHONY: sweep test test-fast lint

sweep: .venv/.installed  ## Further overrides: make sweep ARGS="data=m3_monthly"
	$(BIN)/python train.py -m $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-fast: .venv/.installed-dev  ## Only the tests that start no other process
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow and not gpu and not browser" $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) -e ".[dev]"
	touch $@ .venv/.installed
