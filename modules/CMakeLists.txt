# The library alone. The installed package adds this folder to the consumer's build.
cmake_minimum_required(VERSION 3.25...4.3)

include(../cmake/requirements.cmake)
find_package(range-v3 REQUIRED GLOBAL)
find_package(nlohmann_json 3.9 REQUIRED GLOBAL)
include(../cmake/platform.cmake)

# Defines weft::<name> from the current folder.
#   INTERFACES       the module and its partitions
#   HOST_INTERFACES  those that only SOURCES import, and that so need no GPU pass
#   SOURCES          implementation units for the host alone
#   KERNELS          implementation units that launch kernels
#   IMPORTS          the weft modules that it imports
function(_weft_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "INTERFACES;HOST_INTERFACES;SOURCES;KERNELS;IMPORTS")
  list(APPEND module_INTERFACES ${module_HOST_INTERFACES})
  add_library(weft_${name} STATIC EXCLUDE_FROM_ALL ${module_SOURCES} ${module_KERNELS})
  add_library(weft::${name} ALIAS weft_${name})
  target_sources(weft_${name} PUBLIC FILE_SET CXX_MODULES FILES ${module_INTERFACES})
  set_property(SOURCE ${module_HOST_INTERFACES} ${module_SOURCES} APPEND PROPERTY COMPILE_DEFINITIONS WEFT_NO_KERNELS)
  list(TRANSFORM module_IMPORTS PREPEND weft_)
  target_link_libraries(weft_${name} PUBLIC weft_platform ${module_IMPORTS})
  target_compile_features(weft_${name} PUBLIC cxx_std_20)
  set_property(TARGET weft_${name} PROPERTY POSITION_INDEPENDENT_CODE ON)
  # A consumer's debug build should not slow down weft's kernels and pools, nor its warning flags trip over them.
  # These go on the sources: if a target's options differ from its importer's, CMake 4.4 builds its BMIs a second time.
  if(NOT weft_IS_TOP_LEVEL)
    set_property(SOURCE ${module_INTERFACES} ${module_SOURCES} ${module_KERNELS}
                 APPEND PROPERTY COMPILE_OPTIONS -w $<$<CONFIG:,Debug>:-O2>)
  endif()
  # weft must see NaN, and round as written, whatever the project's flags are.
  # -fno-fast-math would also change -fmath-errno, on which a module and its importer must agree.
  set_property(SOURCE ${module_INTERFACES} ${module_SOURCES} ${module_KERNELS}
               APPEND PROPERTY COMPILE_OPTIONS -fno-finite-math-only -fno-unsafe-math-optimizations -Wno-nan-infinity-disabled)
  _weft_compile_for_gpu(weft_${name})
endfunction()

# Lets a source include nlohmann's JSON. On the source alone, since a target with options of its own gets BMIs of its own.
function(_weft_use_json source)
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -O1
    "-idirafter$<JOIN:$<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>,;-idirafter>")
endfunction()

foreach(module prelude core numeric layout runtime memory tensor kernel algorithm quantize io guards reference compare timer
               cases testing weft)
  add_subdirectory(${module})
endforeach()

find_package(Catch2 3.7.1 QUIET GLOBAL) # before that, four failures exit as a skip does
if(Catch2_FOUND OR TARGET Catch2::Catch2)
  add_subdirectory(catch2)
else()
  message(STATUS "weft: Catch2 3.7.1 or later was not found, so there is no weft::catch2")
endif()
