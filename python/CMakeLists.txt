find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import nanobind; print(nanobind.__path__[0], end='')"
                OUTPUT_VARIABLE nanobind COMMAND_ERROR_IS_FATAL ANY)

# nanobind_add_module would give the target options of its own, and with them BMIs of its own. So they go on the sources.
set(options -DPy_LIMITED_API=0x030C0000 -DNB_DOMAIN=weft -fno-strict-aliasing)
foreach(folder ${Python_INCLUDE_DIRS} "${nanobind}/include" "${nanobind}/ext/robin_map/include")
  list(APPEND options "-isystem${folder}")
endforeach()

add_library(weft_nanobind OBJECT "${nanobind}/src/nb_combined.cpp")
target_compile_options(weft_nanobind PRIVATE ${options} -w)
set_target_properties(weft_nanobind PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF)

set(sources arguments.cpp compare.cpp device_memory.cpp function_noise.cpp guards.cpp module.cpp options.cpp process.cpp
            quantize.cpp reference_calls.cpp references.cpp tensor.cpp timer.cpp)
list(TRANSFORM sources PREPEND native/)
add_library(weft_python MODULE ${sources} $<TARGET_OBJECTS:weft_nanobind>)
set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS ${options} -DWEFT_NO_KERNELS -O1)
target_link_libraries(weft_python PRIVATE weft::weft)
_weft_compile_for_gpu(weft_python)

# The process may have loaded an older C++ library, or another CUDA runtime. So each extension has its own, and hides them.
function(make_extension target folder)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME _${folder} SUFFIX .abi3.so)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map")
  install(TARGETS ${target} LIBRARY DESTINATION weft)
endfunction()
make_extension(weft_python native)

if(NOT TARGET weft_machine)
  message(FATAL_ERROR "weft: the Python package needs the PTX machine, and so CLI11, zstd, LZ4 and magic_enum")
endif()
add_library(weft_python_machine MODULE machine/module.cpp $<TARGET_OBJECTS:weft_nanobind>)
set_property(SOURCE machine/module.cpp PROPERTY COMPILE_OPTIONS ${options} -O1)
set_property(TARGET weft_python_machine PROPERTY CXX_SCAN_FOR_MODULES OFF)
target_link_libraries(weft_python_machine PRIVATE weft_machine weft_retarget)
make_extension(weft_python_machine machine)

add_custom_target(weft_wheel DEPENDS weft_python weft_python_machine weft_command $<TARGET_NAME_IF_EXISTS:weft_cuda>)

# The toolchain's compiler writes its own folder into each as a search path.
install(CODE [[
  file(GLOB binaries "${CMAKE_INSTALL_PREFIX}/weft/*.so" "${CMAKE_INSTALL_PREFIX}/weft/bin/*" "${CMAKE_INSTALL_PREFIX}/weft/lib/weft/*")
  foreach(binary IN LISTS binaries)
    file(RPATH_REMOVE FILE "${binary}")
  endforeach()
]])
