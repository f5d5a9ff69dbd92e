# Zensical reads this file. `make docs` builds the site.
site_name: agentguard
site_description: Keep an LLM agent that works in a demo working in production.
use_directory_urls: false

theme:
  font: false # so that a page fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

validation:
  links: {not_found: warn, anchors: warn}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - limitations.md
  - Guides:
      - Building an agent:
          - guides/existing-agent.md
          - guides/frameworks.md
          - guides/tools.md
          - guides/model-output.md
          - guides/open-models.md
          - guides/streams.md
          - guides/long-conversations.md
      - Keeping it safe:
          - guides/resilience.md
          - guides/limits.md
          - guides/actions.md
          - guides/business-rules.md
          - guides/false-claims.md
          - guides/content-checks.md
      - Testing it:
          - guides/testing.md
          - guides/gate.md
          - guides/comparing.md
          - guides/spreadsheets.md
      - Running it:
          - guides/production.md
          - guides/runbook.md
          - guides/policy.md
          - guides/console.md
          - guides/audit.md
          - guides/replay.md
          - guides/service.md
      - Extending agentguard:
          - guides/writing-a-check.md
          - guides/writing-a-provider.md
          - guides/writing-a-store.md
          - guides/writing-an-adapter.md
  - Reference:
      - API:
          - reference/api/index.md
          - reference/api/guard.md
          - reference/api/settings.md
          - reference/api/errors.md
          - reference/api/checks.md
          - reference/api/testing.md
          - reference/api/frameworks.md
          - reference/api/providers.md
          - reference/api/stores.md
          - reference/api/adapters.md
      - reference/commands.md
      - reference/rules.md
      - Behaviour:
          - reference/guard.md
          - reference/layers.md
          - reference/parsing.md
          - reference/open-models.md
          - reference/resilience.md
          - reference/limits.md
          - reference/actions.md
          - reference/checks.md
          - reference/testing.md
          - reference/providers.md
          - Frameworks:
              - reference/frameworks/index.md
              - reference/frameworks/ag2.md
              - reference/frameworks/autogen.md
              - reference/frameworks/crewai.md
              - reference/frameworks/langchain.md
              - reference/frameworks/mcp.md
              - reference/frameworks/openai_agents.md
              - reference/frameworks/pydantic_ai.md
              - reference/frameworks/smolagents.md
              - reference/frameworks/none.md
              - reference/frameworks/own.md
      - Operations and file formats:
          - reference/stores.md
          - reference/telemetry.md
          - reference/service.md
          - reference/policy-file.md
          - reference/audit-log.md
          - reference/suite.md
          - reference/reports.md
          - reference/benchmarks.md
  - Contributing:
      - architecture.md
      - development.md
