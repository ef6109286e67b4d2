// Written as weft's own sources with kernels are, to try them under a project's flags without building them all.
module;
#include <weft/kernel_stubs.hpp>
module own_module;
import weft.runtime;

namespace {

struct SetToSeven {
  unsigned char* byte;

  constexpr void operator()(const weft::detail::Block& /*block*/) const { *byte = 7; }
};

} // namespace

void set_to_seven_in_a_module(unsigned char* byte) {
  weft::detail::launch(weft::current_stream(), {}, SetToSeven{byte});
}
