_weft_add_module(kernel
  INTERFACES
    kernel.cppm block_reduce.cppm digits.cppm executor.cppm loop.cppm packet.cppm packet_kernel.cppm packet_map.cppm
    portable_math.cppm primitives.cppm tuning.cppm
  SOURCES loop.cpp packet_map.cpp
  IMPORTS tensor)
