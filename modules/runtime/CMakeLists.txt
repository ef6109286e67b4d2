if(WEFT_PLATFORM STREQUAL "host")
  set(backend emulated_memory.cpp emulated_streams.cpp emulated_devices.cpp)
else()
  set(backend hip_backend.cpp)
endif()

_weft_add_module(runtime
  INTERFACES
    runtime.cppm array.cppm backend.cppm copy.cppm device.cppm launch.cppm primitives.cppm raw_memory.cppm
    spaces.cppm span.cppm stream.cppm stream_point.cppm stream_state.cppm workers.cppm
  SOURCES
    callback.cpp copy.cpp device.cpp launch.cpp raw_memory.cpp stream.cpp stream_point.cpp workers.cpp ${backend}
  IMPORTS core)
