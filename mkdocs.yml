site_name: mpcc_hybrid
theme: readthedocs
nav:
  - index.md
  - Tutorial: tutorial.md
  - From data to a model: [data.md, models.md, fitting.md, training.md, report.md]
  - From a model to a controller: [control.md, economics.md, tuning.md, export.md]
  - Complementarity problems: [mpcc.md, equilibria.md, pyomo.md]
  - Reference: [reference.md, cli.md, model-file.md, systems.md, theory.md, benchmarks.md, architecture.md]
validation:
  links:
    not_found: ignore  # Some lead out of docs/. The tests check them all.
    anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            docstring_options: {warn_missing_types: false}
