# Each target sets up what it needs in .venv, from nothing but Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-models lint

demo: $(VENV)/.examples
	$(BIN)/python examples/embed_sentences.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n 2

test-models: $(VENV)/.dev
	$(BIN)/python -m pip install -q torch==2.13.0 transformers
	$(BIN)/python -m pytest -q -m models

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The stamp's name is the extra to install.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
