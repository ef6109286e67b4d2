_weft_add_module(testing
  INTERFACES
    testing.cppm
    cases/awkward.cppm cases/cases.cppm
    compare/compare.cppm compare/comparison.cppm compare/locate_errors.cppm compare/locations.cppm
    compare/measure_errors.cppm compare/pair_reader.cppm compare/tolerance.cppm
    concurrency/launch_on.cppm concurrency/thread_pool.cppm
    guards/guarded.cppm
    reference/attention.cppm reference/convolution.cppm reference/gemm.cppm reference/normalisation.cppm
    reference/reference.cppm
    timer/timer.cppm
  SOURCES
    cases/cases.cpp
    compare/comparison_picture.cpp compare/comparison_report.cpp
    concurrency/launch_on.cpp concurrency/thread_pool.cpp
    guards/guard_resource.cpp
    reference/reference.cpp
    timer/timer.cpp
  IMPORTS io)
