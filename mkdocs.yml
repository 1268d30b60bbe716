site_name: pgjax
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
plugins: [search]
markdown_extensions: [pymdownx.superfences]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: index.md
  - Basics: [concepts.md, algorithms.md, networks.md, presets.md, extending.md]
  - Tasks: [environments.md, simulators.md, finite-mdps.md, games.md]
  - Methods: [tabular.md, policy-gradients.md, deep-rl.md, baselines.md, models.md, imitation.md]
  - Experiments: [sweeps.md, versions.md, tuning.md, reports.md, papers.md, export.md, storage.md]
  - Evidence: [reproductions.md, speed.md]
  - API reference:
      - api/README.md
      - api/pg.md
      - api/algorithms.md
      - api/analysis.md
      - api/ops.md
      - api/networks.md
      - api/experience.md
      - api/exact.md
      - api/types.md
