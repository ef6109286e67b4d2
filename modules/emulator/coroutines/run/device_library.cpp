// The functions that a kernel's code calls, apart from the checker's.
module;
#include <cstdio>
#include <cstdlib>
#include <weft/emulator/hooks.hpp>
#include <weft/emulator/narrow.hpp>
module weft.emulator;
import weft.prelude.standard;
import weft.numeric;
import weft.runtime;
import :block_run;
import :regions;

namespace weft::emulator {
namespace {

/// Returns `function(value)` for a value of weft's own type for the format.
auto with_type(Format format, const auto& function) {
  switch (format) {
  case Format::half: return function(Half{});
  case Format::bfloat: return function(BFloat16{});
  case Format::e4m3: return function(Float8E4M3{});
  case Format::e5m2: return function(Float8E5M2{});
  case Format::e4m3_fnuz: return function(Float8E4M3Fnuz{});
  default: return function(Float8E5M2Fnuz{});
  }
}

} // namespace

extern "C" {

/// Takes the place of the kernel language in the host's copy of a function.
[[noreturn]] void weft_emulator_not_in_a_kernel() noexcept {
  static_cast<void>(std::fputs("weft: the host called a function that only a kernel may call\n", stderr));
  std::abort();
}

Thread* weft_emulator_current_thread() noexcept { return &running_block->thread(); }
const BlockValues* weft_emulator_current_block() noexcept { return &running_block->values(); }

void* weft_emulator_allocate_frame(std::uint64_t bytes) { return running_block->allocate_frame(bytes); }
void weft_emulator_free_frame(void* /*frame*/) noexcept {}

[[noreturn]] void weft_emulator_fail_assertion(const char* condition, const char* file, unsigned line,
                                               const char* /*function*/) noexcept {
  running_block->report_fault("failed assertion", detail::message("{}, at {}:{}", {condition, file, line}));
  running_block->stop();
}

[[noreturn]] void weft_emulator_trap_at(const char* line) noexcept {
  running_block->report_fault("trap", detail::message("at {}", {line}));
  running_block->stop();
}

void weft_emulator_trap() noexcept { weft_emulator_not_in_a_kernel(); }

long long weft_emulator_clock() noexcept {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

void* weft_emulator_malloc(std::size_t bytes) noexcept {
  void* const pointer = std::malloc(bytes);
  const auto region = std::make_shared<Region>(reinterpret_cast<std::uintptr_t>(pointer), bytes, SpaceKind::device);
  region->name = "memory from a kernel's malloc";
  region->is_from_kernel = true;
  if (running_block->values().checker == nullptr)
    region->mark_written();
  if (pointer != nullptr)
    Regions::instance().change([&](RegionMap& map) { map.add(region); });
  return pointer;
}

void weft_emulator_free(void* pointer) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::optional<std::size_t> bytes;
  Regions::instance().change([&](RegionMap& map) {
    const std::shared_ptr<Region> region = map.find_live(pointer);
    if (region != nullptr && region->is_from_kernel && region->begin == address) {
      bytes = region->bytes;
      map.mark_freed(address, address + 1);
    }
  });
  if (bytes)
    running_block->free_after_launch(pointer, *bytes);
  else if (pointer != nullptr)
    running_block->report_fault("use after free", "free was given a pointer that is not from malloc, or is freed");
}

std::uint16_t weft_emulator_narrow(Format format, double value, Direction direction, bool saturates) noexcept {
  if (__builtin_isnan(value) && format < Format::e4m3_fnuz)
    return format < Format::e4m3 ? 0x7fff : 0x7f; // as NVIDIA's are
  return with_type(format, [&]<class T>(T) {
    const T nearest{value, saturates ? Overflow::saturate : Overflow::to_special};
    const bool shrinks = direction == Direction::rz || (direction == Direction::rd) == (value > 0);
    const double excess = __builtin_fabs(static_cast<float>(nearest)) - __builtin_fabs(value);
    const int step = direction == Direction::rn ? 0 : shrinks ? -int{excess > 0} : int{excess < 0};
    return static_cast<std::uint16_t>(std::bit_cast<detail::UnsignedOfSize<sizeof(T)>>(nearest) + step);
  });
}

float weft_emulator_widen(Format format, std::uint16_t bits) noexcept {
  return with_type(format, [&]<class T>(T) -> float {
    return std::bit_cast<T>(static_cast<detail::UnsignedOfSize<sizeof(T)>>(bits));
  });
}
}

} // namespace weft::emulator
