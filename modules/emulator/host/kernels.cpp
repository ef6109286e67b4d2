#include "host/kernels.hpp"

#include <cstring>

namespace weft::machine {
namespace {

constexpr std::uint64_t most_blocks = 1ULL << 32, grid_barrier_bytes = 64;

void check_shape(const LaunchRequest& request, const KernelEntry& entry) {
  const auto& [grid, block, cluster] = std::tie(request.grid, request.block, request.cluster);
  require(volume(grid) > 0 && grid[0] < 1U << 31 && grid[1] < 1U << 16 && grid[2] < 1U << 16);
  require(volume(block) > 0 && std::max(block[0], block[1]) <= Card::threads_per_block && block[2] <= 64);
  require(volume(block) <= static_cast<std::uint64_t>(entry.most_threads()) &&
          block == request.kernel->entry->text->required_threads.value_or(block));
  require(volume(cluster) > 0 && volume(cluster) <= (entry.allows_large_clusters ? 16 : 8),
          cudaErrorInvalidClusterSize);
  require(grid[0] % cluster[0] == 0 && grid[1] % cluster[1] == 0 && grid[2] % cluster[2] == 0,
          cudaErrorInvalidClusterSize);
  if (volume(grid) >= most_blocks)
    refuse("a grid of 2^32 blocks or more");
}

std::vector<std::byte> pack_arguments(const Function& entry, void** arguments, std::span<const std::byte> packed) {
  std::vector<std::byte> parameters(round_up(entry.parameter_bytes, 16) + 48); // a load may be wider than what it uses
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
  require(request->cluster == required_cluster.value_or(request->cluster), cudaErrorInvalidClusterSize);
  check_shape(*request, entry);
  require(configuration.shared_bytes <= static_cast<std::size_t>(entry.dynamic_shared_limit(device)));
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
  request->checks = runtime.settings.checks;
  if (configuration.is_cooperative) {
    const int resident =
        Card::resident_blocks(volume(request->block), kernel.static_shared_bytes + configuration.shared_bytes);
    require(volume(request->grid) <= static_cast<std::uint64_t>(resident) * Card::multiprocessors,
            cudaErrorCooperativeLaunchTooLarge);
    Allocation& barrier =
        runtime.allocate(MemoryKind::device, grid_barrier_bytes, "the barrier of a cooperative launch");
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
