# Zensical reads this file. Build the site with .ci/docs.
site_name: culpable
site_description: Tells you which agent, or which handoff, made a multi-agent run go wrong.
use_directory_urls: false # So that the links also work in a folder, with no server.

nav:
  - Quickstart: quickstart.md
  - Reading a verdict: verdicts.md
  - The judge: judge.md
  - Contracts, checks and guards: checks.md
  - Detectors and baselines: detectors.md
  - LangGraph: langgraph.md
  - Other frameworks and traces: frameworks.md
  - Proving a fix: fixing.md
  - Scores and reports: scores.md
  - Production and formats: production.md
  - Measurements: measurements.md
  - Architecture: architecture.md
  - API reference: api.md

theme:
  font: false # The default loads fonts from another host.
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  invalid_links: true
  invalid_link_anchors: true

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src, adapters]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warnings: false # It would not find the keywords of `agent`, which are in an overload.
            docstring_section_style: list
            extensions: [.ci/docs_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
