#include "host/kernels.hpp"

#include <cstring>
#include <format>

namespace weft::machine {
namespace {

std::vector<std::byte> pack_arguments(const Function& entry, void** arguments, std::span<const std::byte> packed) {
  std::vector<std::byte> parameters = blank_parameters(entry);
  require(arguments != nullptr || packed.size() >= entry.parameter_bytes);
  for (std::size_t index = 0; index < entry.text->parameters.size(); ++index) {
    const Function::Use& use = entry.variables[index];
    std::memcpy(&parameters[use.offset], arguments != nullptr ? arguments[index] : &packed[use.offset],
                use.variable->bytes);
  }
  return parameters;
}

} // namespace

Task kernel_task(Runtime& runtime, const void* function, const Configuration& configuration, void** arguments,
                 std::span<const std::byte> packed) {
  const KernelEntry& entry = runtime.modules.kernel(function);
  const int device = Runtime::current_device;
  const auto request = std::make_shared<LaunchRequest>();
  const Kernel& kernel = *(request->kernel = &entry.kernel());
  const std::optional<Triple> required_cluster = kernel.entry->text->required_cluster;
  request->grid = {configuration.grid.x, configuration.grid.y, configuration.grid.z};
  request->block = {configuration.block.x, configuration.block.y, configuration.block.z};
  request->cluster = configuration.cluster.value_or(required_cluster.value_or(request->cluster));
  request->has_explicit_cluster = configuration.cluster || required_cluster;
  // CUDA 13 has one code for these. Earlier versions and HIP have two, as programs for the `host` platform expect.
  const bool has_two_codes = Runtime::is_hosted || entry.module->code().text().is_for_amd;
  if (const std::string flaw = request->shape_flaw(); !flaw.empty())
    throw ApiError{has_two_codes ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue, flaw};
  if (const std::string flaw = request->cluster_flaw(entry.allows_large_clusters); !flaw.empty())
    throw ApiError{cudaErrorInvalidClusterSize, flaw};
  if (volume(request->grid) > LaunchRequest::most_blocks)
    refuse("a grid of 2^32 blocks or more");
  if (const int limit = entry.dynamic_shared_limit(device); std::cmp_greater(configuration.shared_bytes, limit))
    throw ApiError{cudaErrorInvalidValue, std::format("it asks for {} bytes of dynamic shared memory, past its {}",
                                                      configuration.shared_bytes, limit)};
  request->dynamic_shared_bytes = static_cast<std::uint32_t>(configuration.shared_bytes);
  request->parameters = pack_arguments(*kernel.entry, arguments, packed);

  request->memory = &runtime.memory;
  request->variables = &entry.module->variables(runtime.memory, device);
  request->textures = &runtime.textures;
  request->device = device;
  request->peers = runtime.device().peers | 1U << device;
  request->heap_bytes = runtime.device().limits[cudaLimitMallocHeapSize];
  request->may_start_early = configuration.may_start_early;
  request->number = ++runtime.launches;
  request->capacity = entry.capacity();
  request->deadlock_time = std::chrono::duration<double>{runtime.settings.deadlock_seconds};
  request->checks = runtime.settings.checks;
  if (request->checks.bounds && request->checks.any())
    request->twin = runtime.twins.of(kernel, *request->variables);
  if (configuration.is_cooperative) {
    require(request->fits_card_at_once(), cudaErrorCooperativeLaunchTooLarge);
    Allocation& barrier =
        runtime.allocate(MemoryKind::device, LaunchRequest::grid_barrier_bytes, "the barrier of a cooperative launch");
    barrier.define(0, barrier.bytes);
    request->grid_barrier = barrier.address;
  }
  return {.name = "the kernel " + source_name(entry.name), .kernel = request};
}

void launch_kernel(Runtime& runtime, const void* function, const Configuration& configuration, void** arguments,
                   std::span<const std::byte> packed) {
  Stream& stream = runtime.stream(configuration.stream);
  require(stream.device == Runtime::current_device, cudaErrorInvalidResourceHandle);
  runtime.streams.submit(stream, kernel_task(runtime, function, configuration, arguments, packed));
}

} // namespace weft::machine
