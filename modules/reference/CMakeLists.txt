file(GLOB_RECURSE interfaces CONFIGURE_DEPENDS *.cppm)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB kernels CONFIGURE_DEPENDS core/*.cpp)
_weft_add_module(reference INTERFACES ${interfaces} SOURCES ${sources} KERNELS ${kernels} IMPORTS quantize)

# A reference's values have the same bits on every card and on the Cpu, so the compiler may not choose what to fuse.
# A loop asks for vectors whatever its body is.
set_property(SOURCE ${interfaces} ${kernels} APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off -Wno-pass-failed)
