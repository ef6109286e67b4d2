# Finds the GPU runtime for WEFT_PLATFORM, and defines weft_platform.

set(WEFT_PLATFORM host CACHE STRING "What weft::Gpu is: host (emulated), amd or nvidia")
set_property(CACHE WEFT_PLATFORM PROPERTY STRINGS host amd nvidia)
set(WEFT_GPU_ARCHITECTURES "" CACHE STRING "GPU architectures to compile for, such as sm_80;sm_90 or gfx942")

include("${CMAKE_CURRENT_LIST_DIR}/architectures.cmake")

add_library(weft_platform INTERFACE)
target_include_directories(weft_platform INTERFACE "${CMAKE_CURRENT_LIST_DIR}/../modules/include")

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
set(spellings "${CMAKE_CURRENT_LIST_DIR}/../modules/include/${WEFT_PLATFORM}")

if(WEFT_PLATFORM STREQUAL "nvidia")
  find_package(CUDAToolkit REQUIRED)
  set(language cuda)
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
elseif(WEFT_PLATFORM STREQUAL "amd")
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
  find_path(WEFT_HIP_ROOT include/hip/hip_runtime.h HINTS ENV ROCM_PATH PATHS /opt/rocm /usr
            DOC "ROCm, or the prefix of libamdhip64-dev" REQUIRED)
  find_library(WEFT_HIP_LIBRARY amdhip64 HINTS "${WEFT_HIP_ROOT}"
               PATH_SUFFIXES lib lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu REQUIRED)
  # The compiler's own come first, since they know every architecture that it does.
  find_path(WEFT_HIP_DEVICE_LIBRARIES ocml.bc HINTS "${compiler_folder}/.." "${WEFT_HIP_ROOT}"
            PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH REQUIRED)
  file(STRINGS "${WEFT_HIP_ROOT}/include/hip/hip_version.h" hip_version REGEX "define HIP_VERSION_(MAJOR|MINOR) ")
  string(REGEX REPLACE "^[^0-9]*([0-9]+)[^0-9]+([0-9]+)$" "\\1.\\2" hip_version "${hip_version}")
  # Left alone, Clang writes the newest form of a kernel, which an older runtime cannot load.
  set(code_object_version 6)
  if(hip_version VERSION_LESS 6.0)
    set(code_object_version 4)
  elseif(hip_version VERSION_LESS 6.3)
    set(code_object_version 5)
  endif()
  message(STATUS "weft: HIP ${hip_version}, code object version ${code_object_version}, and the device libraries in "
                 "${WEFT_HIP_DEVICE_LIBRARIES}")
  set(language hip)
  set(offload_flags "--rocm-path=${WEFT_HIP_ROOT}" "--rocm-device-lib-path=${WEFT_HIP_DEVICE_LIBRARIES}")
  list(APPEND offload_flags -mcode-object-version=${code_object_version})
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
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_HOST)
else()
  message(FATAL_ERROR "weft: WEFT_PLATFORM is \"${WEFT_PLATFORM}\"; it must be host, amd or nvidia.")
endif()

if(NOT WEFT_PLATFORM STREQUAL "host")
  _weft_choose_architectures(weft_architectures)
  list(JOIN weft_architectures "," weft_architectures)
endif()

if(NOT WEFT_PLATFORM STREQUAL "host" AND NOT WEFT_LINT_ONLY)
  # Kernels are optimised unless a flag says otherwise, as nvcc's are. libstdc++'s assertions call abort, which a GPU lacks.
  list(APPEND offload_flags -Xarch_device -O3 -Xarch_device -Wp,-U_GLIBCXX_ASSERTIONS,-D_GLIBCXX_NO_ASSERTIONS)
  list(JOIN offload_flags "\"\n\"" offload_flags)
  set(flags_file "${CMAKE_CURRENT_BINARY_DIR}/offload.rsp")
  file(CONFIGURE OUTPUT "${flags_file}" CONTENT "\"${offload_flags}\"\n")

  # Ninja sees only the command line, so a hash there makes an edit to either file rebuild every BMI.
  set(launcher "${CMAKE_CURRENT_LIST_DIR}/offload_launcher.cmake")
  file(READ "${launcher}" launcher_text)
  string(MD5 revision "${launcher_text}${offload_flags}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${launcher}")
  set_property(GLOBAL PROPERTY WEFT_OFFLOAD_LAUNCHER
    "${CMAKE_COMMAND}" -DLANGUAGE=${language} -DARCHITECTURES=${weft_architectures} "-DFLAGS_FILE=${flags_file}"
    -DREVISION=${revision} -P "${launcher}" --)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/targets.cmake")
