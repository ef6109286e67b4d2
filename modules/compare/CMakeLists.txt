_weft_add_module(compare
  INTERFACES
    compare.cppm any_judge.cppm close_packets.cppm compare_passes.cppm compare_quantized.cppm compare_tensors.cppm
    comparison.cppm evidence.cppm float_judge.cppm float_steps.cppm locate_errors.cppm locations.cppm measure_errors.cppm
    narrow_judge.cppm pair_reader.cppm runs.cppm sample_kernels.cppm tolerance.cppm top_k.cppm typed_judge.cppm verdict.cppm
  HOST_INTERFACES common_errors.cppm comparer.cppm extreme_size.cppm hints.cppm sample.cppm
  SOURCES
    common_errors.cpp compare_call.cpp compare_quantized.cpp comparer.cpp comparison_merge.cpp comparison_picture.cpp
    comparison_report.cpp evidence.cpp hints.cpp host_judge.cpp judgement.cpp sample.cpp top_k.cpp
  KERNELS compare_passes.cpp runs.cpp sample_kernels.cpp
  IMPORTS io guards reference)

# A loop over a sample or a packet asks for vectors whatever its body is. With debug information, Clang takes the
# warning's state from the interface that holds the loop.
set_property(SOURCE sample.cppm common_errors.cpp evidence.cpp host_judge.cpp sample.cpp
  APPEND PROPERTY COMPILE_OPTIONS -Wno-pass-failed)
