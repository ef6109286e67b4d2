find_package(dlpack REQUIRED GLOBAL)

_weft_add_module(io
  INTERFACES io.cppm dlpack.cppm mdspan.cppm npy.cppm npy_header.cppm pictures.cppm print.cppm
  SOURCES dlpack.cpp npy.cpp npy_header.cpp pictures.cpp print.cpp
  IMPORTS algorithm)
target_link_libraries(weft_io PUBLIC dlpack::dlpack)
