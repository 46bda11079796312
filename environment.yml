# From a checkout: conda env create -f environment.yml
# conda-forge has cyipopt prebuilt, with a current IPOPT.
name: mpcc-hybrid
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cyipopt
  - numba
  - numpy
  - scipy
  - pandas
  - matplotlib-base
  - pip
  - pip:
      - .
