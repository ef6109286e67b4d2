_weft_add_module(quantize
  INTERFACES
    quantize.cppm block_grid.cppm code_packer.cppm code_runs.cppm code_stage.cppm dynamic.cppm element_encoder.cppm format.cppm packing.cppm
    quantized.cppm rows.cppm scale_chooser.cppm
  SOURCES block_grid.cpp layouts.cpp rows.cpp
  KERNELS encode.cpp packing.cpp restore.cpp scale_padding.cpp
  IMPORTS algorithm)
