_weft_add_module(cases
  INTERFACES cases.cppm awkward.cppm launch_on.cppm selection.cppm thread_pool.cppm
  SOURCES launch_on.cpp selection.cpp thread_pool.cpp
  IMPORTS algorithm)
