find_package(dlpack REQUIRED GLOBAL)

_weft_add_module(io
  INTERFACES io.cppm dlpack.cppm mdspan.cppm npy.cppm npy_header.cppm pictures.cppm print.cppm safetensors.cppm
  HOST_INTERFACES files.cppm
  SOURCES dlpack.cpp files.cpp npy.cpp npy_header.cpp pictures.cpp print.cpp safetensors.cpp safetensors_header.cpp
  IMPORTS quantize)
target_link_libraries(weft_io PUBLIC dlpack::dlpack)
_weft_use_json(safetensors_header.cpp)
