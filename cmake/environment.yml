# The toolchain that cmake/workflow provisions. After a change to any of these files, run tools/lock.
name: weft
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=23
  - clang-scan-deps=23
  - compiler-rt=23
  - lld=22
  - libstdcxx-devel_linux-64=16
  - cmake=4.4
  - ninja
  - catch2=3
  - range-v3=0.12
  - dlpack=1
  - nlohmann_json=3 # for safetensors files and timings
  - cli11 # for the weft command
  - lz4-c=1.9.4 # for fat binaries
  - lz4-c-static=1.9.4
  - zstd-static
  - rocm-device-libs # for the amd preset on a machine without ROCm
  # The Python package.
  - libboost-headers>=1.87 # for PFR
  - magic_enum
  - nanobind>=2.9
  - pip
  - python>=3.12
  - scikit-build-core>=1.0
  # Tests, benchmarks and examples only.
  - doxygen
  - gtest
  - mdspan=0.6
  - mimalloc
  - ml_dtypes
  - mpich
  - numpy
  - pytest
  - safetensors
