PYTHON ?= python3
VENV ?= .venv
WORKERS ?= auto
BIN = $(VENV)/bin

# BLAS threads spin against pytest's own workers, and tiles are too small to gain from them.
export OPENBLAS_NUM_THREADS = 1
# The suite starts hundreds of interpreters, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint suite benchmarks

# The second run is meant to fail: pytest exits with 1 when tests fail, and only then.
demo: $(VENV)/.has-test
	$(BIN)/pytest example_kernels --nki-device=trn2 --nki-backend=emulator
	@printf '\n\nNow a fault, a wrong number and a slowdown, on purpose, each at its line.\n\n'
	$(BIN)/pytest example_kernels/failing_on_purpose.py --nki-device=trn2 --nki-backend=emulator \
		--quiet --tb=short -rN; test $$? -eq 1

test: lint suite

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

suite: $(VENV)/.has-dev
	$(BIN)/pytest --nki-backend=emulator --numprocesses=$(WORKERS) --dist=worksteal

benchmarks: $(VENV)/.has-test
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
