# Python comes from conda-forge. Everything else is listed once, in pyproject.toml.
name: tableball
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip:
      - --editable .[dev]
