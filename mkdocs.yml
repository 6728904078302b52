# Read by Zensical, through `make docs`.
site_name: Shirube
site_description: An SDK for AI agents that real people talk to.

theme:
  font: false # The site loads nothing from the network.
  features: [content.code.copy, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - first-desk.md
  - upgrading.md
  - Build:
      - agents.md
      - tools.md
      - tool-search.md
      - middleware.md
      - models.md
      - providers.md
      - requests.md
      - clouds.md
      - structured-output.md
      - handoffs.md
      - mcp.md
      - decisions.md
      - testing.md
      - evals.md
  - Keep safe:
      - guardrails.md
      - approvals.md
      - crashes.md
  - Remember:
      - sessions.md
      - long-conversations.md
      - memory.md
      - graph.md
      - knowledge.md
      - storage.md
  - Operate:
      - observing.md
      - cli.md
      - studio.md
      - conversations.md
      - serving.md
      - chat.md
      - protocols.md
      - deployment.md
  - About:
      - figures.md
      - architecture.md
      - glossary.md
      - typescript.md
      - contributing.md
  - API reference:
      - reference/shirube.md
      - reference/conversations.md
      - reference/middleware.md
      - reference/guardrails.md
      - reference/providers.md
      - reference/routing.md
      - reference/store.md
      - reference/graph.md
      - reference/knowledge.md
      - reference/mcp.md
      - reference/decisions.md
      - reference/serve.md
      - reference/temporal.md
      - reference/studio.md
      - reference/testing.md
      - reference/evals.md
