PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# CrewAI pins older versions of what the other frameworks need.
CREW := $(VENV)/crewai

EXTRAS_demo := demo
EXTRAS_test := test,demo,cli,otlp,prices,redis,test-langchain,test-autogen
EXTRAS_frameworks := test,test-frameworks
EXTRAS_lint := lint
EXTRAS_bench := bench,cli,demo,langchain,redis

.PHONY: demo test test-slow test-frameworks lint bench-setup

demo: $(VENV)/has-demo
	$(BIN)/python examples/support_agent.py

test: $(VENV)/has-test
	$(BIN)/python -m compileall -q agentguard
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -m "not slow" --frameworks=langchain,autogen

test-slow: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses=2 -m slow tests/gate

test-frameworks: $(VENV)/has-test $(VENV)/has-frameworks $(CREW)/has-crewai
	$(BIN)/python -m pytest tests/frameworks --numprocesses=2 --frameworks=ag2,openai_agents,pydantic_ai,mcp
	$(CREW)/bin/python -m pytest tests/frameworks --frameworks=crewai

lint: $(VENV)/has-test $(VENV)/has-frameworks $(CREW)/has-crewai $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-executable $(CREW)/bin/python agentguard/integrations/crewai/*.py examples/frameworks/with_crewai.py
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright --pythonpath $(BIN)/python tests/typing_samples.py
	$(BIN)/lint-imports

bench-setup: $(VENV)/has-bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(CREW)/has-crewai: pyproject.toml Makefile | $(BIN)/python
	$(PYTHON) -m venv $(CREW)
	$(CREW)/bin/python -m pip install --quiet --editable ".[crewai,redis]" pytest pytest-timeout
	touch $@

$(VENV)/has-%: pyproject.toml Makefile | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS_$*)]"
	touch $@
