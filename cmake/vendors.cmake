# Finds what Clang needs to compile kernels for the PTX machine. Neither vendor's libraries are needed.
include("${CMAKE_CURRENT_LIST_DIR}/vendor_names.cmake")

if(DEFINED ENV{WEFT_NVCC} AND DEFINED CACHE{WEFT_CUDA_INCLUDE_DIR} AND NOT WEFT_CUDA_INCLUDE_DIR)
  unset(WEFT_NVCC CACHE) # an earlier run found one that does not serve
endif()
find_program(WEFT_NVCC NAMES "$ENV{WEFT_NVCC}" nvcc PATHS /usr/local/cuda/bin DOC "The nvcc that `weft run` builds with, and whose headers the machine takes")
cmake_path(GET WEFT_NVCC PARENT_PATH nvcc_folder)
set(cuda_folders "${nvcc_folder}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux" "${nvcc_folder}/../targets/sbsa-linux" "${nvcc_folder}/..")
function(_weft_check_cuda result folder)
  file(STRINGS "${folder}/cuda_runtime_api.h" version REGEX "define CUDART_VERSION +13[0-9][0-9][0-9]")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(WEFT_CUDA_INCLUDE_DIR cublasLt.h NO_DEFAULT_PATH PATHS ${cuda_folders} PATH_SUFFIXES include VALIDATOR _weft_check_cuda)
if(WEFT_CUDA_INCLUDE_DIR)
  find_path(WEFT_CUDA_ROOT nvvm/libdevice NO_DEFAULT_PATH PATHS ${cuda_folders})
endif()

# Sets `result` to the version of the HIP under a prefix, such as 6.4.
function(_weft_hip_version result root)
  file(STRINGS "${root}/include/hip/hip_version.h" version REGEX "define HIP_VERSION_(MAJOR|MINOR) ")
  string(REGEX REPLACE "^[^0-9]*([0-9]+)[^0-9]+([0-9]+)$" "\\1.\\2" version "${version}")
  set(${result} ${version} PARENT_SCOPE)
endfunction()

function(_weft_check_rocm result root)
  _weft_hip_version(version "${root}")
  if(version VERSION_LESS 6.0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(WEFT_ROCM include/hip/hip_version.h NO_DEFAULT_PATH PATHS ENV WEFT_ROCM ENV ROCM_PATH /opt/rocm /usr
          VALIDATOR _weft_check_rocm DOC "ROCm 6 or later, or the prefix of its headers, for the PTX machine")
# The compiler's own come first, since they know every architecture that it does.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
find_path(WEFT_HIP_DEVICE_LIBRARIES ocml.bc HINTS "${compiler_folder}/.." "${WEFT_HIP_ROOT}" "${WEFT_ROCM}" ENV ROCM_PATH PATHS /opt/rocm /usr
          PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)

# Sets `result` to the launcher's settings that say where those are (tools/launcher/settings.hpp).
function(_weft_vendor_settings result)
  set(settings "compiler=${CMAKE_CXX_COMPILER}" "cuda=${WEFT_CUDA_ROOT}")
  if(WEFT_ROCM AND WEFT_HIP_DEVICE_LIBRARIES)
    list(APPEND settings "rocm=${WEFT_ROCM}" "device_libraries=${WEFT_HIP_DEVICE_LIBRARIES}")
  endif()
  set(${result} ${settings} PARENT_SCOPE)
endfunction()
