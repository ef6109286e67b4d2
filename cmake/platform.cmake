# Finds the GPU runtime for WEFT_PLATFORM, and defines weft_platform and weft_enable_kernels.

set(WEFT_PLATFORM host CACHE STRING "What weft::Gpu is: host (emulated), amd or nvidia")
set_property(CACHE WEFT_PLATFORM PROPERTY STRINGS host amd nvidia)
set(WEFT_GPU_ARCHITECTURES "" CACHE STRING "GPU architectures to compile for, such as sm_80;sm_90 or gfx942")

add_library(weft_platform INTERFACE)
target_include_directories(weft_platform INTERFACE "${CMAKE_CURRENT_LIST_DIR}/../modules/include")

# CMake does not look in the compiler's own system root, and warns. The linker does.
set(CUDAToolkit_rt_LIBRARY -lrt CACHE STRING "How the static CUDA runtime links librt")

if(WEFT_PLATFORM STREQUAL "nvidia")
  find_package(CUDAToolkit REQUIRED)
  set(language cuda)
  set(architectures sm_90)
  set(offload_flags "--cuda-path=${CUDAToolkit_LIBRARY_ROOT}" -Wno-unknown-cuda-version)
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_NVIDIA)
  target_compile_options(weft_platform INTERFACE "-idirafter${CMAKE_CURRENT_LIST_DIR}/../modules/include/nvidia")
  target_link_libraries(weft_platform INTERFACE CUDA::cudart_static)
elseif(WEFT_PLATFORM STREQUAL "amd")
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
  find_path(WEFT_HIP_ROOT include/hip/hip_runtime.h HINTS ENV ROCM_PATH PATHS /opt/rocm /usr
            DOC "ROCm, or the prefix of libamdhip64-dev" REQUIRED)
  find_library(WEFT_HIP_LIBRARY amdhip64 HINTS "${WEFT_HIP_ROOT}"
               PATH_SUFFIXES lib lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu REQUIRED)
  find_path(WEFT_HIP_DEVICE_LIBRARIES ocml.bc HINTS "${WEFT_HIP_ROOT}" "${compiler_folder}/.."
            PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode REQUIRED)
  set(language hip)
  set(architectures gfx90a gfx942 gfx1100)
  set(offload_flags "--rocm-path=${WEFT_HIP_ROOT}" "--rocm-device-lib-path=${WEFT_HIP_DEVICE_LIBRARIES}")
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
  target_compile_options(weft_platform INTERFACE "-idirafter${WEFT_HIP_ROOT}/include")
  target_link_libraries(weft_platform INTERFACE "${WEFT_HIP_LIBRARY}")
  # The compiler's libstdc++ must be found before an older one that lies beside libamdhip64.
  target_link_options(weft_platform INTERFACE "LINKER:-rpath,${compiler_folder}/../lib" LINKER:--allow-shlib-undefined)
elseif(WEFT_PLATFORM STREQUAL "host")
  target_compile_definitions(weft_platform INTERFACE WEFT_PLATFORM_HOST)
else()
  message(FATAL_ERROR "weft: WEFT_PLATFORM is \"${WEFT_PLATFORM}\"; it must be host, amd or nvidia.")
endif()

if(NOT WEFT_PLATFORM STREQUAL "host" AND NOT WEFT_LINT_ONLY)
  if(WEFT_GPU_ARCHITECTURES)
    set(architectures ${WEFT_GPU_ARCHITECTURES})
  endif()
  list(JOIN architectures "," architectures)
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
    "${CMAKE_COMMAND}" -DLANGUAGE=${language} -DARCHITECTURES=${architectures} "-DFLAGS_FILE=${flags_file}"
    -DREVISION=${revision} -P "${launcher}" --)
endif()

# Compiles the C++ sources of `target` for a real GPU as well, if the platform has one.
function(_weft_compile_for_gpu target)
  set_property(TARGET ${target} PROPERTY CXX_SCAN_FOR_MODULES ON)
  get_property(launcher GLOBAL PROPERTY WEFT_OFFLOAD_LAUNCHER)
  if(launcher)
    set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER ${launcher})
  endif()
endfunction()

# Has Clang compile the target's .cu and .hip files, unless the project's own nvcc or hipcc does so for a real GPU.
function(_weft_adopt_kernel_sources target)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.(cu|hip)$")
  foreach(source IN LISTS sources)
    set(language CUDA)
    set(header cuda_runtime.h)
    if(source MATCHES "\\.hip$")
      set(language HIP)
      set(header hip/hip_runtime.h)
    endif()
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}")
    if(WEFT_PLATFORM STREQUAL "host" OR NOT language IN_LIST languages)
      set_property(SOURCE "${source}" TARGET_DIRECTORY ${target} PROPERTY LANGUAGE CXX)
    endif()
    if(WEFT_PLATFORM STREQUAL "host")
      set_property(SOURCE "${source}" TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS
                   -DWEFT_EMULATOR_KERNEL_SOURCE -include ${header})
    endif()
  endforeach()
endfunction()

# Lets the sources of `target` launch kernels, and have __global__ functions of their own.
function(weft_enable_kernels target)
  _weft_compile_for_gpu(${target})
  # At the end of the folder, when the target has all its sources.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL _weft_adopt_kernel_sources [[${target}]])")
  get_property(launcher TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER)
  if(TARGET weft_emulate AND NOT WEFT_LINT_ONLY AND NOT launcher MATCHES "weft_emulate")
    set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
                 "$<TARGET_FILE:weft_emulate>" "${CMAKE_CXX_COMPILER}" ${launcher})
    add_dependencies(${target} weft_emulate)
    # Not target_link_libraries, which would fix the signature that the project may use for this target.
    set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES weft_emulator)
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES "$<BUILD_INTERFACE:$<LINK_ONLY:weft_emulator>>")
  endif()
endfunction()
