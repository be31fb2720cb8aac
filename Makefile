PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test test-cluster lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/streamrl sweep quickstart --out runs/quickstart
	$(BIN)/streamrl report runs/quickstart

test: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

test-cluster: install
	cluster/test-cluster $(BIN)/pytest --quiet -m slurm tests/launch/test_on_slurm.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
