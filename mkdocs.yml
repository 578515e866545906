# `make docs` builds this into site/. Paths in `nav` start at the repository's root: see the hooks.
site_name: perfenv
strict: true
use_directory_urls: false  # so that the site can be read from disk
hooks: [docs/site/hooks.py]
exclude_docs: |
  site/*.py
  __pycache__/
extra_css: [docs/site/style.css]
watch: [README.md, CHANGELOG.md, agents, perfenv]

theme:
  name: readthedocs
  highlightjs: false  # it would load from another host

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true, pygments_style: default }
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            line_length: 100
            members: false  # a page of the reference names those that are public
            members_order: source
            merge_init_into_class: true
            docstring_options: { ignore_init_summary: true }
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: README.md
  - docs/getting-started.md
  - docs/glossary.md
  - Environments:
      - docs/environments.md
      - docs/writing-an-environment.md
      - docs/compiling.md
      - docs/checking.md
      - docs/constraints.md
  - Agents:
      - docs/choosing-an-agent.md
      - docs/agents.md
      - docs/writing-an-agent.md
      - docs/training.md
      - docs/vector-envs.md
      - docs/dfo-plus.md
      - docs/autodfo.md
      - docs/thrifty.md
      - docs/large-models.md
      - docs/parts.md
      - docs/ablation.md
      - docs/feedback.md
  - Studies:
      - docs/comparing.md
      - docs/overall.md
      - docs/scoring.md
      - docs/stable-baselines3.md
  - Shops:
      - docs/pricing-a-shop.md
      - docs/fitting-a-log.md
      - docs/ledger.md
      - docs/tables.md
  - API reference:
      - docs/reference/environments.md
      - docs/reference/problems.md
      - docs/reference/agents.md
      - docs/reference/studies.md
      - docs/reference/shops.md
  # A page that is not named here joins this last section.
  - Results and development:
      - docs/results.md
      - docs/paper.md
      - docs/speed.md
      - docs/development.md
      - CHANGELOG.md
