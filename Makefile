# Each target sets up what it needs in .venv, from nothing but Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test conformance test-models bench lint

demo: $(VENV)/.examples
	$(BIN)/python examples/embed_sentences.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n 2

conformance: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n 2 -m conformance

test-models: $(VENV)/.peers
	$(BIN)/python -m pytest -q -m models

bench: $(VENV)/.peers
	$(BIN)/python benchmarks/run.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/python -m pip install -q torch==2.13.0 transformers onnxscript
	touch $@

# The stamp's name is the extra to install.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e '.[$*]'
	$(BIN)/python -m compileall -q src
	touch $@
