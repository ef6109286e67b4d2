_weft_add_module(kernel
  INTERFACES
    kernel.cppm any_element.cppm block_reduce.cppm cpu_paths.cppm digits.cppm each_number.cppm executor.cppm finite_math.cppm fused_vectors.cppm
    loop.cppm narrow_packets.cppm packet.cppm packet_kernel.cppm packet_map.cppm portable_math.cppm primitives.cppm tuning.cppm
  SOURCES cpu_paths.cpp loop.cpp packet_map.cpp
  IMPORTS tensor)
