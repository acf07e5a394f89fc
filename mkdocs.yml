site_name: keras-sinc
site_description: Graph neural networks for Keras 3, built around SINC-GCN

theme:
  name: material

validation:
  anchors: warn

nav:
  - Getting started: index.md
  - tutorials.md
  - idea.md
  - commands.md
  - graphs.md
  - data.md
  - tfgnn.md
  - training.md
  - tasks.md
  - hetero.md
  - layers.md
  - large.md
  - serving.md
  - migrating.md
  - results.md
  - performance.md
  - limits.md
  - design.md
  - api.md

exclude_docs: |
  results/*/table.md
  !results/paper/table.md
not_in_nav: results/paper/table.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.arithmatex:
      generic: true

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-chtml.js
