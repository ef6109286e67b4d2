_weft_add_module(testing
  INTERFACES
    testing.cppm
    cases/awkward.cppm cases/cases.cppm
    compare/any_judge.cppm compare/compare.cppm compare/compare_passes.cppm compare/compare_quantized.cppm
    compare/comparison.cppm
    compare/derived_bounds.cppm compare/finite_math.cppm compare/float_steps.cppm compare/locate_errors.cppm
    compare/locations.cppm compare/measure_errors.cppm compare/narrow_judge.cppm
    compare/pair_reader.cppm compare/tolerance.cppm
    compare/typed_judge.cppm compare/verdict.cppm
    concurrency/launch_on.cppm concurrency/thread_pool.cppm
    guards/find_elements.cppm guards/guard_resource.cppm guards/guarded.cppm guards/guarded_memory.cppm
    guards/poison.cppm
    reference/attention.cppm reference/convolution.cppm reference/error_model.cppm reference/gemm.cppm
    reference/normalisation.cppm reference/operands.cppm reference/pooling.cppm reference/precision.cppm
    reference/reference.cppm reference/windows.cppm
    timer/hardware.cppm timer/stream_spans.cppm timer/timer.cppm timer/timer_checks.cppm timer/timing.cppm
    timer/timing_table.cppm
  SOURCES
    cases/cases.cpp
    compare/compare_quantized.cpp compare/compare_views.cpp compare/comparison_picture.cpp compare/comparison_report.cpp
    concurrency/launch_on.cpp concurrency/thread_pool.cpp
    guards/guard_resource.cpp guards/guarded_memory.cpp guards/poison.cpp
    reference/error_model.cpp
    timer/sweep.cpp timer/timer.cpp timer/timing.cpp timer/timing_picture.cpp timer/timing_table.cpp
  KERNELS
    compare/compare_passes.cpp compare/derived_bounds.cpp
    guards/find_elements.cpp guards/shared_poison.cpp
    timer/hardware.cpp
  IMPORTS io)
