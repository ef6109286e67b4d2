#include "check/order.hpp"

#include "machine/wave.hpp"

namespace weft::machine {
namespace {

LaneOrder& order_of(Wave& wave, int lane) {
  if (!wave.order.lanes)
    wave.order.lanes = std::make_unique<PerLane<LaneOrder>>();
  return (*wave.order.lanes)[lane];
}

Knowledge& to_extend(Wave& wave, int lane) {
  if (wave.is_in_lock_step())
    return wave.order.known;
  wave.order.lanes_differ = true;
  return order_of(wave, lane).known;
}

Knowledge known_to(const Wave& wave, LaneMask lanes) {
  Knowledge known = wave.block->order.known;
  known.join(wave.order.known);
  if (const Wave* const other = wave.other_half())
    known.join(other->order.known);
  if (wave.order.lanes_differ)
    for (const int lane : LanesOf{lanes})
      known.join((*wave.order.lanes)[lane].known);
  return known;
}

void forget_lanes_knowledge(WaveOrder& order) {
  if (std::exchange(order.lanes_differ, false))
    for (LaneOrder& lane : *order.lanes)
      lane.known = {};
}

/// Adds what the lanes themselves had done by then.
Clock published(const Wave& wave, LaneMask lanes, const Fenced& fenced) {
  const bool is_whole_wave = lanes == wave.lanes || wave.is_in_lock_step();
  BlockTimes times{fenced.last_barrier, {{wave.agent(), is_whole_wave ? fenced.time : fenced.last_wave_sync}}};
  for (const int lane : LanesOf{is_whole_wave ? 0 : lanes})
    times.agents.emplace_back(wave.thread(lane), fenced.time);
  if (const Wave* const other = wave.other_half())
    times.agents = {{std::min(wave.agent(), other->agent()), fenced.time},
                    {std::max(wave.agent(), other->agent()), fenced.time}};
  Clock clock = fenced.acquired;
  clock.join({wave.block->number, std::move(times)});
  return clock;
}

/// Returns what the lanes' latest fences of one scope cover. Those of one instruction are mostly alike.
Clock covered_by_fences(Wave& wave, LaneMask lanes, Fenced LaneOrder::* scope) {
  Clock clock;
  for (LaneMask rest = wave.order.lanes ? lanes : 0, alike = 0; rest != 0; rest &= ~alike) {
    const Fenced& first = order_of(wave, first_lane(rest)).*scope;
    alike = rest & lanes_where([&](int lane) { return (order_of(wave, lane).*scope).time == first.time; });
    if (first.time != 0)
      clock.join(published(wave, alike, first));
    for (const int lane : LanesOf{alike})
      clock.join((order_of(wave, lane).*scope).acquired);
  }
  return clock;
}

/// Before lanes synchronise with others, their fences become part of what they pass on.
void pass_on_fences(Wave& wave, LaneMask lanes) {
  if (const LaneMask fenced = wave.order.newly_fenced & lanes; fenced != 0) {
    wave.order.newly_fenced &= ~fenced;
    const Knowledge covered{{},
                            {},
                            {},
                            covered_by_fences(wave, fenced, &LaneOrder::for_device),
                            covered_by_fences(wave, fenced, &LaneOrder::for_block)};
    acquire(wave, lanes & wave.alive, covered);
  }
}

Fenced as_of_now(Wave& wave, Clock acquired, Time now) {
  return {std::move(acquired), now, wave.block->order.last_barrier, wave.order.last_sync};
}

Released released_at(const Releases& releases, std::uint64_t address) {
  const auto found = releases.find(address);
  return found != releases.end() ? found->second : Released{};
}

/// An update continues the sequence of releases that it reads from, and a store starts another.
void publish(Releases& releases, std::uint64_t address, const Released& released, bool is_update) {
  if (!is_update)
    releases.erase(address);
  if (released.all || released.finished_reads) {
    releases[address].all.join(released.all);
    releases[address].finished_reads.join(released.finished_reads);
  }
}

template <class Visit>
void consult(Viewpoint& view, std::uint32_t block, const Visit& visit) {
  const auto goes_on = [&](const Clock& clock) {
    const BlockTimes* const times = clock ? clock.find(block) : nullptr;
    return times == nullptr || visit(*times);
  };
  const auto goes_past = [&](const Knowledge& known) {
    return goes_on(known.acquired) && (!view.trusts_tickets || goes_on(known.by_ticket)) &&
           (!view.judges_reads || goes_on(known.finished_reads)) &&
           (!view.trusts_observation || (goes_on(known.observed) && goes_on(known.observed_in_block)));
  };
  const Wave& wave = view.wave;
  const Wave* const other = wave.other_half();
  if (goes_past(wave.order.known) && goes_past(wave.block->order.known) &&
      (other == nullptr || goes_past(other->order.known)) && wave.order.lanes_differ) {
    view.is_particular = true;
    goes_past((*wave.order.lanes)[view.lane].known);
  }
}

} // namespace

void Knowledge::join(const Knowledge& other) {
  acquired.join(other.acquired);
  observed.join(other.observed);
  observed_in_block.join(other.observed_in_block);
  fenced.join(other.fenced);
  by_ticket.join(other.by_ticket);
  finished_reads.join(other.finished_reads);
  fenced_for_block.join(other.fenced_for_block);
}

LaneMask Viewpoint::unknown_in(const BlockTimes& times, const Author& author, LaneMask lanes, Agent first_agent) {
  if (author.time < times.of(first_agent + author.agent))
    return 0;
  if (author.agent >= first_asynchronous_agent)
    return lanes;
  const LaneMask known =
      lanes & times.lanes_past(first_agent + (author.agent - first_wave_agent) * wave_lanes, author.time);
  is_particular |= known != 0;
  rests_on_lanes |= known != 0;
  return lanes & ~known;
}

void Viewpoint::for_each_times(std::uint32_t block, const std::function<bool(const BlockTimes&)>& visit) {
  consult(*this, block, visit);
}

bool Viewpoint::knows_of(std::uint32_t block) {
  bool knows = false;
  consult(*this, block, [&](const BlockTimes&) { return knows = true, false; });
  return knows;
}

LaneMask Viewpoint::unordered(const Author& author, LaneMask lanes) {
  const BlockOrder& block = wave.block->order;
  if (author.block == wave.block->number && author.agent < first_asynchronous_agent) {
    if (author.time < block.last_barrier || (author.agent == wave.agent() && author.time < wave.order.last_sync))
      return 0;
    if (wave.includes(author.agent) && author.time <= block.now) {
      if (wave.is_in_lock_step())
        return 0;
      rests_on_lanes = true;
      lanes &= ~lane_bit(lane);
    }
  }
  if (lanes != 0)
    consult(*this, author.block,
            [&](const BlockTimes& times) { return (lanes = unknown_in(times, author, lanes)) != 0; });
  return lanes;
}

Time tick(Wave& wave) { return wave.order.last_tick = ++wave.block->order.now; }

Knowledge release(Wave& wave, LaneMask lanes) {
  pass_on_fences(wave, lanes);
  Knowledge known = known_to(wave, lanes);
  known.acquired = published(wave, lanes, as_of_now(wave, known.acquired, tick(wave)));
  return known;
}

void acquire(Wave& wave, LaneMask lanes, const Knowledge& knowledge) {
  if (lanes == wave.alive)
    return wave.order.known.join(knowledge);
  for (const int lane : LanesOf{lanes})
    to_extend(wave, lane).join(knowledge);
}

void observe(Wave& wave, LaneMask lanes, const Clock& clock) { acquire(wave, lanes, {{}, {}, clock}); }

Clock released_by_fences(Wave& wave, LaneMask lanes) {
  Clock clock = covered_by_fences(wave, lanes, &LaneOrder::for_block);
  clock.join(known_to(wave, lanes).fenced_for_block);
  return clock;
}

void order_lanes(Wave& wave, LaneMask lanes) {
  if (lanes != wave.alive)
    return acquire(wave, lanes, release(wave, lanes));
  pass_on_fences(wave, lanes);
  if (wave.order.lanes_differ)
    wave.order.known = known_to(wave, all_lanes);
  forget_lanes_knowledge(wave.order);
  wave.order.last_sync = tick(wave);
}

void order_block(Block& block) {
  for (Wave& wave : block.waves) {
    pass_on_fences(wave, all_lanes);
    if (wave.order.lanes_differ)
      block.order.known = known_to(wave, all_lanes);
    block.order.known.join(wave.order.known);
    wave.order.known = {};
    forget_lanes_knowledge(wave.order);
  }
  block.order.last_barrier = ++block.order.now;
}

void fence(Wave& wave, LaneMask lanes, MemoryScope scope, MemoryOrder order) {
  const Time now = tick(wave);
  const Knowledge common = known_to(wave, 0);
  for (const int lane : LanesOf{lanes}) {
    LaneOrder& own = order_of(wave, lane);
    Knowledge known = common;
    known.join(own.known);
    if (order != MemoryOrder::release && (known.observed || known.observed_in_block)) {
      known.acquired.join(known.observed_in_block);
      if (scope == MemoryScope::device)
        known.acquired.join(known.observed);
      to_extend(wave, lane).acquired = known.acquired;
    }
    if (order != MemoryOrder::acquire) {
      wave.order.newly_fenced |= lane_bit(lane);
      own.for_block = as_of_now(wave, known.acquired, now);
      if (scope == MemoryScope::device)
        own.for_device = own.for_block;
    }
  }
}

void order_by_access(Wave& wave, int lane, const Instruction& instruction, std::uint64_t address, Releases& of_block,
                     Releases* of_device) {
  const MemoryAccess& access = instruction.memory;
  if (access.scope == MemoryScope::block)
    of_device = nullptr;

  wave.block->order.has_drawn_ticket |= access.is_ticket && access.is_result_used && of_device != nullptr;
  if (!instruction.outputs.empty()) { // a reduction reads nothing that its thread could see
    const Clock near = released_at(of_block, address).all;
    const auto [far, finished_reads] = of_device != nullptr ? released_at(*of_device, address) : Released{};
    if (near || far || finished_reads) {
      Knowledge& known = to_extend(wave, lane);
      (access.acquires() ? known.acquired : known.observed_in_block).join(near);
      (access.acquires() ? known.acquired : known.observed).join(far);
      known.finished_reads.join(finished_reads);
      if (access.is_ticket && access.is_result_used)
        known.by_ticket.join(far);
    }
  }
  if (instruction.effect == Effect::load)
    return;

  const Knowledge known = known_to(wave, lane_bit(lane));
  Clock near = known.fenced_for_block;
  Clock far = known.fenced;
  if (access.releases()) {
    near = far = published(wave, lane_bit(lane), as_of_now(wave, known.acquired, tick(wave)));
  } else if (has_lane(wave.order.newly_fenced, lane)) {
    const Clock own = covered_by_fences(wave, lane_bit(lane), &LaneOrder::for_block);
    const bool was_for_device = order_of(wave, lane).for_device.time == order_of(wave, lane).for_block.time;
    near.join(own);
    far.join(was_for_device ? own : covered_by_fences(wave, lane_bit(lane), &LaneOrder::for_device));
  }
  const bool is_update = instruction.effect == Effect::atomic;
  publish(of_block, address, {near, {}}, is_update);
  if (of_device != nullptr) {
    BlockOrder& order = wave.block->order;
    Clock finished_reads;
    if (!is_update && (order.last_barrier != 0 || known.finished_reads))
      (finished_reads = known.finished_reads).join({wave.block->number, {order.last_barrier}});
    publish(*of_device, address, {far, finished_reads}, is_update);
    order.has_released_to_device |= far || finished_reads;
  }
}

} // namespace weft::machine
