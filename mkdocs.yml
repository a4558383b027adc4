site_name: sporo
site_dir: build/site
strict: true
use_directory_urls: false # so that the site opens from a folder
hooks: [tools/docs/hooks.py]
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
  navigation_depth: 2
markdown_extensions: [{ codehilite: { noclasses: true, guess_lang: false } }, { toc: { permalink: true } }]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Installing: installing.md
  - Tutorial: tutorial.md
  - Changelog: changelog.md
  - Guides:
      - training.md
      - layers.md
      - sparse.md
      - data.md
      - data-files.md
      - graph-mode.md
      - custom-operators.md
      - gpu.md
      - parallel.md
      - dashboard.md
      - diagnosis.md
      - deployment.md
      - language-models.md
  - Coming from elsewhere:
      - mindspore-code.md
      - differences.md
      - from-pytorch.md
  - Internals:
      - performance.md
      - benchmarks.md
      - formats.md
      - architecture.md
      - kernels.md
      - contributing.md
