// Every call of the vendors' headers, as one that fails by name. The linker takes these only where weft has no other.
#include "check/findings.hpp"

#include <format>

namespace {

int fail_by_name(std::string_view name) {
  constexpr int cuda_not_supported = 801, cublas_not_supported = 15;
  weft::machine::tell("unknown to weft", 0, 0, [&] { return std::format(": the call {}", name); }, name);
  return name.starts_with("cublas") ? cublas_not_supported : cuda_not_supported;
}

} // namespace

#define WEFT_CALL(name)                                                                                                \
  extern "C" __attribute__((weak, visibility("default"))) int name() { return fail_by_name(#name); }
#include "calls.inc"
