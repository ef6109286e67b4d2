// Streams, events and host functions.
#include "host/runtime.hpp"

using namespace weft::machine;

namespace {

constexpr int greatest_priority = -5;

void query(Runtime& runtime, const StreamClock& clock, int device) {
  require(clock.is_done(), cudaErrorNotReady);
  runtime.wait_for(clock, device);
}

} // namespace

WEFT_API cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return api([&](Runtime& runtime) {
    require(flags <= cudaStreamNonBlocking && stream != nullptr);
    *stream = runtime.streams.create(Runtime::current_device, flags, std::clamp(priority, greatest_priority, 0));
  });
}

WEFT_API cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
WEFT_API cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithPriority(stream, cudaStreamDefault, 0);
}

WEFT_API cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return api([&](Runtime&) {
    if (least != nullptr)
      *least = 0;
    if (greatest != nullptr)
      *greatest = greatest_priority;
  });
}

WEFT_API cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return api([&](Runtime& runtime) { runtime.streams.destroy(stream); });
}

WEFT_API cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return api([&](Runtime& runtime) { output(priority) = runtime.stream(named(stream)).priority; });
}

WEFT_API cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return api([&](Runtime& runtime) { output(flags) = runtime.stream(named(stream)).flags; });
}

WEFT_API cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return api([&](Runtime& runtime) { output(device) = runtime.stream(named(stream)).device; });
}

WEFT_API cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return api([&](Runtime& runtime) { output(id) = runtime.stream(named(stream)).number; });
}

/// They all advise the caches or the scheduler.
WEFT_API cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID /*attribute*/,
                                            const cudaStreamAttrValue* value) {
  return api([&](Runtime& runtime) {
    runtime.stream(named(stream));
    require(value != nullptr);
  });
}

WEFT_API cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api([&](Runtime& runtime) { runtime.synchronize(runtime.stream(named(stream))); });
}

WEFT_API cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return api([&](Runtime& runtime) {
    Stream& stream = runtime.stream(named(handle));
    query(runtime, runtime.streams.work_of(stream), stream.device);
  });
}

WEFT_API cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return api([&](Runtime& runtime) {
    if (flags != cudaEventWaitDefault)
      refuse("cudaStreamWaitEvent with flags");
    runtime.streams.wait(runtime.stream(named(stream)), runtime.streams.events.at(event));
  });
}

WEFT_API cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api(
      [&](Runtime& runtime) { runtime.streams.submit(runtime.stream(named(stream)), host_task(function, data)); });
}

WEFT_API cudaError_t cudaStreamAddCallback(cudaStream_t handle, cudaStreamCallback_t callback, void* data,
                                           unsigned flags) {
  return api([&](Runtime& runtime) {
    require(flags == 0 && callback != nullptr);
    Stream& stream = runtime.stream(named(handle));
    runtime.streams.work_of(stream); // it cannot be captured
    runtime.streams.submit(
        stream, {.name = "a callback", .host_function = [=](cudaError_t status) { callback(handle, status, data); }});
  });
}

WEFT_API cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api([&](Runtime& runtime) {
    require(flags <= (cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess) && event != nullptr);
    *event = runtime.streams.events.add({Runtime::current_device, flags});
  });
}

WEFT_API cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

WEFT_API cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api([&](Runtime& runtime) { runtime.streams.events.remove(event); });
}

WEFT_API cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return api([&](Runtime& runtime) {
    if (flags != cudaEventRecordDefault)
      refuse("cudaEventRecordWithFlags with flags");
    runtime.streams.record(runtime.stream(named(stream)), runtime.streams.events.at(event));
  });
}

WEFT_API cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

WEFT_API cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return api([&](Runtime& runtime) {
    const Event& event = runtime.streams.uncaptured_event(handle);
    runtime.wait_for(event.clock, event.device);
  });
}

WEFT_API cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return api([&](Runtime& runtime) {
    const Event& event = runtime.streams.uncaptured_event(handle);
    query(runtime, event.clock, event.device);
  });
}

WEFT_API cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api([&](Runtime& runtime) {
    output(milliseconds) = static_cast<float>(runtime.streams.milliseconds_between(start, end));
  });
}
