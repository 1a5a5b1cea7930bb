PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-fast lint bench chaos

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/portfolio demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest

test-fast: lint
	$(BIN)/pytest -m "not slow" --numprocesses auto

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

KILLS ?= 100
SEED ?= 0
chaos: $(INSTALLED)
	$(BIN)/python -m tests.acceptance.chaos --kills $(KILLS) --seed $(SEED)
