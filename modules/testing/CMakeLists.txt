_weft_add_module(testing
  INTERFACES testing.cppm timer.cppm
  SOURCES timer.cpp
  IMPORTS algorithm)
