#include "check/undefined.hpp"

#include "machine/core.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

constexpr std::uint64_t all_bits = ~std::uint64_t{0};

int element_bits_of(Type type) {
  const bool is_pair = type == Type::f16x2 || type == Type::bf16x2 || type == Type::e4m3x2 || type == Type::e5m2x2;
  return bits_of(type) / (is_pair ? 2 : 1);
}

/// Runs an instruction with its undefined bits set in several ways, and spoils the bits of the outputs that differ.
/// That is exact for whatever only moves and masks bits, and needs no rule for each opcode.
void probe(Wave& wave, const Instruction& instruction, LaneMask lanes, Origin origin) {
  UndefinedRegisters& undefined = wave.frame->undefined;
  const auto values_of = [&](const std::vector<Register>& names) {
    std::vector<PerLane<std::uint64_t>> values(names.size());
    for (std::size_t index = 0; index < names.size(); ++index)
      for (const int lane : LanesOf{lanes})
        values[index][lane] = wave.get(names[index], lane);
    return values;
  };
  const auto inputs = values_of(instruction.inputs);
  const auto run_with = [&](std::optional<std::uint64_t> pattern) {
    for (std::size_t index = 0; index < inputs.size(); ++index)
      for (const Register& name = instruction.inputs[index]; const int lane : LanesOf{lanes}) {
        const std::uint64_t free = pattern && has_lane(undefined.lanes(name), lane) ? undefined.bits(name, lane) : 0;
        const std::uint64_t varied = std::rotl(pattern.value_or(0), static_cast<int>(index * 7) + lane);
        wave.set(name, lane, (inputs[index][lane] & ~free) | (varied & free));
      }
    instruction.execute(wave, instruction, lanes);
    return values_of(instruction.outputs);
  };

  const auto with_zeros = run_with(0);
  const auto with_ones = run_with(all_bits);
  const auto with_mixture = run_with(0x9e3779b97f4a7c15);
  run_with(std::nullopt);

  const bool is_arithmetic = instruction.spread == Spread::by_element;
  origin.is_computed |= is_arithmetic;
  const int element_bits = is_arithmetic ? element_bits_of(instruction.modes.type) : 64;
  const std::uint64_t element = all_bits >> (64 - element_bits);
  for (std::size_t index = 0; index < instruction.outputs.size(); ++index) {
    undefined.define(instruction.outputs[index], lanes);
    for (const int lane : LanesOf{lanes}) {
      const std::uint64_t first = with_zeros[index][lane];
      std::uint64_t changed = (first ^ with_ones[index][lane]) | (first ^ with_mixture[index][lane]);
      for (int shift = 0; is_arithmetic && shift < 64; shift += element_bits)
        changed |= (changed & element << shift) != 0 ? element << shift : 0;
      undefined.spoil(instruction.outputs[index], lane, changed, origin);
    }
  }
}

void copy_undefined(UndefinedRegisters& undefined, const Register& from, const Register& to, LaneMask lanes) {
  if (from.slot == to.slot)
    return;
  undefined.define(to, lanes);
  for (const int lane : LanesOf{undefined.lanes(from) & lanes})
    undefined.spoil(to, lane, undefined.bits(from, lane), undefined.origin(from));
}

} // namespace

std::uint64_t UndefinedRegisters::bits(const Register& name, int lane) const {
  const State& state = slots_[name.slot / slot_bytes];
  return has_lane(state.partly, lane) ? (*state.bits)[lane] : all_bits;
}

void UndefinedRegisters::reset(std::uint32_t register_bytes) {
  slot_count_ = register_bytes / slot_bytes;
  due_.clear();
  if (std::exchange(spoilt_slots_, 0) != 0)
    for (State& state : slots_)
      state.lanes = state.partly = 0;
}

void UndefinedRegisters::define(const Register& name, LaneMask lanes) {
  if ((this->lanes(name) & lanes) == 0)
    return;
  State& state = slots_[name.slot / slot_bytes];
  state.partly &= ~lanes;
  spoilt_slots_ -= (state.lanes &= ~lanes) == 0 ? 1 : 0;
}

UndefinedRegisters::State& UndefinedRegisters::to_spoil(const Register& name, const Origin& origin) {
  slots_.resize(slot_count_);
  State& state = slots_[name.slot / slot_bytes];
  spoilt_slots_ += state.lanes == 0 ? 1 : 0;
  if (state.lanes == 0 || state.origin.site != origin.site || origin.is_computed) // of one load, the first lane's stays
    state.origin = origin;
  return state;
}

void UndefinedRegisters::spoil(const Register& name, int lane, std::uint64_t bits, const Origin& origin) {
  if (bits == 0)
    return;
  State& state = to_spoil(name, origin);
  if (!state.bits)
    state.bits = std::make_unique<PerLane<std::uint64_t>>();
  (*state.bits)[lane] = bits;
  state.lanes |= lane_bit(lane);
  state.partly |= lane_bit(lane);
}

void UndefinedRegisters::spoil_wholly(const Register& name, LaneMask lanes, const Origin& origin) {
  if (lanes == 0)
    return;
  State& state = to_spoil(name, origin);
  state.lanes |= lanes;
  state.partly &= ~lanes;
}

void UndefinedRegisters::spoil_later(const Instruction& end, std::vector<Register> names, LaneMask lanes,
                                     const Origin& origin) {
  ++spoilt_slots_;
  due_.push_back({&end, std::move(names), lanes, origin});
  due_.back().origin.is_computed = true;
}

void UndefinedRegisters::spoil_what_is_due(const Instruction& present, LaneMask lanes) {
  spoilt_slots_ -= std::erase_if(due_, [&](Due& due) {
    if (&present != due.end)
      return false;
    for (const Register& name : due.names)
      spoil_wholly(name, due.lanes & lanes, due.origin);
    return (due.lanes &= ~lanes) == 0;
  });
}

void execute_with_undefined(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  UndefinedRegisters& undefined = wave.frame->undefined;
  if (instruction.spread == Spread::moved)
    report_if_undefined(wave, instruction, instruction.inputs[0], lanes, "uses it in an address or a mask");
  if (instruction.spread >= Spread::moved)
    return instruction.execute(wave, instruction, lanes);

  LaneMask spoilt = 0;
  Origin origin;
  for (const Register& name : instruction.inputs)
    if (const LaneMask own = undefined.lanes(name) & lanes; own != 0) {
      spoilt |= own;
      origin = undefined.origin(name);
    }
  if (spoilt != 0 && instruction.effect == Effect::copy) {
    copy_undefined(undefined, instruction.inputs[0], instruction.outputs[0], lanes);
    return instruction.execute(wave, instruction, lanes);
  }
  if (spoilt != 0 && (instruction.spread == Spread::by_bit || instruction.spread == Spread::by_element))
    return probe(wave, instruction, lanes, origin);

  if (spoilt != 0 && instruction.spread == Spread::used) {
    report_undefined(wave, instruction, first_lane(spoilt), origin,
                     instruction.effect == Effect::load ? "uses it in an address" : "uses it");
    spoilt = 0;
  }
  // CUB's scan takes a thread's own item back out of a sum, which cancels it exactly.
  if (spoilt != 0 && instruction.arithmetic == Arithmetic::difference && !origin.is_in_global_memory() &&
      is_within_algorithms(wave.site(instruction)))
    spoilt &= ~undefined.lanes(instruction.inputs[1]);
  origin.is_computed = true;
  for (const Register& name : instruction.outputs) {
    undefined.define(name, lanes);
    undefined.spoil_wholly(name, spoilt, origin);
  }
  instruction.execute(wave, instruction, lanes);
}

void report_undefined(Wave& wave, const Instruction& instruction, int lane, const Origin& origin,
                      std::string_view use) {
  using enum Origin::Cause;
  if (origin.cause == race) {
    const DeferredRace& pair = wave.launch().deferred_races[origin.address];
    return wave.report("race in global memory", pair.read, pair.write, [&] {
      return std::format("{}\n  {} {} at {}\n  missing: a tl.debug_barrier() between the first two", pair.text,
                         wave.name(lane), use, describe(wave.site(instruction)));
    });
  }
  if (!(origin.cause == inactive_lane ? wave.checks().masks : wave.checks().uninitialised))
    return;
  const std::string_view kind = origin.cause == inactive_lane      ? "shuffle from an inactive lane"
                                : origin.cause == division_by_zero ? "division by zero"
                                                                   : "uninitialised read";
  const Site site = wave.site(instruction);
  wave.report(kind, origin.site != 0 ? origin.site : site, 0, [&] {
    const std::string source = origin.cause == unwritten_memory
                                   ? std::format(": {}\n  nothing has written it, and it is read at {}",
                                                 describe_address(wave, origin.address), describe(origin.site))
                               : origin.cause == unwritten_register
                                   ? ": a variable that was never set"
                                   : std::format("\n  an undefined value is made at {}", describe(origin.site));
    return std::format("{}\n  {} {} at {}", source, wave.name(lane), use, describe(site));
  });
}

/// CUB and Thrust compare the unset items of a partial tile, and then drop the outcome. The program's data still
/// counts.
void judge_guard(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const LaneMask spoilt = wave.frame->undefined.lanes(instruction.guard) & lanes;
  if (spoilt == 0)
    return;
  const Origin& origin = wave.frame->undefined.origin(instruction.guard);
  const bool is_librarys_own = origin.site == 0 || (!origin.is_in_global_memory() && is_within_algorithms(origin.site));
  if (is_librarys_own && is_within_algorithms(wave.site(instruction)))
    return;
  const auto [known, is_new] = wave.launch().computations.try_emplace(&instruction);
  std::optional<Computation>& computation = known->second;
  if (is_new)
    computation = computation_from(*wave.frame->function, instruction);
  if (!computation)
    return report_undefined(wave, instruction, first_lane(spoilt), origin, "branches on it");
  wave.frame->undefined.spoil_later(*computation->end, computation->results, spoilt, origin);
}

void report_if_undefined(Wave& wave, const Instruction& instruction, const Register& name, LaneMask lanes,
                         std::string_view use) {
  const UndefinedRegisters& undefined = wave.frame->undefined;
  if (const LaneMask spoilt = undefined.lanes(name) & lanes; spoilt != 0)
    report_undefined(wave, instruction, first_lane(spoilt), undefined.origin(name), use);
}

} // namespace weft::machine
