#include "check/deadlocks.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

constexpr std::size_t most_waiters_shown = 6;

std::string wait_on_mbarrier(const Wave& wave, int lane, std::uint32_t offset, const Mbarrier& barrier) {
  const bool has_missed_phase =
      barrier.phase != 0 && wave.checks().races &&
      Viewpoint{wave, lane, true}.unordered({wave.block->number, barrier.phase - 1, barrier.agent}, 1) != 0;
  const std::string bytes = barrier.pending_bytes >= 0
                                ? std::format("{} bytes", barrier.pending_bytes)
                                : std::format("an expect_tx for {} bytes that have come", -barrier.pending_bytes);
  return std::format("waits with parity {} on the mbarrier at {}, whose phase {} lacks {} of {} arrivals and {},{}",
                     barrier.phase % 2, describe_address(wave, shared_window + offset), barrier.phase, barrier.pending,
                     barrier.expected, bytes,
                     has_missed_phase ? " and has missed the phase before, so a parity or a count is wrong," : "");
}

std::string wait_at(const Wave& wave, const Path& path) {
  const Instruction& instruction = path.instruction();
  const Block& block = *wave.block;
  if (wave.is_at_barrier) {
    const std::uint64_t number = wave.get(instruction.inputs[0], first_lane(path.lanes)) % block.barriers.size();
    const Barrier& barrier = block.barriers[number];
    return std::format("waits at barrier {}, which has {} of its {} threads,", number,
                       barrier.arrived_waves * wave_lanes,
                       (barrier.expected_waves != 0 ? barrier.expected_waves : block.live_waves) * wave_lanes);
  }
  if (path.state != Path::State::yielded)
    return "waits for other lanes";
  if (instruction.execute == wait_at_cluster_barrier)
    return "waits for the rest of its cluster";
  return instruction.name.starts_with("wgmma") ? "waits for the rest of its warpgroup" : "polls";
}

} // namespace

void Waiters::add(Cluster& cluster) {
  for (Block& block : cluster.blocks)
    for (Wave& wave : block.waves)
      for (const Path& path : wave.paths) {
        wave.enter(*path.frame);
        const Instruction* const before = &path.instruction() - (path.pc > 0 ? 1 : 0);
        const bool has_yielded = path.state == Path::State::yielded;
        const auto barrier = has_yielded && wave.failed_wait && wave.failed_wait->instruction == before
                                 ? block.mbarriers.find(wave.failed_wait->offset)
                                 : block.mbarriers.end();
        const bool is_on_mbarrier = barrier != block.mbarriers.end();
        const bool is_after_poll = is_on_mbarrier || (has_yielded && path.instruction().flow != Flow::together);
        const Site site = wave.site(is_after_poll ? *before : path.instruction());
        if (sites_.size() < most_waiters_shown && std::ranges::find(sites_, site) == sites_.end()) {
          sites_.push_back(site);
          text_ += std::format("\n  {} {} at {}", wave.name(first_lane(path.lanes)),
                               is_on_mbarrier
                                   ? wait_on_mbarrier(wave, first_lane(path.lanes), barrier->first, barrier->second)
                                   : wait_at(wave, path),
                               describe(site));
        }
      }
}

void Waiters::report(const Core& core, std::string_view summary) const {
  if (!sites_.empty())
    core.report("deadlock", sites_[0], 0, [&] { return std::format(": {}{}", summary, text_); });
}

} // namespace weft::machine
