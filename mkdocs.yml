site_name: sparsedsl
site_description: A modelling language for structured sparsity, with compiled solvers and certified answers
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: tools/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
extra_css: [style.css]
hooks: [docs/tools/mathml.py]

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - A first model: index.md
  - Gallery of structures: structure-gallery.md
  - Choosing lam: selection.md
  - Derivatives and intervals: inference.md
  - Writing models:
      - The language: language.md
      - Losses: losses.md
      - Penalties: penalties.md
      - Concave penalties: concave.md
      - Groups and graphs: structures.md
      - Constraints: constraints.md
      - Graphical models: graphical.md
      - Formulas: formulas.md
      - Data frames: frames.md
      - Solving: solving.md
      - Plots: plots.md
  - New penalties:
      - Tutorial: tutorial.md
      - The protocols: extending.md
  - Large data: large-data.md
  - How it works:
      - The compiler and the solvers: solvers.md
      - The certificate: certificate.md
      - Cross-checks: cross-checks.md
  - Other packages:
      - scikit-learn: scikit-learn.md
      - Coming from cvxpy: cvxpy.md
      - Converting lam and weights: conversions.md
  - Applications:
      - Sparse coding: coding.md
      - Images and streams: images.md
      - Topics from text: topics.md
      - Multi-task learning: multitask.md
      - Taxonomies: taxonomy.md
      - Examples against baselines: gallery.md
  - Further solvers:
      - Classical: classical-solvers.md
      - Counts and greedy: greedy.md
  - Reference:
      - Language: reference/language.md
      - Losses: reference/losses.md
      - Penalties and builders: reference/penalties.md
      - Solving and selection: reference/solving.md
      - Extending: reference/extending.md
      - Estimators: reference/estimators.md
      - Coding: reference/coding.md
  - Benchmarks: benchmarks.md
  - Limits: limits.md
  - Contributing: contributing.md
