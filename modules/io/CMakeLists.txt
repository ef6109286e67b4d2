find_package(dlpack REQUIRED GLOBAL)

_weft_add_module(io
  INTERFACES io.cppm dlpack.cppm mdspan.cppm npy.cppm npy_header.cppm pictures.cppm print.cppm safetensors.cppm
  HOST_INTERFACES files.cppm
  SOURCES dlpack.cpp files.cpp npy.cpp npy_header.cpp pictures.cpp print.cpp safetensors.cpp safetensors_header.cpp
  IMPORTS quantize)
target_link_libraries(weft_io PUBLIC dlpack::dlpack)

find_package(nlohmann_json 3.9 QUIET GLOBAL)
if(TARGET nlohmann_json::nlohmann_json)
  # On the source alone, since a target with options of its own gets BMIs of its own.
  set_property(SOURCE safetensors_header.cpp APPEND PROPERTY COMPILE_DEFINITIONS WEFT_HAS_JSON)
  set_property(SOURCE safetensors_header.cpp APPEND PROPERTY COMPILE_OPTIONS -O1
    "-idirafter$<JOIN:$<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>,;-idirafter>")
else()
  message(STATUS "weft: nlohmann_json was not found, so safetensors files cannot be read or written")
endif()
