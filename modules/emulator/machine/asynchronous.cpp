#include "machine/asynchronous.hpp"

namespace weft::machine {

void Groups::add(LaneMask lanes, const Recorded& records) {
  if (records.first != records.end)
    started_.push_back({lanes, committed_[first_lane(lanes)], records});
}

void Groups::commit(LaneMask lanes) {
  for (int lane = 0; lane < wave_lanes; ++lane)
    committed_[lane] += lanes >> lane & 1;
}

void Groups::complete(LaneMask lanes, std::optional<std::uint32_t> kept, const Author& author) {
  std::erase_if(started_, [&](const Started& one) {
    const bool is_awaited =
        (one.lanes & lanes) != 0 && (!kept || one.group + *kept < committed_[first_lane(one.lanes)]);
    if (is_awaited)
      one.records.history->set_author(one.records.first, one.records.end, author);
    return is_awaited;
  });
}

} // namespace weft::machine
