// Checks a launch's configuration, as the driver does, and makes a task of it.
#pragma once
#include "host/runtime.hpp"

namespace weft::machine {

struct Configuration {
  dim3 grid, block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  std::optional<Triple> cluster = {};
  bool is_cooperative = false, may_start_early = false;
};

/// `arguments` points to each one. If it is null, `packed` has them all, as they lie in the kernel's parameters.
[[nodiscard]] Task kernel_task(Runtime& runtime, const void* function, const Configuration& configuration,
                               void** arguments, std::span<const std::byte> packed = {});
void launch_kernel(Runtime& runtime, const void* function, const Configuration& configuration, void** arguments,
                   std::span<const std::byte> packed = {});

} // namespace weft::machine
