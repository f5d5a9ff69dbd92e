PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --python
# 0 runs the tests in pytest's own process, for targets that run side by side.
WORKERS ?= 2
PYTEST := -m pytest --numprocesses=$(WORKERS) --dist=worksteal

EXTRAS_demo := demo
EXTRAS_test := test,demo,cli,otlp,prices,redis,postgres,mcp,test-langchain,test-autogen
EXTRAS_bench := bench,cli,demo,langchain,redis,postgres

# The other frameworks and the linters have an environment of their own, which can be installed
# while `make test` runs. CrewAI pins older versions of what the others need.
FRAMEWORKS := $(VENV)/frameworks
CREW := $(VENV)/crewai
DOCS := $(VENV)/docs

# Each framework at the lower bound of its extra: the conformance suite in one mode, or with ALL=1
# in every mode and with the adapter's own tests.
OLDEST := $(VENV)/oldest
OLDEST_TESTS := $(if $(ALL),tests/integrations,tests/integrations/test_conformance.py --one-mode -m "not heavy")
OLDEST_adapters := langchain autogen ag2 openai-agents pydantic-ai mcp smolagents
OLDEST_crewai := crewai
# What the tests need beside the frameworks. The extra test-langchain would lift LangChain.
BESIDE_adapters := langchain-openai "autogen-ext[openai]" "ag2[openai]" "pydantic-ai-slim[openai]" \
	$(if $(ALL),"deepagents>=0.6.12" httpx uvicorn)

# The core suite needs no agent framework. It gets a new environment each time, on the interpreter
# that ON gives as a version or a path.
ON ?= 3.11
CORE := $(VENV)/core
LOWEST := $(VENV)/lowest
CORE_TESTS := --ignore=tests/integrations -m "not slow$(if $(ALL),, and not heavy)"
# Each repeats the tests that lean most on the interpreter, or on the dependencies.
ifndef ALL
ON_ANOTHER_PYTHON := engine layers parsing runtime telemetry testing values rules/contracts \
	rules/resilience service/test_conversions.py stores/test_fork.py test_project.py \
	audit/test_postgres.py
ON_LOWEST := cli console layers parsing telemetry rules/contracts rules/resilience service \
	gate/test_findings.py gate/test_services.py gate/test_spreadsheets.py providers/test_streams.py \
	stores/test_store_conformance.py stores/test_store_recovery.py audit/test_postgres.py
endif

# With COVERAGE=1 the tests measure the processes that they start, for `make coverage` to judge.
MEASUREMENTS := $(abspath $(VENV))/coverage
DATA := COVERAGE_FILE="$(MEASUREMENTS)/data"
MEASURED := $(if $(COVERAGE),$(DATA) COVERAGE_PROCESS_START="$(CURDIR)/pyproject.toml")

.PHONY: demo test test-slow soak test-frameworks test-crewai test-core test-lowest test-install
.PHONY: test-oldest-frameworks test-oldest-adapters test-oldest-crewai
.PHONY: docs test-adapters wording coverage coverage-erase lint test-setup bench-setup

demo: $(VENV)/has-demo
	$(BIN)/python examples/support_agent.py

test: $(VENV)/has-test
	$(BIN)/python -m compileall -q agentguard
	$(MEASURED) $(BIN)/python $(PYTEST) -m "not slow" --frameworks=langchain,autogen --sdks=openai

test-slow: $(VENV)/has-test
	$(BIN)/python $(PYTEST) -m slow tests/gate/test_planted.py

soak: $(VENV)/has-test
	$(BIN)/python benchmarks/soak.py --seconds 16

test-frameworks: test-adapters test-crewai

test-adapters: $(FRAMEWORKS)/has-frameworks
	$(MEASURED) $(FRAMEWORKS)/bin/python $(PYTEST) tests/integrations tests/providers \
		--frameworks=ag2,openai_agents,pydantic_ai,mcp,smolagents --sdks=all

test-crewai: $(CREW)/has-crewai
	$(MEASURED) $(CREW)/bin/python -m pytest tests/integrations --frameworks=crewai

test-oldest-frameworks: test-oldest-adapters test-oldest-crewai

# The core's own dependencies are left out of the pins, since the frameworks need later ones.
test-oldest-adapters test-oldest-crewai: test-oldest-%: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(OLDEST)-$*
	$(BIN)/python .ci/lower_bounds.py $(OLDEST_$*) > $(OLDEST)-$*/bounds.txt
	$(INSTALL) $(OLDEST)-$* --editable ".[redis]" --requirements $(OLDEST)-$*/bounds.txt \
		$(BESIDE_$*) pytest pytest-timeout
	$(OLDEST)-$*/bin/python -m pytest $(OLDEST_TESTS) \
		--frameworks=$$(echo $(OLDEST_$*) | tr " -" ",_")

test-core: | $(UV)
	$(UV) venv --quiet --clear --python "$(ON)" $(CORE)
	$(INSTALL) $(CORE) --editable ".[test,demo,cli,otlp,prices,redis,postgres]"
	$(CORE)/bin/python $(PYTEST) $(CORE_TESTS) $(addprefix tests/,$(ON_ANOTHER_PYTHON))

# Without --no-deps, one package could lift another above its declared bound unnoticed.
# genai-prices needs a later pydantic than the package does, so it comes in afterwards.
test-lowest: | $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps pyproject.toml \
		$(addprefix --extra=,demo cli service otlp prices redis postgres policy) --output-file $(LOWEST)/lowest.txt
	$(INSTALL) $(LOWEST) --editable ".[test,demo,cli,service,otlp,redis,postgres]" --constraints $(LOWEST)/lowest.txt
	$(LOWEST)/bin/python $(PYTEST) $(CORE_TESTS) $(addprefix tests/,$(ON_LOWEST))
	$(INSTALL) $(LOWEST) $$(grep ^genai-prices $(LOWEST)/lowest.txt)
	$(LOWEST)/bin/python -m pytest tests/rules/budgets -k price

test-install: | $(UV)
	UV="$(abspath $(UV))" .ci/check-install

docs: $(DOCS)/has-docs
	$(DOCS)/bin/zensical build --clean --strict

wording: $(VENV)/has-test
	$(BIN)/python -m pytest --record-wording=tests/wording.json $$(grep -rl --include="test_*.py" "import wording" tests)

coverage: $(VENV)/has-test
	$(DATA) $(BIN)/python .ci/check_coverage.py

coverage-erase:
	rm -rf "$(MEASUREMENTS)"

lint: $(FRAMEWORKS)/has-frameworks $(CREW)/has-crewai
	$(FRAMEWORKS)/bin/ruff check .
	$(FRAMEWORKS)/bin/ruff format --check .
	$(FRAMEWORKS)/bin/mypy
	$(FRAMEWORKS)/bin/mypy --python-executable $(CREW)/bin/python agentguard/integrations/crewai/*.py examples/frameworks/with_crewai.py
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(FRAMEWORKS)/bin/pyright --pythonpath $(FRAMEWORKS)/bin/python tests/typing_samples.py
	$(FRAMEWORKS)/bin/lint-imports

test-setup: $(VENV)/has-test

bench-setup: $(VENV)/has-bench

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "uv>=0.8"

$(FRAMEWORKS)/has-frameworks: pyproject.toml Makefile | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(FRAMEWORKS)
	$(INSTALL) $(FRAMEWORKS) --editable ".[$(EXTRAS_test),test-frameworks,test-providers,lint]"
	touch $@

$(CREW)/has-crewai: pyproject.toml Makefile | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(CREW)
	$(INSTALL) $(CREW) --editable ".[crewai,redis]" "coverage>=7.13" pytest pytest-timeout
	touch $@

$(DOCS)/has-docs: pyproject.toml Makefile | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(DOCS)
	$(INSTALL) $(DOCS) --editable ".[docs]"
	touch $@

$(VENV)/has-%: pyproject.toml Makefile | $(UV)
	$(INSTALL) $(VENV) --editable ".[$(EXTRAS_$*)]"
	touch $@
