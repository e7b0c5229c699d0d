PYTHON ?= python3
VENV ?= .venv
PINS ?=
TESTS ?=
BIN := $(VENV)/bin

.PHONY: install demo test test-slow test-lowest lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]" $(PINS)
	touch $@

demo: install
	mkdir -p demo
	$(BIN)/eigm fit examples/growth.csv --model elo-growth -o demo/growth.eigm
	$(BIN)/eigm trace demo/growth.eigm examples/growth.csv -o demo/abilities.csv
	head -n 6 demo/abilities.csv
	$(BIN)/eigm compare examples/growth.csv --models elo-growth,elo,glmm,dynamic-rasch \
		--reference reference --report demo/report.html

test: install
	$(BIN)/python -m pytest -q -n auto --dist loadfile -m "not slow"

test-slow: install
	$(BIN)/python -m pytest -q -n auto --dist loadfile -m slow $(TESTS)

# The quick tests, with each dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(MAKE) test VENV=.venv-lowest PINS="$$($(PYTHON) .ci/lowest-versions.py)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
