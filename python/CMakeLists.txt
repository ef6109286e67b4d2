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

set(sources arguments.cpp compare.cpp guards.cpp module.cpp options.cpp process.cpp quantize.cpp
            reference_calls.cpp references.cpp tensor.cpp timer.cpp)
list(TRANSFORM sources PREPEND native/)
add_library(weft_python MODULE ${sources} $<TARGET_OBJECTS:weft_nanobind>)
set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS ${options} -DWEFT_NO_KERNELS -O1)
target_link_libraries(weft_python PRIVATE weft::weft)
_weft_compile_for_gpu(weft_python)
set_target_properties(weft_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)

# The process may have loaded an older C++ library, or another CUDA runtime. So the extension has its own, and hides them.
target_link_options(weft_python PRIVATE -static-libstdc++ -static-libgcc
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")
install(TARGETS weft_python LIBRARY DESTINATION weft)
