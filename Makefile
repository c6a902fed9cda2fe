PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
JOBS := 4

# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test check check-wheels lint format demo kafka schemas simulate chaos bench bench-bulk bench-connectors bench-crowds bench-kafka bench-rewinds bench-scale bench-search bench-service replay-bfcl lock

test: lint
	$(BIN)/pytest -n 3 --dist loadfile

check: lint
	$(BIN)/pytest -n $(JOBS) --dist loadfile -m "not slow"

check-wheels:
	$(MAKE) check VENV=.venv-$(notdir $(PYTHON)) INSTALL_OPTIONS="--only-binary :all:"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

demo: $(INSTALLED)
	$(BIN)/rollback-ledger demo

kafka: $(INSTALLED)
	$(BIN)/python tools/kafka/broker.py

schemas: $(INSTALLED)
	$(BIN)/python schemas/generate.py

simulate: $(INSTALLED)
	$(BIN)/python -m tests.simulation --runs 100000

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos --log sqlite
	$(BIN)/python -m tests.chaos --log kafka
	$(BIN)/python -m tests.chaos --log kafka --servers 2

bench: $(INSTALLED) .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed .venv-peers/bin/python

bench-bulk: $(INSTALLED)
	$(BIN)/python -m benchmarks.bulk

bench-connectors: $(INSTALLED)
	$(BIN)/python -m benchmarks.workspace
	$(BIN)/python -m benchmarks.hooks
	$(BIN)/python -m benchmarks.postgres

bench-search: $(INSTALLED)
	$(BIN)/python -m benchmarks.search

bench-crowds: $(INSTALLED)
	$(BIN)/python -m benchmarks.crowds

bench-kafka: $(INSTALLED)
	$(BIN)/python -m benchmarks.kafka_scale

bench-rewinds: $(INSTALLED)
	$(BIN)/python -m benchmarks.rewinds

bench-service: $(INSTALLED)
	$(BIN)/python -m benchmarks.service

bench-scale: $(INSTALLED)
	$(BIN)/python -m benchmarks.scale

.venv-peers/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-peers/bin/python --group bench
	touch $@

replay-bfcl: $(INSTALLED) .venv-bfcl/.installed
	$(BIN)/python -m tests.replay .venv-bfcl

# Its back ends need only mpmath. The rest of its dependencies are for calling models.
.venv-bfcl/.installed: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python --target .venv-bfcl bfcl-eval==2026.3.23 mpmath==1.4.1
	touch $@

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml -o requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt uv

$(INSTALLED): pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(INSTALL_OPTIONS) -r requirements-dev.txt -e .
	touch $@
