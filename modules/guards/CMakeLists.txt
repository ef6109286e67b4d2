_weft_add_module(guards
  INTERFACES guards.cppm find_elements.cppm guard_resource.cppm guarded.cppm guarded_memory.cppm poison.cppm
  SOURCES guard_resource.cpp guarded_memory.cpp poison.cpp
  KERNELS find_elements.cpp shared_poison.cpp
  IMPORTS algorithm)
