// Holds a launch to the vendors' limits, and queues it.
module;
#include <weft/emulator/host.hpp>
module weft.emulator;
import weft.prelude.standard;
import weft.runtime;
import :errors;
import :kernels;
import :launch;

namespace weft::emulator {
namespace {

/// A stack, since an argument of one launch may make another.
thread_local std::vector<Configuration> configurations;

std::size_t static_shared_bytes(const Kernel& kernel) {
  std::size_t bytes = 0;
  for (const Variable& variable : kernel.shared)
    bytes += variable.bytes;
  return bytes;
}

Code refuse_launch(const Kernel& kernel, Code code, const char* pattern,
                   std::initializer_list<detail::MessageField> fields) {
  return refuse(code,
                (readable_name(kernel.symbol) + " was not launched: " + detail::message(pattern, fields)).c_str());
}

Code check_limits(const Kernel& kernel, const Configuration& configuration) {
  const auto [vendor, grid, block, shared_bytes, stream, is_cooperative] = configuration;
  const auto fits = [](Triple size, Triple most) {
    return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z;
  };
  const bool is_cuda = vendor == Vendor::cuda;
  if (!fits(block, {1024, 1024, is_cuda ? 64U : 1024U}) || std::cmp_greater(volume(block), kernel.most_threads))
    return refuse_launch(kernel, invalid_configuration,
                         "its block of ({},{},{}) is empty, too deep, or past {} threads",
                         {block.x, block.y, block.z, kernel.most_threads});
  const unsigned most_across = is_cuda ? 0x7fff'ffff : 0xffff'ffff / block.x;
  if (!fits(grid, {most_across, 65535, 65535}))
    return refuse_launch(kernel, invalid_configuration, "its grid of ({},{},{}) is empty, or past ({},65535,65535)",
                         {grid.x, grid.y, grid.z, most_across});

  const std::size_t fixed = static_shared_bytes(kernel);
  const std::size_t usual = usual_shared_bytes(vendor);
  const std::size_t allowed =
      Kernels::instance().find(kernel.launcher).allowed_shared_bytes.value_or(usual - std::min(usual, fixed));
  if (fixed > usual || shared_bytes > allowed)
    return refuse_launch(kernel, invalid_value,
                         "it has {} bytes of static shared memory and {} of dynamic, and may have {} and {}",
                         {fixed, shared_bytes, usual, allowed});
  if (const std::size_t most = is_cuda ? 32764 : 4096; kernel.argument_bytes > most)
    return refuse_launch(kernel, invalid_value, "its arguments take {} bytes, of at most {}",
                         {kernel.argument_bytes, most});

  const Index resident =
      std::min<Index>(most_resident_threads / volume(block), most_resident_blocks) * emulated_multiprocessors;
  if (is_cooperative && volume(grid) > resident)
    return refuse_launch(kernel, cooperative_launch_too_large, "its {} blocks cannot all run at once; {} can",
                         {volume(grid), resident});
  return success;
}

Code queue_launch(const Kernel& kernel, const Configuration& configuration, const void* arguments) {
  return attempt_on(configuration.stream, [&] {
    if (const Code refusal = check_limits(kernel, configuration); refusal != success)
      return refusal;
    auto launch = std::make_shared<Launch>(kernel, configuration, arguments);
    PendingFindings& pending = PendingFindings::instance();
    detail::emulation::enqueue(configuration.stream, [launch, &pending, device = current_device()]() mutable {
      if (const auto ran = try_call(run_grid, *launch); !ran)
        launch->findings.push_back({"", "the emulator could not run a kernel: " + ran.status().message() + "\n"});
      pending.add(device, launch->findings);
      launch.reset();
      --pending.running_launches;
    });
    ++pending.running_launches;
    return success;
  });
}

} // namespace

extern "C++" { // as host.hpp declares them

void push_configuration(const Configuration& configuration) { configurations.push_back(configuration); }

/// The whole body of a kernel, as the host sees it.
extern "C" void weft_emulator_launch(const Kernel* kernel, const void* arguments) noexcept {
  if (configurations.empty()) {
    refuse_launch(*kernel, invalid_configuration, "it was called without <<<>>>", {});
    return;
  }
  const Configuration configuration = configurations.back();
  configurations.pop_back();
  if (queue_launch(*kernel, configuration, arguments) != success)
    PendingFindings::instance().has_unread_refusal = true;
}

Code launch(const Configuration& configuration, const void* launcher, void** arguments) {
  const Kernel* const kernel = Kernels::instance().find(launcher).kernel;
  if (kernel == nullptr)
    return refuse(invalid_device_function, "the pointer is not that of a kernel");
  if (kernel->has_empty_arguments != 0)
    return refuse_launch(*kernel, invalid_device_function,
                         "it takes an empty class, so pass it to this call without a cast to void*", {});
  std::vector<std::byte> packed(kernel->argument_bytes + 1);
  for (const Parameter& parameter : kernel->parameters)
    __builtin_memcpy(&packed[parameter.offset],
                     static_cast<const std::byte*>(arguments[parameter.argument]) + parameter.offset_in_argument,
                     parameter.bytes);
  return queue_launch(*kernel, configuration, packed.data());
}

Code allow_shared_bytes(Vendor vendor, const void* launcher, int bytes) {
  const Kernel* const kernel = Kernels::instance().find(launcher).kernel;
  if (kernel == nullptr)
    return refuse(invalid_device_function, "the pointer is not that of a kernel");
  if (bytes < 0 || bytes + static_shared_bytes(*kernel) > most_shared_bytes(vendor))
    return refuse(invalid_value, "no block has so much shared memory");
  Kernels::instance().allow_shared_bytes(launcher, bytes);
  return success;
}
}

} // namespace weft::emulator
