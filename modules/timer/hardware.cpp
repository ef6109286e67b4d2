module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.timer;
import weft.prelude.standard;
import weft.kernel;
import :hardware;

namespace weft {
namespace {

/// The dense operations that one multiprocessor does in a cycle, on its matrix units where it has them for the type.
struct OperationRates {
  std::string_view architecture;
  double float64;
  double float32;
  double tf32;
  double sixteen_bits;
  double eight_bits;
  double six_bits;
  double four_bits;
};

constexpr OperationRates operation_rates[] = {
    {"sm_70", 64, 128, 128, 1024, 1024, 1024, 1024},       {"sm_75", 4, 128, 128, 1024, 2048, 2048, 2048},
    {"sm_80", 128, 128, 1024, 2048, 4096, 4096, 4096},     {"sm_86", 4, 256, 512, 1024, 2048, 2048, 2048},
    {"sm_89", 4, 256, 512, 1024, 2048, 2048, 2048},        {"sm_90", 256, 256, 2048, 4096, 8192, 8192, 8192},
    {"sm_100", 128, 256, 4096, 8192, 16384, 16384, 32768}, {"sm_120", 4, 256, 512, 1024, 2048, 2048, 4096},
    {"gfx90a", 256, 256, 256, 1024, 1024, 1024, 1024},     {"gfx942", 256, 256, 1024, 2048, 4096, 4096, 4096},
    {"gfx950", 128, 256, 2048, 4096, 8192, 16384, 16384}};

double operations_per_cycle(std::string_view architecture, const NumberFormat& arithmetic) {
  const auto* const rates =
      std::ranges::find(operation_rates, architecture.substr(0, architecture.find(':')), &OperationRates::architecture);
  if (rates == std::data(operation_rates) + std::size(operation_rates))
    return 0;
  if (arithmetic.type == DataType::float4_e2m1)
    return rates->four_bits;
  if (arithmetic.type == DataType::float6_e2m3 || arithmetic.type == DataType::float6_e3m2)
    return rates->six_bits;
  switch (size_of(detail::real_type_of(arithmetic.type))) {
  case 1: return rates->eight_bits;
  case 2: return rates->sixteen_bits;
  case 4: return arithmetic.digits == tf32.digits ? rates->tf32 : rates->float32;
  default: return rates->float64;
  }
}

struct SpinningKernel {
  std::uint64_t cycles;

  WEFT_INLINE void operator()(const detail::Block& /*block*/) const {
#ifdef WEFT_DEVICE_PASS
    if (cycles > 0)
      for (const std::uint64_t start = __builtin_readcyclecounter(); __builtin_readcyclecounter() - start < cycles;) {
      }
#endif
  }
};

} // namespace

Peaks peaks_of(detail::DynamicExecutor executor, const NumberFormat& arithmetic) {
  // No core of a CPU moves two cache lines in a cycle of 6 GHz, and the largest caches have 128 MiB.
  if (executor.is_cpu() || Gpu::is_emulated)
    return {.bytes_per_second = detail::cpu_thread_count() * 128 * 6e9, .cache_bytes = std::size_t{128} << 20};
  const DeviceInfo info = device_info(executor.stream().device());
  const detail::DeviceClocks clocks = detail::device_clocks(executor.stream().device());
  // AMD's runtime does not tell of the cache behind the L2, which has up to 256 MiB.
  return {clocks.memory_bytes_per_second,
          operations_per_cycle(info.architecture, arithmetic) * info.multiprocessors * clocks.hertz, clocks.hertz,
          Gpu::name == "amd" ? std::max(info.l2_cache_bytes, std::size_t{256} << 20) : info.l2_cache_bytes};
}

void launch_empty_kernel(const StreamRef& stream) { launch_spinning_kernel(stream, 0); }

void launch_spinning_kernel(const StreamRef& stream, std::uint64_t cycles) {
  detail::launch(stream, {}, SpinningKernel{cycles});
}

} // namespace weft
