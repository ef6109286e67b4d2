add_executable(quickstart quickstart.cpp)
target_link_libraries(quickstart PRIVATE weft::weft)
_weft_compile_for_gpu(quickstart) # it has no __global__ function, so it need not wait for the machine's build
add_custom_target(run_quickstart quickstart USES_TERMINAL)
if(WEFT_THREADED_TESTS_ONLY)
  set_property(TARGET quickstart PROPERTY EXCLUDE_FROM_ALL ON)
  return()
endif()
weft_add_program_test("example: quickstart" quickstart)

weft_add_program(residual_network residual_network.cpp)
weft_add_program_test("example: residual_network" residual_network)

weft_add_program(missing_wait missing_wait.cpp) # luck is no test, so only its failure is one
if(WEFT_PLATFORM STREQUAL "host")
  weft_add_program_test("example: missing_wait fails with a seed" missing_wait)
  set_tests_properties("example: missing_wait fails with a seed" PROPERTIES
    ENVIRONMENT WEFT_EMULATION_SEED=1 PASS_REGULAR_EXPRESSION "read too early")
endif()

weft_add_test(example_tests experts_test.cpp first_test.cpp gemm_test.cpp guides_test.cpp manual_test.cpp variants_test.cpp)

if(WEFT_PLATFORM STREQUAL "nvidia")
  find_package(CUDAToolkit REQUIRED)
  add_subdirectory(foreign)
endif()

# MPI's own threads and allocations would drown a sanitizer's reports.
find_program(WEFT_MPIEXEC mpiexec)
find_library(WEFT_MPI_LIBRARY mpi)
if(WEFT_MPIEXEC AND WEFT_MPI_LIBRARY AND NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  weft_add_program(sharded sharded.cpp)
  target_link_libraries(sharded PRIVATE ${WEFT_MPI_LIBRARY})
  weft_add_program_test("example: sharded over two MPI ranks" ${WEFT_MPIEXEC} -n 2 $<TARGET_FILE:sharded>)
endif()
