# Finds the GPU runtime for WEFT_PLATFORM, and defines weft_platform.

set(WEFT_PLATFORM host CACHE STRING "What weft::Gpu is: host (emulated), amd or nvidia")
set_property(CACHE WEFT_PLATFORM PROPERTY STRINGS host amd nvidia)
set(WEFT_GPU_ARCHITECTURES "" CACHE STRING "GPU architectures to compile for, such as sm_80;sm_90 or gfx942")

set(WEFT_MACHINE_DIR "$ENV{WEFT_MACHINE_DIR}" CACHE PATH "A build folder or prefix of this weft whose PTX machine is built, to save building another")
option(WEFT_AMD_ON_MACHINE "Build the amd platform's kernels for the PTX machine, and not for a card")

include("${CMAKE_CURRENT_LIST_DIR}/architectures.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/vendors.cmake")
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH weft_root)
_weft_write_vendor_names("${CMAKE_CURRENT_BINARY_DIR}/include")

add_library(weft_platform INTERFACE)
target_include_directories(weft_platform INTERFACE "${weft_root}/modules/include" "${CMAKE_CURRENT_BINARY_DIR}/include")

# Another language's compiler brings the folder of its own libstdc++ to the link, and that one may be older.
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.so OUTPUT_VARIABLE standard_library
                OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET standard_library PARENT_PATH standard_library_folder)
if(standard_library_folder)
  target_link_options(weft_platform INTERFACE "$<HOST_LINK:-L${standard_library_folder}>")
endif()

# CMake does not look in the compiler's own system root, and warns. The linker does.
set(CUDAToolkit_rt_LIBRARY -lrt CACHE STRING "How the static CUDA runtime links librt")

# The other vendor's headers, which map its usual names onto this one's.
set(spellings "${weft_root}/modules/include/${WEFT_PLATFORM}")

if(WEFT_PLATFORM STREQUAL "nvidia")
  find_package(CUDAToolkit REQUIRED)
  set(route cuda)
  set(offload_flags "--cuda-path=${CUDAToolkit_LIBRARY_ROOT}" -Wno-unknown-cuda-version)
  # With PTX, the driver can compile the kernels for a newer GPU.
  list(APPEND offload_flags --cuda-include-ptx=all -Xcuda-fatbinary --compress-all)
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_NVIDIA)
  target_include_directories(weft_platform SYSTEM INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${spellings}>")
  target_compile_options(weft_platform INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${spellings}>")
  if(CMAKE_CUDA_RUNTIME_LIBRARY STREQUAL "Shared") # `weft run` can then stand in for it
    target_link_libraries(weft_platform INTERFACE CUDA::cudart)
  else()
    target_link_libraries(weft_platform INTERFACE CUDA::cudart_static)
  endif()
elseif(WEFT_PLATFORM STREQUAL "amd" AND WEFT_AMD_ON_MACHINE)
  if(NOT WEFT_ROCM)
    message(FATAL_ERROR "weft: WEFT_AMD_ON_MACHINE needs the headers of ROCm 6 or later. Install libamdhip64-dev, or set WEFT_ROCM.")
  endif()
  set(route hip-on-machine)
  set(WEFT_GPU_ARCHITECTURES gfx942)
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_AMD __HIP_PLATFORM_AMD__)
  target_compile_options(weft_platform INTERFACE "-idirafter${WEFT_ROCM}/include" "-idirafter${spellings}")
elseif(WEFT_PLATFORM STREQUAL "amd")
  find_path(WEFT_HIP_ROOT include/hip/hip_runtime.h HINTS ENV ROCM_PATH PATHS /opt/rocm /usr
            DOC "ROCm, or the prefix of libamdhip64-dev" REQUIRED)
  find_library(WEFT_HIP_LIBRARY amdhip64 HINTS "${WEFT_HIP_ROOT}"
               PATH_SUFFIXES lib lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu REQUIRED)
  if(NOT WEFT_HIP_DEVICE_LIBRARIES)
    message(FATAL_ERROR "weft: ROCm's device libraries were not found. Install rocm-device-libs, or set WEFT_HIP_DEVICE_LIBRARIES.")
  endif()
  _weft_hip_version(hip_version "${WEFT_HIP_ROOT}")
  # Left alone, Clang writes the newest form of a kernel, which an older runtime cannot load.
  set(code_object_version 6)
  if(hip_version VERSION_LESS 6.0)
    set(code_object_version 4)
  elseif(hip_version VERSION_LESS 6.3)
    set(code_object_version 5)
  endif()
  message(STATUS "weft: HIP ${hip_version}, code object version ${code_object_version}, and the device libraries in "
                 "${WEFT_HIP_DEVICE_LIBRARIES}")
  set(route hip)
  set(offload_flags "--rocm-path=${WEFT_HIP_ROOT}" "--rocm-device-lib-path=${WEFT_HIP_DEVICE_LIBRARIES}")
  list(APPEND offload_flags -mcode-object-version=${code_object_version})
  list(APPEND offload_flags -DHIP_ENABLE_WARP_SYNC_BUILTINS)
  # The newer driver hands bitcode to lld, which must then be as new as Clang.
  list(APPEND offload_flags --no-offload-new-driver)
  # Not every build of Clang has the bundler, and another version's serves.
  find_program(WEFT_OFFLOAD_BUNDLER clang-offload-bundler NO_DEFAULT_PATH
               HINTS "${compiler_folder}" "${WEFT_HIP_ROOT}/llvm/bin" /usr/lib/llvm-19/bin)
  if(NOT WEFT_OFFLOAD_BUNDLER)
    message(FATAL_ERROR "weft: clang-offload-bundler was not found. Install ROCm or Debian's clang-tools-19, "
                        "or set WEFT_OFFLOAD_BUNDLER.")
  endif()
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/tools")
  file(CREATE_LINK "${WEFT_OFFLOAD_BUNDLER}" "${CMAKE_CURRENT_BINARY_DIR}/tools/clang-offload-bundler" SYMBOLIC)
  list(APPEND offload_flags "-B${CMAKE_CURRENT_BINARY_DIR}/tools")
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_AMD __HIP_PLATFORM_AMD__)
  # Last on the path, because the folder may be /usr/include, whose C library is not the compiler's.
  target_compile_options(weft_platform INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${WEFT_HIP_ROOT}/include>"
                         "$<$<COMPILE_LANGUAGE:CXX,HIP>:-idirafter${spellings}>")
  target_link_libraries(weft_platform INTERFACE "${WEFT_HIP_LIBRARY}")
  # The compiler's libstdc++ must be found before an older one that lies beside libamdhip64.
  target_link_options(weft_platform INTERFACE "LINKER:-rpath,${compiler_folder}/../lib" LINKER:--allow-shlib-undefined)
elseif(WEFT_PLATFORM STREQUAL "host")
  set(route host)
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_HOST)
  # They come after every include folder, so a source that finds a vendor's header there keeps that one.
  set(folders "${weft_root}/modules/include/missing")
  if(WEFT_CUDA_INCLUDE_DIR)
    set(folders "${WEFT_CUDA_INCLUDE_DIR}" "${WEFT_CUDA_INCLUDE_DIR}/cccl")
  endif()
  if(WEFT_ROCM AND WEFT_HIP_DEVICE_LIBRARIES)
    list(APPEND folders "${WEFT_ROCM}/include")
    target_compile_definitions(weft_platform INTERFACE __HIP_PLATFORM_AMD__ ihipStream_t=CUstream_st ihipEvent_t=CUevent_st)
  else()
    list(APPEND folders "${weft_root}/modules/include/nvidia")
    message(STATUS "weft: the headers of ROCm 6 or later were not found, so a HIP source is built as CUDA, and only for waves of 32")
  endif()
  list(TRANSFORM folders REPLACE .+ "$<$<COMPILE_LANGUAGE:CXX>:-idirafter\\0>")
  target_compile_options(weft_platform INTERFACE ${folders})
else()
  message(FATAL_ERROR "weft: WEFT_PLATFORM is \"${WEFT_PLATFORM}\"; it must be host, amd or nvidia.")
endif()

if(NOT WEFT_PLATFORM STREQUAL "host")
  _weft_choose_architectures(weft_architectures)
  list(JOIN weft_architectures "," weft_architectures)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/launcher.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/targets.cmake")
