_weft_add_module(algorithm
  INTERFACES
    algorithm.cppm
    copy/conversion.cppm copy/copy.cppm copy/tile_plan.cppm
    foreach/cpu_fill.cppm foreach/fill.cppm foreach/foreach.cppm foreach/gpu_fill.cppm foreach/index_walk.cppm
    random/distributions.cppm random/random.cppm random/random_filler.cppm random/samplers.cppm
    reduce/reduce.cppm reduce/reduce_kernels.cppm reduce/reduce_plan.cppm reduce/reduce_reader.cppm
    reduce/reduce_rows.cppm reduce/reductions.cppm
    transform/elementwise.cppm transform/transform.cppm
  HOST_INTERFACES copy/staged_copy.cppm reduce/reduce_tuning.cppm
  SOURCES
    copy/copy.cpp copy/cpu_conversion.cpp copy/cpu_copy.cpp copy/tile_choice.cpp copy/tile_plan.cpp
    foreach/cpu_fill.cpp foreach/index_walk.cpp
    random/samplers.cpp
    reduce/reduce_plan.cpp
    transform/elementwise.cpp transform/reordering.cpp
  KERNELS
    copy/gpu_conversion.cpp copy/gpu_copy.cpp
    random/random.cpp
    reduce/common_sums.cpp
  IMPORTS kernel)
