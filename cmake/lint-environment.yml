# clang-format, clang-tidy and clangd. They are packaged only up to version 22, and read only
# BMIs of their own version, so the lint preset makes those with Clang 22 and runs nothing.
name: weft-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22
  - clang-tools=22
  - libstdcxx-devel_linux-64=16
  - cmake=4.4
  - ninja
  - catch2=3
  - range-v3=0.12
  - dlpack=1
  - nlohmann_json=3
  - cli11
  - gtest
  - libboost-headers
  - lz4-c
  - magic_enum
  - mdspan=0.6
  - mimalloc
  - mpich
  - mypy
  - nanobind>=2.9
  - numpy
  - pytest
  - python>=3.12
  - ruff
  - zstd
