BIN := .venv/bin
PYTEST := $(BIN)/pytest --quiet
# The stamp lies among the packages, so a .venv of another Python doesn't have it.
INSTALLED := .venv/lib/python$(shell cat .python-version)/streamrl-installed

QUICK ?= tests/agents tests/engine tests/spaces tests/records tests/analysis

.PHONY: install quickstart test test-quick test-cluster lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@scripts/install .venv --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	@touch $@

quickstart: install
	$(BIN)/streamrl sweep quickstart --out runs/quickstart
	$(BIN)/streamrl report runs/quickstart

# A third process works while the tests on real Ray and W&B wait.
test: install
	$(PYTEST) --numprocesses 3 --dist worksteal
	@echo "Not run: the tests on Slurm, which are \`make test-cluster\`."

test-quick: install
	$(PYTEST) --numprocesses 2 --dist worksteal -m 'not slow and not slurm' $(QUICK)
	@echo "Not run: the tests marked slow, and those outside $(QUICK), which \`make test\` adds."

test-cluster: install
	cluster/test-cluster $(PYTEST) -m slurm tests/launch

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
