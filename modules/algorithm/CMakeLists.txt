_weft_add_module(algorithm
  INTERFACES
    ../kernel/digits.cppm ../kernel/executor.cppm ../kernel/loop.cppm ../kernel/packet_map.cppm ../kernel/portable_math.cppm
    algorithm.cppm
    copy/copy.cppm copy/tile_plan.cppm
    foreach/cpu_fill.cppm foreach/fill.cppm foreach/foreach.cppm foreach/index_walk.cppm
    random/random.cppm random/samplers.cppm
    reduce/reduce.cppm reduce/reduce_kernels.cppm reduce/reduce_rows.cppm
    transform/transform.cppm
  SOURCES
    ../kernel/loop.cpp ../kernel/packet_map.cpp
    copy/copy.cpp copy/cpu_copy.cpp copy/tile_choice.cpp copy/tile_plan.cpp
    foreach/index_walk.cpp
    reduce/reduce_plan.cpp
  KERNELS copy/gpu_copy.cpp
  IMPORTS tensor)
