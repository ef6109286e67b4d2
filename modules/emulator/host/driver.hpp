// What the driver's calls share. Their errors have the same numbers as the runtime's.
#pragma once
#include "host/runtime.hpp"

#include <cuda.h>

namespace weft::machine {

template <class Call>
CUresult as_driver(Call call) {
  findings_of_process().has_seen_cuda = true;
  if constexpr (std::is_invocable_v<Call, Runtime&>)
    return static_cast<CUresult>(keeping_last_error([&] { return api(call); }));
  else
    return static_cast<CUresult>(keeping_last_error(call));
}

} // namespace weft::machine
