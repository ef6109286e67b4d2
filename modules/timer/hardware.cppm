// What the timer knows of a device, and the kernels by which it learns more.
module weft.timer:hardware;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

namespace weft {

/// What no program can beat. 0 stands for what is not known.
struct Peaks {
  double bytes_per_second = 0;
  double flops_per_second = 0;
  double clock_hertz = 0;
  std::size_t cache_bytes = 0; ///< Of the last level.
};

Peaks peaks_of(detail::DynamicExecutor executor, const NumberFormat& arithmetic);

void launch_empty_kernel(const StreamRef& stream);

/// Queues a kernel that takes so many cycles of the device's clock.
void launch_spinning_kernel(const StreamRef& stream, std::uint64_t cycles);

} // namespace weft
