// CUDA arrays, and texture and surface objects.
#include "host/runtime.hpp"

using namespace weft::machine;

namespace {

void set_format(Texture& texture, const cudaChannelFormatDesc& format) {
  const std::array widths{format.x, format.y, format.z, format.w};
  texture.channels = static_cast<int>(std::ranges::find(widths, 0) - widths.begin());
  const bool is_floating = format.f == cudaChannelFormatKindFloat;
  if (format.f > cudaChannelFormatKindFloat)
    refuse("a texture whose channels are neither integers nor floats");
  require(std::has_single_bit<unsigned>(texture.channels) && std::ranges::count(widths, format.x) == texture.channels &&
              (format.x == 32 || format.x == 16 || (format.x == 8 && !is_floating)),
          cudaErrorInvalidChannelDescriptor);
  constexpr Type types[3][3] = {
      {Type::s8, Type::s16, Type::s32}, {Type::u8, Type::u16, Type::u32}, {Type::f16, Type::f16, Type::f32}};
  texture.channel_type = types[format.f][format.x / 16];
}

Triple lengths_of(std::size_t width, std::size_t height, std::size_t depth) {
  require(width > 0 && std::max({width, height, depth}) <= 1U << 28);
  const auto at_least_one = [](std::size_t length) {
    return static_cast<std::uint32_t>(std::max<std::size_t>(length, 1));
  };
  return {at_least_one(width), at_least_one(height), at_least_one(depth)};
}

Texture texture_over(Runtime& runtime, const cudaResourceDesc& resource) {
  Texture texture;
  if (resource.resType == cudaResourceTypeArray) {
    const Array& array = runtime.arrays.at(resource.res.array.array);
    texture = {array.address, array.pitch(), lengths_of(array.extent.width, array.extent.height, array.extent.depth)};
    set_format(texture, array.format);
  } else if (resource.resType == cudaResourceTypePitch2D) {
    const auto& pitched = resource.res.pitch2D;
    texture = {address_of(pitched.devPtr), pitched.pitchInBytes, lengths_of(pitched.width, pitched.height, 1)};
    set_format(texture, pitched.desc);
  } else if (resource.resType == cudaResourceTypeLinear) {
    set_format(texture, resource.res.linear.desc);
    texture.address = address_of(resource.res.linear.devPtr);
    texture.lengths = lengths_of(resource.res.linear.sizeInBytes / texture.texel_bytes(), 1, 1);
    texture.is_linear_memory = true;
  } else {
    refuse("a texture with mipmaps");
  }
  return texture;
}

unsigned long long add(Runtime& runtime, const Texture& texture) {
  static unsigned long long last_handle = 0;
  runtime.textures[++last_handle] = texture;
  return last_handle;
}

} // namespace

WEFT_API cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

WEFT_API cudaError_t cudaMalloc3DArray(cudaArray_t* handle, const cudaChannelFormatDesc* format, cudaExtent extent,
                                       unsigned flags) {
  return api([&](Runtime& runtime) {
    Texture texture{.lengths = lengths_of(extent.width, extent.height, extent.depth)};
    set_format(texture, output(format));
    require(handle != nullptr && std::max(extent.height, extent.depth) <= 1U << 16);
    *handle = runtime.arrays.add(
        {runtime.allocate(MemoryKind::device, volume(texture.lengths) * texture.texel_bytes(), "a CUDA array").address,
         *format, extent, flags});
  });
}

WEFT_API cudaError_t cudaMallocArray(cudaArray_t* handle, const cudaChannelFormatDesc* format, std::size_t width,
                                     std::size_t height, unsigned flags) {
  return cudaMalloc3DArray(handle, format, {width, height, 0}, flags);
}

WEFT_API cudaError_t cudaFreeArray(cudaArray_t handle) {
  void* memory = nullptr;
  const cudaError_t error = api([&](Runtime& runtime) {
    if (handle != nullptr) {
      memory = pointer_to(runtime.arrays.at(handle).address);
      runtime.arrays.remove(handle);
    }
  });
  return error != cudaSuccess ? error : cudaFree(memory);
}

WEFT_API cudaError_t cudaCreateTextureObject(cudaTextureObject_t* handle, const cudaResourceDesc* resource,
                                             const cudaTextureDesc* given, const cudaResourceViewDesc* view) {
  return api([&](Runtime& runtime) {
    const cudaTextureDesc& options = output(given);
    if (view != nullptr || options.sRGB != 0 || options.seamlessCubemap != 0)
      refuse("a texture with a view, sRGB or a seamless cube");
    Texture texture = texture_over(runtime, output(resource));
    std::ranges::transform(options.addressMode, texture.edges.begin(),
                           [](cudaTextureAddressMode mode) { return Texture::Edge(mode); });
    std::ranges::copy(options.borderColor, texture.border.begin());
    texture.has_normalised_coordinates = options.normalizedCoords != 0;
    texture.interpolates = options.filterMode == cudaFilterModeLinear && !texture.is_linear_memory;
    texture.normalises_values = options.readMode == cudaReadModeNormalizedFloat;
    require(!texture.interpolates || texture.normalises_values || is_floating(texture.channel_type),
            cudaErrorInvalidFilterSetting);
    output(handle) = add(runtime, texture);
  });
}

WEFT_API cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* handle, const cudaResourceDesc* resource) {
  return api([&](Runtime& runtime) { output(handle) = add(runtime, texture_over(runtime, output(resource))); });
}

WEFT_API cudaError_t cudaDestroyTextureObject(cudaTextureObject_t handle) {
  return api([&](Runtime& runtime) { require(runtime.textures.erase(handle) == 1 || handle == 0); });
}

WEFT_API cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t handle) { return cudaDestroyTextureObject(handle); }
