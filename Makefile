PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock
COMPOSE ?= $(shell command -v docker-compose || echo docker compose)
# A file's tests stay together, in order, since they share its servers.
PARALLEL ?= --numprocesses=logical --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.PHONY: serve test lint test-tools test-compose stress bench gpu generate lock

serve: $(VENV)/.server  ## Serve on 127.0.0.1. Flags go in ARGS.
	$(BIN)/tensorops serve $(ARGS)

test: $(VENV)/.dev  ## All tests that need only Python.
	$(BIN)/python -m compileall -q client service tests
	$(BIN)/pytest $(PARALLEL) $(ARGS)

lint: $(VENV)/.dev  ## Style, types, import rules, and that generated code is current.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

test-tools: $(VENV)/.dev  ## Tests with other programs, which .ci/run installs.
	$(BIN)/pytest -m 'tools and not stress' $(ARGS)

test-compose: $(VENV)/.dev  ## Build the image, and test the compose stack.
	$(COMPOSE) build tensorops
	$(BIN)/pytest --compose -m stack $(ARGS)

stress: $(VENV)/.dev  ## 100,000 mixed calls, and longer fuzzing.
	$(BIN)/pytest -m stress --capture=no $(ARGS)

bench: $(VENV)/.dev  ## Sections go in ARGS.
	$(BIN)/python -m benchmarks $(ARGS)

gpu: $(VENV)/.dev  ## The tests and benchmarks on a GPU. It fails without one.
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU')"
	$(BIN)/pytest -k cuda
	$(BIN)/python -m benchmarks gpu

generate: $(VENV)/.dev  ## After a change to a .proto file.
	$(BIN)/python scripts/generate.py

lock:  ## Move every dependency but torch to its newest allowed release.
	PYTHON=$(PYTHON) scripts/lock.sh

$(BIN)/pip:
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 or later is needed')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable '.[server]'
	touch $@

$(VENV)/.dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable '.[server,dev]'
	touch $@ $(VENV)/.server
