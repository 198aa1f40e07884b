PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The example configuration starts servers that live in the virtual environment.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run demo test test-all lint lint-page peers rivals bench chaos soak

run: $(INSTALLED)
	@$(BIN)/hermes-actors run --config examples/gateway.yaml

demo: $(INSTALLED)
	@$(BIN)/hermes-actors demo

# Compiled first, or where Python may not cache bytecode each of the tests' processes would do that.
test: $(INSTALLED)
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 3 --dist worksteal -m 'not slow'

test-all: $(INSTALLED)
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

# The console's JavaScript and CSS. `ARGS=--write` mends what it can.
lint-page: peers
	.peers/bin/node .peers/page/node_modules/@biomejs/biome/bin/biome check --error-on-warnings $(ARGS)

peers: $(INSTALLED)
	tests/peers/install

rivals: peers
	benchmarks/install

bench: rivals
	$(BIN)/python -m compileall -q src
	for each in rivals payloads embedding writes console teams growth links editors runtime replicas bridge search jobs; do $(BIN)/python -m benchmarks.$$each || exit; done

chaos: rivals
	$(BIN)/python -m benchmarks.faults

soak: peers
	$(BIN)/python -m tests.soak --seconds 1200

# Set-up talks on stderr, because stdout may be carrying MCP.
$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv >&2
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' >&2
	@touch $@
