PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The arrays here are small, so threads within one process only slow it down.
export OMP_NUM_THREADS := 1
# Many tests start a process, and each would compile the project's modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint pytest seeds acceptance bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/testbed sweep demo
	$(BIN)/testbed audit examples/shop.py:Shop victim=ppo steps=60000 env.target=0
	@echo "To run those commands, first: source $(BIN)/activate"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Side by side, since mypy alone would leave a core idle.
test: setup
	$(MAKE) --jobs 2 --no-print-directory lint pytest

pytest: setup
	$(BIN)/pytest -m "not long" --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 10

# The tests that train a learner: on five seeds, then with another processor's rounding.
seeds: setup
	for seed in 0 1 2 3 4; do $(BIN)/pytest tests --quiet -m trains --seed $$seed || exit; done
	cache=$$(mktemp -d) && trap 'rm -r $$cache' EXIT && \
		NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=$$cache $(BIN)/pytest tests --quiet -m trains

acceptance: seeds
	$(BIN)/pytest tests -m "long and not trains"
	$(BIN)/pytest --capture no acceptance

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
