// Run-time checks that code touches only the memory that its platform may.
module;
#include <weft/attributes.hpp>
export module weft.runtime:access;
import weft.prelude.standard;
import weft.core;

namespace weft {
/// Whether this thread is running an emulated kernel. Constant for the length of any call that asks.
[[gnu::const]] bool inside_emulated_kernel() noexcept;
} // namespace weft

export namespace weft::detail {

/// Throws if the host is about to touch device memory, which no compile-time check can rule out.
constexpr void check_device_access() {
#ifndef WEFT_DEVICE_PASS
  check(std::is_constant_evaluated() || inside_emulated_kernel(),
        "the host touched an element of a device view; use it in a kernel, or call to_host");
#endif
}

/// Throws if an emulated kernel is about to touch ordinary host memory, where a real one would fault.
constexpr void check_host_access() {
#ifdef WEFT_PLATFORM_HOST
  check(std::is_constant_evaluated() || !inside_emulated_kernel(),
        "a kernel touched an element of a host view; call to_device, or run the function on the Cpu");
#endif
}

} // namespace weft::detail
