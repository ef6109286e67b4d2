# nvcc and CUDA's headers, for `weft run`. They stand apart from the toolchain, since nvcc needs a GCC of its own.
name: weft-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.2
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-profiler-api
  - cuda-nvtx-dev
  - gxx=14
  - cutlass=4.3 # for tests
