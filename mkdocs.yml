# `make docs` gathers the pages in build/manual, and builds them into build/site. The README's table has the same order.
site_name: outfold
docs_dir: build/manual/pages
site_dir: build/site
use_directory_urls: false
exclude_docs: __pycache__/
hooks: [docs/api_page.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/manual/source]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_", "!^(held|local|spark)_rates$", "!^snapshot$"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: README.md
  - Tutorial: docs/tutorial.md
  - Tasks:
      - Start from a raw table: docs/init.md
      - Work on one machine: docs/local-frames.md
      - Use scikit-learn: docs/scikit-learn.md
      - Cross-validate a model: docs/cross-validation.md
      - Choose a scheme: docs/schemes.md
      - Encode rows against a history: docs/spines.md
      - Run jobs: docs/jobs.md
      - Audit, tune and monitor: docs/checks.md
      - Keep and update versions: docs/rate-table.md
      - Late labels, deletes and missed days: docs/changing-rows.md
      - Follow a table: docs/sync.md
      - Serve new rows: docs/serving.md
      - Serve live rates: docs/live.md
      - Publish to a warehouse: docs/warehouses.md
      - Feed a feature store: docs/feature-stores.md
      - Deploy:
          - spark-submit: docs/spark-submit.md
          - Spark Connect: docs/connect.md
          - Airflow: docs/airflow.md
          - Databricks: docs/databricks.md
          - Spark ML pipelines: docs/pipelines.md
          - MLflow: docs/mlflow.md
  - Reference:
      - The spec: docs/spec.md
      - Python API: api.md
      - The stored format: docs/format.md
      - Input files: docs/files.md
      - Storage: docs/storage.md
      - Spark releases: docs/spark-releases.md
      - Changelog: CHANGELOG.md
  - Explanation:
      - Method: docs/method.md
      - Quality: docs/quality.md
      - Performance: docs/performance.md
      - Architecture: docs/architecture.md
      - Contributing: CONTRIBUTING.md
