site_name: brainprep
site_dir: build/docs
use_directory_urls: false  # so that the pages open from disk
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: /tools/
hooks: [docs/tools/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 3
extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Experiment and Step have fields, which are in no signature.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            members: false
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

nav:
  - Tutorial: tutorial.md
  - Process scans: [input.md, running.md, review.md, qc.md, edits.md, longitudinal.md, import.md]
  - Use the results: [store.md, stats.md, norms.md, atlases.md, export.md, training.md, pretraining.md]
  - Scale and extend: [cluster.md, engines.md, own-rules.md]
  - For reviewers: [validation.md, methods.md, benchmarks.md, papers.md]
  - Reference: [commands.md, python.md, store-format.md, architecture.md]
