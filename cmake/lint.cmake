# A reduced BMI lacks the bodies of functions that are not inline, which clang-tidy must see too.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  file(GLOB_RECURSE interfaces modules/*.cppm)
  list(FILTER interfaces EXCLUDE REGEX /prelude/)
  file(GLOB folders modules/*/CMakeLists.txt)
  list(TRANSFORM folders REPLACE /CMakeLists.txt "")
  set_property(SOURCE ${interfaces} DIRECTORY ${folders} APPEND PROPERTY COMPILE_OPTIONS -fno-modules-reduced-bmi)
endif()

# Gives clang-tidy and clangd a command for each source that the build leaves out. None is compiled.
if(WEFT_PLATFORM STREQUAL "host")
  add_library(lint_only OBJECT tools/lint-interfaces.cpp tests/exchange/dlpack_library.cpp tests/exchange/fuzz_npy_header.cpp
              tests/package/consumer.cpp tests/package/imports.cu tests/package/own_module.cpp tests/package/runtime_consumer.cpp)
  target_sources(lint_only PRIVATE FILE_SET CXX_MODULES FILES tests/package/own_module.cppm)
  weft_enable_kernels(lint_only)
  target_link_libraries(lint_only PRIVATE weft::catch2)
  find_package(CUDAToolkit)
  if(CUDAToolkit_FOUND)
    add_library(lint_only_with_toolkit OBJECT examples/foreign/dense_layer_test.cpp)
    weft_enable_kernels(lint_only_with_toolkit)
    target_link_libraries(lint_only_with_toolkit PRIVATE weft::catch2 weft::weft CUDA::toolkit)
  endif()
else()
  find_package(CUDAToolkit REQUIRED)
  set(kernels benchmarks/compile_time/with_thrust.cu benchmarks/support/cub_peers.cpp examples/foreign/add_bias.cu
              benchmarks/emulator/kernels.cu examples/loose_wait.cu tests/package/kernel.cu)
  file(GLOB machine_tests tests/machine/*.cu tests/emulator/*.cu tests/emulator/corpus/*.cu)
  list(APPEND kernels ${machine_tests})
  cmake_path(GET WEFT_NVCC PARENT_PATH nvcc_folder)
  set_property(SOURCE tests/machine/cutlass_gemms.cu PROPERTY COMPILE_FLAGS
               "-idirafter ${nvcc_folder}/../include -DCUTLASS_SM90_COLLECTIVE_BUILDER_SUPPORTED")
  add_library(lint_only OBJECT ${kernels} benchmarks/support/cupti_peer.cpp)
  target_link_libraries(lint_only PRIVATE CUDA::toolkit)
  set_property(TARGET lint_only PROPERTY CXX_SCAN_FOR_MODULES OFF)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX
    COMPILE_OPTIONS "-xcuda;--cuda-host-only;--cuda-path=${CUDAToolkit_LIBRARY_ROOT};-Wno-unknown-cuda-version")
  # Clang's host pass knows neither managed variables nor clusters.
  set_property(SOURCE ${machine_tests} APPEND PROPERTY COMPILE_OPTIONS -Wno-ignored-attributes -D_CG_HAS_CLUSTER_GROUP)

  file(GLOB hip_kernels tests/*/*.hip)
  add_library(lint_only_hip OBJECT ${hip_kernels} tools/to_ptx/amd_library.cpp)
  set_property(TARGET lint_only_hip PROPERTY CXX_SCAN_FOR_MODULES OFF)
  set_property(SOURCE tools/to_ptx/amd_library.cpp PROPERTY COMPILE_OPTIONS --target=amdgcn-amd-amdhsa -nogpulib)
  target_include_directories(lint_only_hip PRIVATE modules/include)
  set_source_files_properties(${hip_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
    "-xhip;--cuda-host-only;-nogpulib;--rocm-path=${WEFT_ROCM};-idirafter${WEFT_ROCM}/include;-includeweft/hip_language.hpp;-DLANES=64;-DHIP_ENABLE_WARP_SYNC_BUILTINS;-Wno-deprecated-declarations;-Wno-uninitialized")
endif()
target_link_libraries(lint_only PRIVATE weft::weft)
