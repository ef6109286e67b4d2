# Turns a device pass's bitcode into PTX for the machine.
string(REGEX MATCH "^[0-9]+" clang_major "${CMAKE_CXX_COMPILER_VERSION}")
find_path(WEFT_LLVM_INCLUDE_DIR llvm-c/Core.h HINTS "${compiler_folder}/../include" /usr/lib/llvm-${clang_major}/include
          DOC "The folder that holds LLVM's C headers, of version 22 or later")
find_library(WEFT_LLVM_LIBRARY LLVM-${clang_major} HINTS "${compiler_folder}/../lib" DOC "The libLLVM of the compiler's version")
if(NOT WEFT_LLVM_INCLUDE_DIR OR NOT WEFT_LLVM_LIBRARY)
  _weft_lack_machine_part("LLVM's C headers, of version 22 or later, and the compiler's libLLVM")
  return()
endif()

add_executable(weft_to_ptx EXCLUDE_FROM_ALL main.cpp slicing.cpp users_code.cpp $<TARGET_OBJECTS:weft_retarget>)
target_include_directories(weft_to_ptx PRIVATE ../../modules/emulator)
target_include_directories(weft_to_ptx SYSTEM PRIVATE "${WEFT_LLVM_INCLUDE_DIR}")
target_link_libraries(weft_to_ptx PRIVATE "${WEFT_LLVM_LIBRARY}")
target_compile_options(weft_to_ptx PRIVATE -O0) # its time is LLVM's
set_target_properties(weft_to_ptx PROPERTIES CXX_SCAN_FOR_MODULES OFF RUNTIME_OUTPUT_DIRECTORY "$<1:${machine_folder}>")

add_custom_command(OUTPUT "${machine_folder}/amd_library.bc" DEPENDS amd_library.cpp VERBATIM
  COMMAND "${CMAKE_CXX_COMPILER}" --no-default-config --target=amdgcn-amd-amdhsa -std=c++20 -O3 -Xclang -disable-llvm-passes -nogpulib -emit-llvm
          -c "${CMAKE_CURRENT_SOURCE_DIR}/amd_library.cpp" -o "${machine_folder}/amd_library.bc")
target_sources(weft_to_ptx PRIVATE "${machine_folder}/amd_library.bc")
set_property(TARGET weft_to_ptx PROPERTY LINK_DEPENDS "${machine_folder}/amd_library.bc")
add_dependencies(weft_machine_tools weft_to_ptx)
