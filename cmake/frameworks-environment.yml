# PyTorch and Triton, for the tests of the Python package.
name: weft-frameworks
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu=2.10
  - triton=3.6
  - hypothesis
  - ml_dtypes
  - numpy
  - pytest
