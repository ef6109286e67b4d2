set(reference_partitions attention_pieces.cppm inexact.cppm inputs.cppm lines.cppm padding.cppm products.cppm)
set(reference_kernels
    activation.cpp attention.cpp attention_gradients.cpp attention_plan.cpp chaining.cpp convolution.cpp gemm.cpp
    inputs.cpp normalisation.cpp padding.cpp pooling.cpp prefix_sum.cpp products.cpp rope.cpp scatter_add.cpp
    softmax.cpp tiles.cpp)
list(TRANSFORM reference_partitions PREPEND reference/core/)
list(TRANSFORM reference_kernels PREPEND reference/core/)

_weft_add_module(testing
  INTERFACES
    testing.cppm
    cases/awkward.cppm cases/cases.cppm
    compare/any_judge.cppm compare/close_packets.cppm compare/compare.cppm compare/compare_passes.cppm
    compare/compare_quantized.cppm compare/comparison.cppm compare/derived_bounds.cppm compare/finite_math.cppm
    compare/float_steps.cppm compare/locate_errors.cppm compare/locations.cppm compare/measure_errors.cppm
    compare/narrow_judge.cppm compare/pair_reader.cppm compare/runs.cppm compare/tolerance.cppm compare/top_k.cppm
    compare/typed_judge.cppm compare/verdict.cppm
    concurrency/launch_on.cppm concurrency/thread_pool.cppm
    dynamic/dynamic.cppm
    guards/find_elements.cppm guards/guard_resource.cppm guards/guarded.cppm guards/guarded_memory.cppm
    guards/poison.cppm
    reference/activation.cppm reference/attention.cppm reference/chaining.cppm reference/convolution.cppm
    reference/error_model.cppm reference/gemm.cppm reference/normalisation.cppm reference/operands.cppm
    reference/pooling.cppm reference/precision.cppm reference/reference.cppm reference/rope.cppm
    reference/softmax.cppm reference/sums.cppm reference/windows.cppm
    ${reference_partitions}
    timer/hardware.cppm timer/timer.cppm timer/timing.cppm timer/timing_table.cppm
  HOST_INTERFACES timer/stream_spans.cppm timer/timer_checks.cppm
  SOURCES
    cases/cases.cpp
    compare/compare_quantized.cpp compare/compare_views.cpp compare/comparison_picture.cpp compare/comparison_report.cpp
    compare/top_k.cpp compare/whole_tensor.cpp
    concurrency/launch_on.cpp concurrency/thread_pool.cpp
    dynamic/dynamic.cpp
    guards/guard_resource.cpp guards/guarded_memory.cpp guards/poison.cpp
    reference/error_model.cpp
    timer/sweep.cpp timer/timer.cpp timer/timing.cpp timer/timing_picture.cpp timer/timing_table.cpp
  KERNELS
    compare/compare_passes.cpp compare/derived_bounds.cpp compare/runs.cpp
    guards/find_elements.cpp guards/shared_poison.cpp
    ${reference_kernels}
    timer/hardware.cpp
  IMPORTS io)

# A reference has the same bits on every card and on the Cpu, so the compiler may not choose what to fuse.
set_property(SOURCE reference/error_model.cppm reference/reference.cppm ${reference_partitions} ${reference_kernels}
             APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
