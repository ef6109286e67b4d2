#include "check/proxies.hpp"

#include "machine/wave.hpp"

namespace weft::machine {
namespace {

/// Each space has a copy of the threads and the waves, and after them one agent for all.
constexpr Agent all_fenced = first_asynchronous_agent - 1;

constexpr Agent first_fenced_agent_of(Space space) {
  return first_fenced_agent + (space == Space::global ? first_asynchronous_agent : 0);
}

} // namespace

void fence_proxy(Wave& wave, LaneMask lanes, Space space) {
  const Clock known = release(wave, lanes).acquired;
  Knowledge fenced;
  const auto add = [&](std::uint32_t block, const BlockTimes& times) {
    for (const Space one : {Space::shared, Space::global}) {
      if (space != one && space != Space::generic)
        continue;
      BlockTimes copy{0, {{first_fenced_agent_of(one) + all_fenced, times.all_threads}}};
      for (const auto& [agent, time] : times.agents)
        if (agent < first_asynchronous_agent)
          copy.agents.emplace_back(first_fenced_agent_of(one) + agent, time);
      fenced.acquired.join({block, std::move(copy)});
    }
  };
  if (wave.checks().strict && space != Space::shared)
    known.for_each(add);
  else
    for (const Block& block : wave.block->cluster->blocks)
      if (const BlockTimes* const times = known.find(block.number))
        add(block.number, *times);
  acquire(wave, lanes, fenced);
}

void hand_over(Wave& wave) {
  if (wave.launch().kernel->traits.uses_async_proxy)
    wave.order.last_hand_over = tick(wave);
}

LaneMask without_proxy_fence(Viewpoint& view, Site site, const Author& author, LaneMask lanes, Space space,
                             bool is_overwritten) {
  const Wave& wave = view.wave;
  const bool is_strict = wave.checks().strict;
  const bool is_own_block = author.block == wave.block->number;
  const bool is_recent = is_own_block && author.agent == wave.agent() &&
                         author.time >= std::max(wave.block->order.last_barrier, wave.order.last_hand_over);
  if (!is_strict && (is_overwritten ? !is_recent : space == Space::global && !is_own_block))
    return 0;
  if (const Engine engine = instruction_at(site).engine;
      engine != Engine::thread && !(is_strict && engine == Engine::copy))
    return 0;

  const Agent first = first_fenced_agent_of(space);
  view.for_each_times(author.block, [&](const BlockTimes& times) {
    lanes = author.time < times.of(first + all_fenced) ? 0 : view.unknown_in(times, author, lanes, first);
    return lanes != 0;
  });
  return lanes;
}

} // namespace weft::machine
