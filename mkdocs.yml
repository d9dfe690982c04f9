site_name: deepkernels
site_description: Neural tangent kernels and convolutional kernel networks for small data.
theme:
  name: material
  font: false
nav:
  - Start: index.md
  - Tables: [tables.md, reading.md, validation.md, analysis.md]
  - Images: [images.md, few-shot.md, super-resolution.md, retrieval.md]
  - Research: [kernels.md, gallery.md, fast-kernels.md, networks.md, scale.md]
  - Benchmarks:
      - benchmarks.md
      - benchmarks/tables.md
      - benchmarks/validation.md
      - benchmarks/images.md
      - benchmarks/few-shot.md
      - benchmarks/photos.md
      - benchmarks/speed.md
      - benchmarks/papers.md
  - Reference: [api.md, commands.md, files.md, glossary.md, architecture.md, extending.md]
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_[^_]", "!^__(?!call__)"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
