PYTHON ?= python3
BIN := .venv/bin
PARALLEL ?= -n auto --maxprocesses 4 --dist worksteal
INSTALLED = $(or $(wildcard $(BIN)/python),$(PYTHON))
HAS_XDIST = $(shell $(INSTALLED) -c "import xdist; print(1)" 2>/dev/null)
# The oldest torch that pyproject.toml accepts, and the pinned one.
TORCHES := 2.11.0 $(shell sed -n 's/^torch==//p' requirements.txt)

.PHONY: train test test-all test-slow test-emulated test-simulators test-slurm test-oldest test-gpu compile-gpu baselines lint

train: .venv/requirements.installed
	$(BIN)/python train.py agent=sac buffer=per preset=fast steps=14000

test: .venv/requirements-dev.installed
	$(BIN)/python -m pytest -q $(PARALLEL) -m "not slow and not gpu"

test-slow: .venv/requirements-extras.installed
	$(BIN)/python -m pytest -q $(PARALLEL) -m "slow and not gpu"

test-emulated: .venv/requirements-extras.installed
	$(BIN)/python -m pytest -q $(PARALLEL) -m gpu -p emulated_gpu

test-simulators: .venv/simulators/installed
	PYTHONPATH=$(CURDIR)/.venv/simulators $(BIN)/python -m pytest -q $(PARALLEL) \
		$(addprefix tests/envs/test_,other_simulators.py camera.py snapshots.py)

.venv/simulators/installed: requirements-simulators.txt .venv/requirements-extras.installed
	rm -rf $(@D)
	$(BIN)/pip install --no-deps --target $(@D) -r $<
	@touch $@

test-slurm: .venv/requirements-extras.installed
	$(BIN)/python tests/support/local_slurm.py $(BIN)/python -m pytest -q tests/runner/test_slurm.py

# The oldest versions that pyproject.toml allows, in an environment of their own. test-simulators
# has the oldest MuJoCo, which the batched back end cannot use.
test-oldest: .venv/requirements-dev.installed
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct \
		-r pyproject.toml --extra sweeps $$(grep -h -e ^pytest -e ^hypothesis -e ^stable \
		-e ^mujoco requirements.txt requirements-dev.txt)
	.venv/oldest/bin/python -m pytest -q $(PARALLEL) -m "not slow and not gpu"
	.venv/oldest/bin/python -m pytest -q $(PARALLEL) -m slow tests/runner/test_sweeps.py

test-all: test test-slow test-emulated test-simulators

# It installs nothing, so that it runs with no network.
test-gpu:
	@$(INSTALLED) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'make test-gpu needs a CUDA GPU, and torch finds none.')"
	$(INSTALLED) -m pytest -q $(if $(HAS_XDIST),$(PARALLEL)) -m "gpu and not slow"
	$(INSTALLED) -m scripts.benchmark --device cuda --only gpu

compile-gpu: $(TORCHES:%=.venv/cuda-%/installed)
	for torch in $(TORCHES); do .venv/cuda-$$torch/bin/python tests/compile_for_h100.py || exit; done

.venv/cuda-%/installed: requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install torch===$* $$(grep -v -e '^#' -e '^torch' requirements.txt)
	@touch $@

baselines: .venv/requirements.installed
	$(BIN)/python -m scripts.reproduce._docs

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
