# From a checkout: conda env create -f environment.yml
# conda-forge has cyipopt prebuilt, with a current IPOPT.
name: mpcc-hybrid
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cyipopt
  - numba>=0.62,<0.69  # as in pyproject.toml, or pip would replace it
  - numpy
  - scipy
  - pandas
  - matplotlib-base
  - pip
  - pip:
      - .
