// An mbarrier's state is kept beside shared memory. Its bytes there serve to find races with its initialisation.
#include "isa/mbarrier.hpp"

#include "check/dependent_launches.hpp"
#include "check/proxies.hpp"
#include "isa/lanewise.hpp"

#include <format>

namespace weft::machine {
namespace {

constexpr int64_t most_counted = (1 << 20) - 1;
constexpr uint32_t offset_mask = (1U << Block::rank_shift) - 1;

/// The bits of `Modes::immediate`.
constexpr uint32_t is_relaxed = 1, drops = 2, expects_bytes = 4, is_by_parity = 8;

Block& touch(Wave& wave, const Instruction& instruction, int lane, uint64_t address, Effect effect) {
  Addresses addresses{};
  addresses[lane] = address;
  Targets targets;
  locate(wave, {instruction, address >= shared_window ? Space::generic : Space::shared, 8, effect}, addresses,
         lane_bit(lane), targets);
  if (targets.lanes == 0 || targets.generic[lane] - shared_window >= window_bytes)
    wave.fail(Fault::illegal_address, "bad mbarrier", instruction, lane, "uses one that is not in shared memory");
  if (effect == Effect::store)
    store_defined(wave, targets, lane, &addresses[lane], 8);
  return wave.block->cluster->blocks[address % window_bytes >> Block::rank_shift];
}

Mbarrier& barrier_at(Wave& wave, const Instruction& instruction, int lane, Block& block, uint64_t address) {
  const auto found = block.mbarriers.find(address & offset_mask);
  if (found == block.mbarriers.end())
    wave.fail(Fault::launch_failure, "bad mbarrier", instruction, lane, "uses one that is not initialised",
              describe_address(wave, shared_window + address % window_bytes));
  return found->second;
}

void initialise(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Addresses addresses = addresses_of(wave, instruction);
  for (const int lane : LanesOf{lanes}) {
    Block& block = touch(wave, instruction, lane, addresses[lane], Effect::store);
    block.mbarriers.erase(addresses[lane] & offset_mask);
    if (instruction.inputs.size() == 1) // it invalidates
      continue;
    const auto count = static_cast<int32_t>(wave.get(instruction.inputs[1], lane));
    if (count < 1 || count > most_counted)
      wave.fail(Fault::illegal_instruction, "bad mbarrier", instruction, lane,
                std::format("initialises one for {} arrivals", count));
    block.mbarriers[addresses[lane] & offset_mask] = {
        static_cast<Agent>(first_mbarrier_agent + block.mbarriers_made++ % (1U << 15)), count, count};
  }
}

/// Calls `visit` with each mbarrier that the lanes name, and those lanes.
template <class Visit>
void for_each_barrier(Wave& wave, const Instruction& instruction, LaneMask lanes, Visit visit) {
  const Addresses addresses = addresses_of(wave, instruction);
  for (LaneMask same = 0; lanes != 0; lanes &= ~same) {
    const int first = first_lane(lanes);
    same = lanes & lanes_where([&](int lane) { return addresses[lane] == addresses[first]; });
    MbarrierUse use{wave, instruction, first, addresses[first]};
    visit(use, same);
  }
}

/// The state that it gives has the phase, and above that the count of pending arrivals.
void arrive(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const uint32_t modes = instruction.modes.immediate;
  if ((modes & expects_bytes) == 0) // one that does is the start of a copy
    hand_over(wave);
  for_each_barrier(wave, instruction, lanes, [&](MbarrierUse& use, LaneMask same) {
    if (wave.checks().races)
      use.barrier.gathered.join((modes & is_relaxed) != 0 ? Knowledge{released_by_fences(wave, same), {}, {}}
                                                          : release(wave, same));
    for (const int lane : LanesOf{same}) {
      const auto operand = static_cast<uint32_t>(wave.get(instruction.inputs[1], lane));
      const uint64_t state = use.barrier.phase | static_cast<uint64_t>(use.barrier.pending) << 32;
      if ((modes & expects_bytes) != 0)
        use.expect_bytes(operand);
      use.arrive((modes & expects_bytes) != 0 ? 1 : operand, (modes & drops) != 0);
      wave.set(instruction.outputs[0], lane, state);
    }
  });
}

template <int Sign>
void count_bytes(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  for_each_barrier(wave, instruction, lanes, [&](MbarrierUse& use, LaneMask same) {
    for (const int lane : LanesOf{same})
      use.expect_bytes(Sign * static_cast<int64_t>(wave.get(instruction.inputs[1], lane)));
  });
}

/// A parity fits every other phase. Only what the lanes know of the phase between keeps them from passing too soon.
void check_parity(Wave& wave, const Instruction& instruction, const MbarrierUse& use, LaneMask passed) {
  if ((use.barrier.phases_with_copies & 4) == 0)
    return;
  const Author between{use.block.number, use.barrier.phase - 2, use.barrier.agent};
  for (const int lane : LanesOf{passed}) {
    Viewpoint view{wave, lane, true};
    if (view.unordered(between, 1) != 0)
      wave.report("wrong parity", wave.site(instruction), 0, [&] {
        return std::format(": the mbarrier at {}\n  {} waits for its phase {} by {} at {}\n  that also passes while "
                           "phase {} is in flight\n"
                           "  missing: a wait with parity {} before this, or a barrier after another thread's",
                           describe_address(wave, shared_window + addresses_of(wave, instruction)[lane] % window_bytes),
                           wave.name(lane), between.time + 1, instruction.name, describe(wave.site(instruction)),
                           between.time, between.time % 2);
      });
    if (!view.is_particular)
      return;
  }
}

void test(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const uint32_t modes = instruction.modes.immediate;
  for_each_barrier(wave, instruction, lanes, [&](const MbarrierUse& use, LaneMask same) {
    const LaneMask passed = same & lanes_where([&](int lane) {
                              return ((wave.get(instruction.inputs[1], lane) ^ use.barrier.phase) & 1) != 0;
                            });
    write_predicate(wave, instruction.out, same, passed);
    if (wave.checks().races)
      check_parity(wave, instruction, use, passed);
    wave.failed_wait.reset();
    if (passed != 0 && wave.checks().races && (modes & is_relaxed) != 0)
      observe(wave, passed, use.barrier.released.acquired);
    else if (passed != 0 && wave.checks().races)
      acquire(wave, passed, use.barrier.released);
    if (passed != same) {
      wave.pause = Pause::spinning;
      wave.failed_wait = {&instruction,
                          static_cast<uint32_t>(addresses_of(wave, instruction)[first_lane(same)] & offset_mask)};
    }
  });
}

void decode_mbarrier(Decoder& decoder) {
  decoder.function().traits.releases = true;
  decoder.take_type({Type::b64});
  if (decoder.take("pending_count"))
    return void(decoder.emit_plain(lanewise<uint32_t, uint64_t>([](uint64_t state) { return state >> 32; }), Type::u32,
                                   {Type::b64}));

  enum Operation : uint8_t { init, inval, expect_tx, complete_tx, arrival, arrival_and_drop, test_wait, try_wait };
  const int operation =
      decoder.take_one({"init", "inval", "expect_tx", "complete_tx", "arrive", "arrive_drop", "test_wait", "try_wait"});
  MemoryAccess access{.space = take_space(decoder)};
  static_cast<void>(take_scope(decoder)); // an mbarrier is within a cluster
  uint32_t modes =
      (take_order(decoder) == MemoryOrder::relaxed ? is_relaxed : 0) | (operation == arrival_and_drop ? drops : 0);
  const bool waits = operation >= test_wait;
  std::vector<Register> outputs;
  if (operation >= arrival)
    outputs.push_back(decoder.output(waits ? Type::pred : Type::b64));
  std::vector inputs{decoder.address(decoder.operand(), access)};
  if (waits) {
    modes |= decoder.take("parity") ? is_by_parity : 0;
    inputs.push_back(decoder.input((modes & is_by_parity) != 0 ? Type::u32 : Type::b64));
    if (operation == try_wait && decoder.has_operand())
      decoder.operand(); // how long it may take
  } else if (operation != inval) {
    modes |= operation >= arrival && decoder.take("expect_tx") ? expects_bytes : 0;
    if (operation >= arrival)
      decoder.take("noComplete");
    inputs.push_back(decoder.has_operand() || operation < arrival ? decoder.input(Type::u32) : decoder.constant(1));
  }

  constexpr Handler handlers[] = {initialise, initialise, count_bytes<1>, count_bytes<-1>, arrive, arrive, test, test};
  Instruction& instruction = decoder.emit(handlers[operation], outputs, inputs, Spread::used);
  instruction.memory = access;
  instruction.modes.immediate = modes;
  instruction.engine = Engine::mbarrier;
  instruction.flow = Flow::may_yield;
}

} // namespace

MbarrierUse::MbarrierUse(Wave& wave, const Instruction& instruction, int lane, uint64_t address)
    : block{touch(wave, instruction, lane, address, Effect::atomic)},
      barrier{barrier_at(wave, instruction, lane, block, address)}, wave_{wave}, instruction_{instruction},
      lane_{lane} {
  if (&block != wave.block && wave.checks().races && instruction.engine == Engine::mbarrier)
    note_visit(wave, block, instruction, lane_bit(lane), author());
}

Author MbarrierUse::author() const {
  block.has_counted_bytes = true;
  return {block.number, barrier.phase, barrier.agent};
}

void MbarrierUse::complete_bytes(int64_t bytes) {
  if (wave_.checks().races) {
    note_visit(wave_, block, instruction_, lane_bit(lane_), author(), instruction_.engine == Engine::bulk_copy);
    barrier.gathered.acquired.join(wait_known_to(wave_, lane_));
  }
  barrier.phases_with_copies |= instruction_.engine == Engine::bulk_copy ? 1 : 0;
  expect_bytes(-bytes);
}

void MbarrierUse::expect_bytes(int64_t bytes) {
  if (std::abs(barrier.pending_bytes + bytes) > most_counted)
    wave_.fail(Fault::launch_failure, "bad mbarrier", instruction_, lane_, "takes its count of bytes past 2^20 - 1");
  barrier.pending_bytes += static_cast<int32_t>(bytes);
  complete_if_due();
}

void MbarrierUse::arrive(uint32_t count, bool drops_out) {
  if (count > static_cast<uint32_t>(barrier.pending))
    wave_.fail(Fault::launch_failure, "bad mbarrier", instruction_, lane_,
               std::format("arrives {} times where {} arrivals and {} bytes are pending", count, barrier.pending,
                           barrier.pending_bytes));
  barrier.pending -= static_cast<int32_t>(count);
  barrier.expected -= drops_out ? static_cast<int32_t>(count) : 0;
  complete_if_due();
}

void MbarrierUse::complete_if_due() {
  if (barrier.pending != 0 || barrier.pending_bytes != 0)
    return;
  barrier.pending = barrier.expected;
  ++barrier.phase;
  barrier.phases_with_copies <<= 1;
  if (wave_.checks().races) {
    barrier.gathered.acquired.join({block.number, {0, {{barrier.agent, barrier.phase}}}});
    barrier.released = barrier.gathered;
  }
  ++wave_.core().changes;
  // Or this wave would lap the others, and a race would show only as a deadlock.
  if (instruction_.flow == Flow::may_yield && wave_.pause == Pause::none)
    wave_.pause = Pause::courtesy;
}

void add_mbarrier_opcodes(Opcodes& table) { table["mbarrier"] = decode_mbarrier; }

} // namespace weft::machine
