if(WEFT_PLATFORM STREQUAL "host")
  set(backend
    backend/emulated/emulated_devices.cpp backend/emulated/emulated_memory.cpp backend/emulated/emulated_streams.cpp
    backend/emulated/machine_streams.cpp backend/emulated/thread_streams.cpp)
  set(engine backend/emulated/engine.cppm)
else()
  set(backend backend/hip/hip_backend.cpp)
  set_property(SOURCE ${backend} APPEND PROPERTY COMPILE_DEFINITIONS WEFT_BUILT_FOR="${weft_architectures}")
endif()

_weft_add_module(runtime
  INTERFACES
    runtime.cppm
    backend/emulation.cppm
    cpu/task_queue.cppm cpu/vectors.cppm cpu/workers.cppm
    device/access.cppm device/device.cppm device/spaces.cppm
    launch/atomic.cppm launch/block.cppm launch/launch.cppm
    memory/array.cppm memory/copy.cppm memory/raw_memory.cppm memory/span.cppm
    stream/stream.cppm stream/stream_checks.cppm stream/stream_point.cppm stream/timing_support.cppm
  HOST_INTERFACES backend/backend.cppm memory/staging_ring.cppm stream/stream_state.cppm ${engine}
  SOURCES
    cpu/task_queue.cpp cpu/vectors.cpp cpu/workers.cpp
    device/device.cpp
    launch/launch.cpp
    memory/copy.cpp memory/raw_memory.cpp
    stream/callback.cpp stream/event.cpp stream/stream.cpp stream/stream_errors.cpp stream/stream_point.cpp
    stream/timing_support.cpp
    ${backend}
  IMPORTS core)
target_link_libraries(weft_runtime PRIVATE ${CMAKE_DL_LIBS})
