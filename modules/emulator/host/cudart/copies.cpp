// Copies and fills.
#include "host/copies.hpp"

using namespace weft::machine;

namespace {

cudaError_t copy(const char* name, cudaStream_t stream, const std::function<Copy(Runtime&)>& make_copy) {
  return api([&](Runtime& runtime) { submit_copy(runtime, named(stream), make_copy(runtime), name); });
}

cudaError_t copy(const char* name, cudaStream_t stream, const Copy& whole) {
  return copy(name, stream, [&](Runtime&) { return whole; });
}

Copy rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t width,
          std::size_t height, cudaMemcpyKind kind) {
  return {{address_of(to), to_pitch}, {address_of(from), from_pitch}, {width, height, 1}, kind};
}

void* in_symbol(Runtime& runtime, const void* symbol, std::size_t offset, std::size_t bytes) {
  const Allocation& variable = runtime.modules.variable(runtime.memory, Runtime::current_device, symbol);
  require(offset <= variable.bytes && bytes <= variable.bytes - offset, cudaErrorInvalidValue,
          "the copy is longer than the variable");
  return pointer_to(variable.address + offset);
}

cudaError_t to_symbol(const char* name, cudaStream_t stream, const void* symbol, const void* from, std::size_t bytes,
                      std::size_t offset, cudaMemcpyKind kind) {
  return copy(name, stream, [&](Runtime& runtime) {
    require(kind != cudaMemcpyDeviceToHost && kind != cudaMemcpyHostToHost, cudaErrorInvalidMemcpyDirection);
    return linear_copy(in_symbol(runtime, symbol, offset, bytes), from, bytes, kind);
  });
}

cudaError_t from_symbol(const char* name, cudaStream_t stream, void* to, const void* symbol, std::size_t bytes,
                        std::size_t offset, cudaMemcpyKind kind) {
  return copy(name, stream, [&](Runtime& runtime) {
    require(kind != cudaMemcpyHostToDevice && kind != cudaMemcpyHostToHost, cudaErrorInvalidMemcpyDirection);
    return linear_copy(to, in_symbol(runtime, symbol, offset, bytes), bytes, kind);
  });
}

Strided in_array(Runtime& runtime, cudaArray_const_t handle, std::size_t column, std::size_t row) {
  const Array& array = runtime.arrays.at(const_cast<cudaArray_t>(handle));
  return {array.address + row * array.pitch() + column, array.pitch()};
}

cudaError_t fill(const char* name, cudaStream_t handle, const cudaPitchedPtr& to, int value, const cudaExtent& extent) {
  return api([&](Runtime& runtime) {
    Stream& stream = runtime.stream(named(handle));
    runtime.streams.submit(
        stream, fill_task(runtime, {address_of(to.ptr), to.pitch, to.pitch * to.ysize}, extent, value, 1, name));
    const Allocation* const allocation = runtime.memory.find(address_of(to.ptr));
    if (!std::string_view{name}.ends_with("Async") && allocation != nullptr && allocation->is_host_visible())
      runtime.synchronize(stream);
  });
}

} // namespace

WEFT_API cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return copy("cudaMemcpy", nullptr, linear_copy(to, from, bytes, kind));
}

WEFT_API cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                                     cudaStream_t stream) {
  return copy("cudaMemcpyAsync", stream, linear_copy(to, from, bytes, kind));
}

WEFT_API cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device, std::size_t bytes) {
  return api([&](Runtime& runtime) { // it is ordered with all the work of the devices
    for (const int device : {to_device, from_device}) {
      runtime.device_at(device);
      runtime.synchronize_device(device);
    }
    submit_copy(runtime, nullptr, linear_copy(to, from, bytes, cudaMemcpyDeviceToDevice), "cudaMemcpyPeer");
    runtime.synchronize_device(Runtime::current_device);
  });
}

WEFT_API cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                                         std::size_t bytes, cudaStream_t stream) {
  return copy("cudaMemcpyPeerAsync", stream, linear_copy(to, from, bytes, cudaMemcpyDeviceToDevice));
}

WEFT_API cudaError_t cudaMemcpy2D(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                                  std::size_t width, std::size_t height, cudaMemcpyKind kind) {
  return copy("cudaMemcpy2D", nullptr, rows(to, to_pitch, from, from_pitch, width, height, kind));
}

WEFT_API cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                                       std::size_t width, std::size_t height, cudaMemcpyKind kind,
                                       cudaStream_t stream) {
  return copy("cudaMemcpy2DAsync", stream, rows(to, to_pitch, from, from_pitch, width, height, kind));
}

WEFT_API cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* parameters) {
  return copy("cudaMemcpy3D", nullptr, [&](Runtime& runtime) { return copy_of(runtime, output(parameters)); });
}

WEFT_API cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* parameters, cudaStream_t stream) {
  return copy("cudaMemcpy3DAsync", stream, [&](Runtime& runtime) { return copy_of(runtime, output(parameters)); });
}

WEFT_API cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t bytes, std::size_t offset,
                                        cudaMemcpyKind kind) {
  return to_symbol("cudaMemcpyToSymbol", nullptr, symbol, from, bytes, offset, kind);
}

WEFT_API cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, std::size_t bytes,
                                             std::size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return to_symbol("cudaMemcpyToSymbolAsync", stream, symbol, from, bytes, offset, kind);
}

WEFT_API cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, std::size_t bytes, std::size_t offset,
                                          cudaMemcpyKind kind) {
  return from_symbol("cudaMemcpyFromSymbol", nullptr, to, symbol, bytes, offset, kind);
}

WEFT_API cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, std::size_t bytes, std::size_t offset,
                                               cudaMemcpyKind kind, cudaStream_t stream) {
  return from_symbol("cudaMemcpyFromSymbolAsync", stream, to, symbol, bytes, offset, kind);
}

WEFT_API cudaError_t cudaMemcpyToArray(cudaArray_t to, std::size_t column, std::size_t row, const void* from,
                                       std::size_t bytes, cudaMemcpyKind kind) {
  return copy("cudaMemcpyToArray", nullptr, [&](Runtime& runtime) {
    return linear_copy(pointer_to(in_array(runtime, to, column, row).address), from, bytes, kind);
  });
}

WEFT_API cudaError_t cudaMemcpy2DToArray(cudaArray_t to, std::size_t column, std::size_t row, const void* from,
                                         std::size_t pitch, std::size_t width, std::size_t height,
                                         cudaMemcpyKind kind) {
  return copy("cudaMemcpy2DToArray", nullptr, [&](Runtime& runtime) {
    return Copy{in_array(runtime, to, column, row), {address_of(from), pitch}, {width, height, 1}, kind};
  });
}

WEFT_API cudaError_t cudaMemcpy2DFromArray(void* to, std::size_t pitch, cudaArray_const_t from, std::size_t column,
                                           std::size_t row, std::size_t width, std::size_t height,
                                           cudaMemcpyKind kind) {
  return copy("cudaMemcpy2DFromArray", nullptr, [&](Runtime& runtime) {
    return Copy{{address_of(to), pitch}, in_array(runtime, from, column, row), {width, height, 1}, kind};
  });
}

WEFT_API cudaError_t cudaMemset(void* to, int value, std::size_t bytes) {
  return fill("cudaMemset", nullptr, {to, bytes, 0, 0}, value, {bytes, 1, 1});
}

WEFT_API cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return fill("cudaMemsetAsync", stream, {to, bytes, 0, 0}, value, {bytes, 1, 1});
}

WEFT_API cudaError_t cudaMemset2D(void* to, std::size_t pitch, int value, std::size_t width, std::size_t height) {
  return fill("cudaMemset2D", nullptr, {to, pitch, 0, 0}, value, {width, height, 1});
}

WEFT_API cudaError_t cudaMemset2DAsync(void* to, std::size_t pitch, int value, std::size_t width, std::size_t height,
                                       cudaStream_t stream) {
  return fill("cudaMemset2DAsync", stream, {to, pitch, 0, 0}, value, {width, height, 1});
}

WEFT_API cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent extent) {
  return fill("cudaMemset3D", nullptr, to, value, extent);
}

WEFT_API cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent extent, cudaStream_t stream) {
  return fill("cudaMemset3DAsync", stream, to, value, extent);
}
