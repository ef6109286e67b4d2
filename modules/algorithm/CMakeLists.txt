_weft_add_module(algorithm
  INTERFACES
    algorithm.cppm digits.cppm executor.cppm loop.cppm portable_math.cppm traversal.cppm walk.cppm
    copy/copy.cppm copy/tile_plan.cppm
    foreach/cpu_fill.cppm foreach/fill.cppm foreach/foreach.cppm
    random/distributions.cppm random/random.cppm
    reduce/reduce.cppm reduce/reduce_kernels.cppm reduce/reduce_rows.cppm
    transform/transform.cppm
  SOURCES
    loop.cpp traversal.cpp walk.cpp
    copy/copy.cpp copy/cpu_copy.cpp copy/tile_choice.cpp copy/tile_plan.cpp
    reduce/reduce_plan.cpp
  KERNELS copy/gpu_copy.cpp
  IMPORTS tensor)
