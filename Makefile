PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# CrewAI pins older versions of what the other frameworks need.
CREW := $(VENV)/crewai

EXTRAS_demo := demo
EXTRAS_test := test,demo,cli,otlp,prices,redis,mcp,test-langchain,test-autogen
EXTRAS_core := test-core
EXTRAS_frameworks := test,test-frameworks
EXTRAS_lint := lint
EXTRAS_bench := bench,cli,demo,langchain,redis

# The core suite needs no agent framework. It gets a new environment each time, on the interpreter
# that ON gives as a version or a path.
ON ?= 3.11
CORE := $(VENV)/core
CORE_CREATE := $(BIN)/uv venv --quiet --clear --python "$(ON)" $(CORE)
CORE_INSTALL := $(BIN)/uv pip install --quiet --python $(CORE)
CORE_PYTEST := $(CORE)/bin/python -m pytest --ignore=tests/integrations -m "not slow"
# Without --no-deps, one package could lift another above its declared bound unnoticed.
LOWEST := $(BIN)/uv pip compile --quiet --python $(CORE) --resolution lowest-direct --no-deps pyproject.toml

# With COVERAGE=1 the tests measure every process that they start, for `make coverage` to judge.
MEASUREMENTS := $(abspath $(VENV))/coverage
DATA := COVERAGE_FILE="$(MEASUREMENTS)/data"
MEASURED := $(if $(COVERAGE),$(DATA) COVERAGE_PROCESS_START="$(CURDIR)/pyproject.toml")

.PHONY: demo test test-slow soak test-frameworks test-core test-lowest coverage coverage-erase lint bench-setup

demo: $(VENV)/has-demo
	$(BIN)/python examples/support_agent.py

test: $(VENV)/has-test
	$(BIN)/python -m compileall -q agentguard
	$(MEASURED) $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -m "not slow" --frameworks=langchain,autogen

test-slow: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses=2 -m slow tests/gate

soak: $(VENV)/has-test
	$(BIN)/python benchmarks/soak.py --seconds 16

test-frameworks: $(VENV)/has-test $(VENV)/has-frameworks $(CREW)/has-crewai
	$(MEASURED) $(BIN)/python -m pytest tests/integrations --numprocesses=2 --frameworks=ag2,openai_agents,pydantic_ai,mcp
	$(MEASURED) $(CREW)/bin/python -m pytest tests/integrations --frameworks=crewai

test-core: $(VENV)/has-core
	$(CORE_CREATE)
	$(CORE_INSTALL) --editable ".[test,demo,cli,otlp,prices,redis]"
	$(CORE_PYTEST) --numprocesses=2 --dist=loadfile

# genai-prices needs a later pydantic than the package does, so it comes in afterwards.
test-lowest: $(VENV)/has-core
	$(CORE_CREATE)
	$(LOWEST) $(addprefix --extra=,demo cli service otlp prices redis) --output-file $(CORE)/lowest.txt
	$(CORE_INSTALL) --editable ".[test,demo,cli,service,otlp,redis]" --constraints $(CORE)/lowest.txt
	$(CORE_PYTEST) --numprocesses=2 --dist=loadfile
	$(CORE_INSTALL) $$(grep ^genai-prices $(CORE)/lowest.txt)
	$(CORE_PYTEST) tests/rules/budgets/test_stored.py -k price

coverage: $(VENV)/has-test
	$(DATA) $(BIN)/python .ci/check_coverage.py

coverage-erase:
	rm -rf "$(MEASUREMENTS)"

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
	$(CREW)/bin/python -m pip install --quiet --editable ".[crewai,redis]" "coverage>=7.13" pytest pytest-timeout
	touch $@

$(VENV)/has-%: pyproject.toml Makefile | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS_$*)]"
	touch $@
