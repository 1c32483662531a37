PYTHON ?= python3
BIN := .venv/bin
PARALLEL ?= -n auto --maxprocesses 4 --dist worksteal

.PHONY: train test test-all test-slow test-gpu lint

train: .venv/requirements.installed
	$(BIN)/python train.py agent=sac buffer=per

test: .venv/requirements-dev.installed
	$(BIN)/python -m pytest -q $(PARALLEL) -m "not slow and not gpu"

test-slow: .venv/requirements-extras.installed
	$(BIN)/python -m pytest -q $(PARALLEL) -m "slow and not gpu"

test-all: test test-slow

test-gpu: .venv/requirements-dev.installed
	@$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'make test-gpu needs a CUDA GPU, and torch finds none.')"
	$(BIN)/python -m pytest -q -m gpu
	$(BIN)/python -m scripts.benchmark --device cuda --only sac envs --windows 1 --rounds 1 --no-compile --no-peers

lint: .venv/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(0 if sys.version_info >= (3, 11) else 'refrl needs Python 3.11 or newer. Name one: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv

.venv/%.installed: $(wildcard requirements*.txt) | $(BIN)/pip
	$(BIN)/pip install -r $*.txt
	@touch $@
