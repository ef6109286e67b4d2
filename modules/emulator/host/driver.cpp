// The driver's calls that load and launch kernels, over the runtime's. A context
// stands for its device, and has no memory of its own.
#include "host/driver.hpp"

#include "host/copies.hpp"
#include "host/kernels.hpp"
#include "ptx/fat_binary.hpp"

#include <dlfcn.h>

#include <format>
#include <fstream>

using namespace weft::machine;

namespace {

thread_local std::vector<CUcontext> contexts;

CUcontext context_of(CUdevice device) { return reinterpret_cast<CUcontext>(std::uintptr_t{0x100} * (device + 1)); }

CUresult follow_context() {
  return contexts.empty()
             ? CUDA_SUCCESS
             : as_driver([] { return cudaSetDevice(static_cast<int>(address_of(contexts.back()) / 0x100 - 1)); });
}

LoadedModule& module_of(CUmodule handle) { return output(reinterpret_cast<LoadedModule*>(handle)); }

cudaChannelFormatDesc format_of(CUarray_format format, unsigned channels) {
  const int bits = format == CU_AD_FORMAT_FLOAT ? 32
                   : format == CU_AD_FORMAT_HALF
                       ? 16
                       : 8 << (format < CU_AD_FORMAT_SIGNED_INT8 ? format - 1 : format - CU_AD_FORMAT_SIGNED_INT8) % 4;
  const cudaChannelFormatKind kind = format > CU_AD_FORMAT_FLOAT          ? cudaChannelFormatKindNone
                                     : format >= CU_AD_FORMAT_HALF        ? cudaChannelFormatKindFloat
                                     : format >= CU_AD_FORMAT_SIGNED_INT8 ? cudaChannelFormatKindSigned
                                                                          : cudaChannelFormatKindUnsigned;
  return {bits, channels > 1 ? bits : 0, channels > 2 ? bits : 0, channels > 2 ? bits : 0, kind};
}

Strided side_of(Runtime& runtime, CUmemorytype type, const void* host, CUdeviceptr device, CUarray array,
                std::size_t pitch, std::size_t x, std::size_t y) {
  Strided side{type == CU_MEMORYTYPE_HOST ? address_of(host) : device, pitch};
  if (type == CU_MEMORYTYPE_ARRAY)
    side = {runtime.arrays.at(reinterpret_cast<cudaArray_t>(array)).address,
            runtime.arrays.at(reinterpret_cast<cudaArray_t>(array)).pitch()};
  side.address += y * side.pitch + x;
  return side;
}

template <class T>
cudaError_t fill(CUdeviceptr to, T value, std::size_t count, CUstream stream = nullptr) {
  return api([&](Runtime& runtime) {
    const std::size_t bytes = count * sizeof value;
    runtime.streams.submit(runtime.stream(stream),
                           fill_task(runtime, {to, bytes}, {bytes, 1, 1}, value, sizeof value, "cuMemset"));
  });
}

} // namespace

/// Defines a driver's call as an expression that gives the runtime's error.
#define WEFT_DRIVER_CALL(signature, ...)                                                                               \
  WEFT_API CUresult signature {                                                                                        \
    return as_driver([&] { return __VA_ARGS__; });                                                                     \
  }

WEFT_DRIVER_CALL(cuInit(unsigned /*flags*/), api([](Runtime&) {}))
WEFT_DRIVER_CALL(cuDriverGetVersion(int* version), cudaDriverGetVersion(version))
WEFT_DRIVER_CALL(cuDeviceGetCount(int* count), cudaGetDeviceCount(count))
WEFT_DRIVER_CALL(cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device),
                 cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), device))
WEFT_DRIVER_CALL(cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer),
                 cudaDeviceCanAccessPeer(can, device, peer))
WEFT_DRIVER_CALL(cuDeviceTotalMem(std::size_t* bytes, CUdevice /*device*/), cudaMemGetInfo(nullptr, bytes))
WEFT_DRIVER_CALL(cuCtxGetDevice(CUdevice* device), cudaGetDevice(device))
WEFT_DRIVER_CALL(cuCtxSynchronize(), cudaDeviceSynchronize())
WEFT_DRIVER_CALL(cuMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes),
                 cudaMemGetInfo(free_bytes, total_bytes))
WEFT_DRIVER_CALL(cuMemAlloc(CUdeviceptr* address, std::size_t bytes),
                 cudaMalloc(reinterpret_cast<void**>(address), bytes))
WEFT_DRIVER_CALL(cuMemFree(CUdeviceptr address), cudaFree(pointer_to(address)))
WEFT_DRIVER_CALL(cuMemAllocHost(void** pointer, std::size_t bytes), cudaMallocHost(pointer, bytes))
WEFT_DRIVER_CALL(cuMemFreeHost(void* pointer), cudaFreeHost(pointer))
WEFT_DRIVER_CALL(cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t bytes),
                 cudaMemcpy(pointer_to(to), from, bytes, cudaMemcpyHostToDevice))
WEFT_DRIVER_CALL(cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes),
                 cudaMemcpy(to, pointer_to(from), bytes, cudaMemcpyDeviceToHost))
WEFT_DRIVER_CALL(cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, std::size_t bytes),
                 cudaMemcpy(pointer_to(to), pointer_to(from), bytes, cudaMemcpyDeviceToDevice))
WEFT_DRIVER_CALL(cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream),
                 cudaMemcpyAsync(pointer_to(to), from, bytes, cudaMemcpyHostToDevice, stream))
WEFT_DRIVER_CALL(cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream),
                 cudaMemcpyAsync(to, pointer_to(from), bytes, cudaMemcpyDeviceToHost, stream))
WEFT_DRIVER_CALL(cuMemsetD8(CUdeviceptr to, unsigned char value, std::size_t count), fill(to, value, count))
WEFT_DRIVER_CALL(cuMemsetD16(CUdeviceptr to, unsigned short value, std::size_t count), fill(to, value, count))
WEFT_DRIVER_CALL(cuMemsetD32(CUdeviceptr to, unsigned value, std::size_t count), fill(to, value, count))
WEFT_DRIVER_CALL(cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t count, CUstream stream),
                 fill(to, value, count, stream))
WEFT_DRIVER_CALL(cuMemsetD16Async(CUdeviceptr to, unsigned short value, std::size_t count, CUstream stream),
                 fill(to, value, count, stream))
WEFT_DRIVER_CALL(cuMemsetD32Async(CUdeviceptr to, unsigned value, std::size_t count, CUstream stream),
                 fill(to, value, count, stream))
WEFT_DRIVER_CALL(cuStreamCreate(CUstream* stream, unsigned flags), cudaStreamCreateWithFlags(stream, flags))
WEFT_DRIVER_CALL(cuStreamSynchronize(CUstream stream), cudaStreamSynchronize(stream))
WEFT_DRIVER_CALL(cuStreamDestroy(CUstream stream), cudaStreamDestroy(stream))
WEFT_DRIVER_CALL(cuArrayDestroy(CUarray array), cudaFreeArray(reinterpret_cast<cudaArray_t>(array)))
WEFT_DRIVER_CALL(cuTexObjectDestroy(CUtexObject texture), cudaDestroyTextureObject(texture))
WEFT_DRIVER_CALL(cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value),
                 cudaFuncSetAttribute(function, cudaFuncAttribute(attribute), value))

WEFT_API CUresult cuGetErrorName(CUresult error, const char** name) {
  return as_driver(
      [&] { return api_on_any_device([&](Runtime&) { output(name) = cudaGetErrorName(cudaError_t(error)); }); });
}

WEFT_API CUresult cuGetErrorString(CUresult error, const char** text) {
  return as_driver(
      [&] { return api_on_any_device([&](Runtime&) { output(text) = cudaGetErrorString(cudaError_t(error)); }); });
}

WEFT_API CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return as_driver([&](Runtime& runtime) { runtime.device_at(output(device) = ordinal); });
}

WEFT_API CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  cudaDeviceProp properties{};
  const CUresult result = as_driver([&] {
    return name != nullptr && length > 0 ? cudaGetDeviceProperties(&properties, device) : cudaErrorInvalidValue;
  });
  if (result == CUDA_SUCCESS)
    *std::format_to_n(name, length - 1, "{}", std::string_view{properties.name}).out = '\0';
  return result;
}

WEFT_API CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return as_driver([&](Runtime& runtime) {
    runtime.device_at(device);
    output(context) = context_of(device);
  });
}

WEFT_API CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) { return CUDA_SUCCESS; }

WEFT_API CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return follow_context();
}

WEFT_API CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned /*flags*/,
                              CUdevice device) {
  const CUresult result = cuDevicePrimaryCtxRetain(context, device);
  return result != CUDA_SUCCESS ? result : cuCtxPushCurrent(*context);
}

WEFT_API CUresult cuCtxPopCurrent(CUcontext* context) {
  if (contexts.empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr)
    *context = contexts.back();
  contexts.pop_back();
  return follow_context();
}

WEFT_API CUresult cuCtxSetCurrent(CUcontext context) {
  cuCtxPopCurrent(nullptr);
  return context != nullptr ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

WEFT_API CUresult cuCtxGetCurrent(CUcontext* context) {
  return cuDevicePrimaryCtxRetain(context, Runtime::current_device);
}

WEFT_API CUresult cuCtxDestroy(CUcontext context) {
  return !contexts.empty() && contexts.back() == context ? cuCtxPopCurrent(nullptr) : CUDA_SUCCESS;
}

WEFT_API CUresult cuCtxGetApiVersion(CUcontext /*context*/, unsigned* version) {
  return as_driver([&](Runtime&) { output(version) = 3020; });
}

WEFT_API CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return as_driver([&](Runtime& runtime) {
    require(image != nullptr && handle != nullptr);
    LoadedModule& module = runtime.modules.load(image, false);
    module.code();
    *handle = reinterpret_cast<CUmodule>(&module);
  });
}

/// The options tune the assembler, and ask for its logs.
WEFT_API CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned /*count*/, CUjit_option* /*options*/,
                                     void** /*values*/) {
  return cuModuleLoadData(handle, image);
}

WEFT_API CUresult cuModuleLoad(CUmodule* handle, const char* path) {
  std::ifstream file{path, std::ios::binary};
  std::string image{std::istreambuf_iterator{file}, {}};
  const std::size_t bytes = image.size();
  image.append(16, '\0'); // a header's worth
  return !file                                        ? CUDA_ERROR_FILE_NOT_FOUND
         : fat_binary_at(image.data()).size() > bytes ? CUDA_ERROR_INVALID_IMAGE
                                                      : cuModuleLoadData(handle, image.data());
}

WEFT_API CUresult cuModuleUnload(CUmodule handle) {
  return as_driver([&](Runtime&) { module_of(handle); });
}

WEFT_API CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return as_driver([&](Runtime& runtime) {
    require(name != nullptr && module_of(handle).code().text().functions.contains(name), cudaErrorSymbolNotFound);
    output(function) = reinterpret_cast<CUfunction>(&runtime.modules.add_kernel(module_of(handle), name));
  });
}

WEFT_API CUresult cuModuleGetGlobal(CUdeviceptr* address, std::size_t* bytes, CUmodule handle, const char* name) {
  return as_driver([&](Runtime& runtime) {
    require(name != nullptr && module_of(handle).code().text().variables.contains(name), cudaErrorSymbolNotFound);
    const Allocation& variable = module_of(handle).variable(runtime.memory, Runtime::current_device, name);
    if (address != nullptr)
      *address = variable.address;
    if (bytes != nullptr)
      *bytes = variable.bytes;
  });
}

WEFT_API CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 CUstream stream, void** arguments, void** extra) {
  return as_driver([&](Runtime& runtime) {
    const std::byte* packed = nullptr;
    std::size_t bytes = 0;
    for (; extra != nullptr && *extra != CU_LAUNCH_PARAM_END; extra += 2)
      if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
        packed = static_cast<const std::byte*>(extra[1]);
      else
        bytes = *static_cast<const unsigned*>(extra[1]); // programs pass an int as often as a size_t
    launch_kernel(runtime, function, {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream},
                  arguments, {packed, packed != nullptr ? bytes : 0});
  });
}

WEFT_API CUresult cuOccupancyMaxPotentialBlockSize(int* least_grid, int* block, CUfunction function,
                                                   CUoccupancyB2DSize shared_bytes_of, std::size_t shared_bytes,
                                                   int limit) {
  return as_driver([&](Runtime& runtime) {
    std::tie(output(least_grid), output(block)) =
        runtime.modules.kernel(function).fullest_launch(limit, wave_lanes, [&](int threads) {
          return shared_bytes_of != nullptr ? shared_bytes_of(threads) : shared_bytes;
        });
  });
}

WEFT_API CUresult cuMemcpy2D(const CUDA_MEMCPY2D* given) {
  return as_driver([&](Runtime& runtime) {
    const CUDA_MEMCPY2D& copy = output(given);
    submit_copy(runtime, nullptr,
                {side_of(runtime, copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstArray, copy.dstPitch,
                         copy.dstXInBytes, copy.dstY),
                 side_of(runtime, copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcArray, copy.srcPitch,
                         copy.srcXInBytes, copy.srcY),
                 {copy.WidthInBytes, copy.Height, 1}},
                "cuMemcpy2D");
  });
}

WEFT_API CUresult cuArrayCreate(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
  const cudaChannelFormatDesc format = format_of(shape->Format, shape->NumChannels);
  return as_driver(
      [&] { return cudaMallocArray(reinterpret_cast<cudaArray_t*>(array), &format, shape->Width, shape->Height); });
}

WEFT_API CUresult cuTexObjectCreate(CUtexObject* texture, const CUDA_RESOURCE_DESC* resource,
                                    const CUDA_TEXTURE_DESC* given, const CUDA_RESOURCE_VIEW_DESC* view) {
  if (resource->resType != CU_RESOURCE_TYPE_ARRAY)
    return as_driver([](Runtime&) { refuse("cuTexObjectCreate over anything but an array"); });
  cudaResourceDesc array{};
  array.res.array.array = reinterpret_cast<cudaArray_t>(resource->res.array.hArray);
  cudaTextureDesc options{};
  std::ranges::transform(given->addressMode, options.addressMode,
                         [](CUaddress_mode mode) { return cudaTextureAddressMode(mode); });
  std::ranges::copy(given->borderColor, options.borderColor);
  options.filterMode = cudaTextureFilterMode(given->filterMode);
  options.readMode =
      (given->flags & CU_TRSF_READ_AS_INTEGER) != 0 ? cudaReadModeElementType : cudaReadModeNormalizedFloat;
  options.normalizedCoords = static_cast<int>(given->flags & CU_TRSF_NORMALIZED_COORDINATES);
  options.sRGB = static_cast<int>(given->flags & CU_TRSF_SRGB);
  return as_driver([&] {
    return cudaCreateTextureObject(texture, &array, &options, reinterpret_cast<const cudaResourceViewDesc*>(view));
  });
}

/// Finds a driver's call in this library, under its latest name.
WEFT_API cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                                      unsigned long long /*flags*/,
                                                      cudaDriverEntryPointQueryResult* status) {
  return api_on_any_device([&](Runtime&) {
    require(name != nullptr);
    output(function) = nullptr;
    for (const char* const suffix : {"_v4", "_v3", "_v2", ""})
      if (*function == nullptr &&
          (std::string_view{suffix} != "_v2" || !std::string_view{name}.starts_with("cuCtxGet")))
        *function = dlsym(RTLD_DEFAULT, (std::string{name} + suffix).c_str());
    if (status != nullptr)
      *status = *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  });
}
