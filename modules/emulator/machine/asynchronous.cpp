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

std::optional<std::uint32_t> Groups::later_groups(std::uint32_t record) const {
  for (const Started& one : started_)
    if (const std::uint32_t committed = committed_[first_lane(one.lanes)];
        record >= one.records.first && record < one.records.end && one.group < committed)
      return committed - one.group - 1;
  return std::nullopt;
}

std::optional<Groups::InFlight> Groups::oldest() const {
  if (started_.empty())
    return std::nullopt;
  const Recorded& records = started_[0].records;
  return InFlight{started_[0].lanes, records.history->site_of(records.end - 1), later_groups(records.first)};
}

} // namespace weft::machine
