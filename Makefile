PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

EXTRAS_demo := demo
EXTRAS_test := test,demo,cli,otlp,prices,redis
EXTRAS_lint := lint
EXTRAS_bench := bench,demo,redis

.PHONY: demo test lint bench-setup

demo: $(VENV)/has-demo
	$(BIN)/python examples/support_agent.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-setup: $(VENV)/has-bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml Makefile | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS_$*)]"
	touch $@
