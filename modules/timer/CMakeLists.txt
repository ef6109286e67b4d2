_weft_add_module(timer
  INTERFACES timer.cppm hardware.cppm measure.cppm timing.cppm timing_table.cppm
  HOST_INTERFACES sampler.cppm statistics.cppm stream_spans.cppm timer_checks.cppm
  SOURCES measure.cpp sweep.cpp timing.cpp timing_json.cpp timing_picture.cpp timing_table.cpp
  KERNELS hardware.cpp
  IMPORTS guards)
_weft_use_json(timing_json.cpp)
