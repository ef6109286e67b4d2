#include "isa/atomics.hpp"

#include "isa/formats.hpp"
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

using Operation = AtomicOperation;

template <class Narrow>
uint32_t narrow_update(Operation operation, uint32_t old, uint32_t operand) {
  const float a = Narrow::widen(old);
  const float b = Narrow::widen(operand);
  if (operation == Operation::add)
    return Narrow::round(a + b);
  const bool takes_a = b != b || (a == b ? std::signbit(a) == (operation == Operation::min)
                                         : a == a && (a < b) == (operation == Operation::min));
  return Narrow::round(takes_a ? a : b);
}

uint64_t floating_update(Operation operation, Type type, uint64_t old, uint64_t operand, bool is_global) {
  if (type == Type::f64)
    return std::bit_cast<uint64_t>(std::bit_cast<double>(old) + std::bit_cast<double>(operand));
  const auto a = static_cast<uint32_t>(old);
  const auto b = static_cast<uint32_t>(operand);
  if (type == Type::f32) {
    const auto adjust = [&](float value) { return is_global ? flushed(value) : value; };
    return std::bit_cast<uint32_t>(
        canonical(adjust(adjust(std::bit_cast<float>(a)) + adjust(std::bit_cast<float>(b)))));
  }
  const auto update = type == Type::f16 || type == Type::f16x2 ? narrow_update<Half> : narrow_update<Bfloat>;
  return update(operation, a, b) | update(operation, a >> 16, b >> 16) << 16;
}

uint64_t integer_update(Operation operation, bool is_signed, int bits, uint64_t old, uint64_t operand,
                        uint64_t replacement) {
  operand = extended(operand, bits, false);
  const bool is_less = is_signed ? extended(old, bits, true) < extended(operand, bits, true) : old < operand;
  switch (operation) {
  case Operation::add: return old + operand;
  case Operation::inc: return is_less ? old + 1 : 0;
  case Operation::dec: return old == 0 || old > operand ? operand : old - 1;
  case Operation::min: return is_less ? old : operand;
  case Operation::max: return is_less ? operand : old;
  case Operation::and_: return old & operand;
  case Operation::or_: return old | operand;
  case Operation::xor_: return old ^ operand;
  case Operation::exch: return operand;
  default: return old == operand ? replacement : old;
  }
}

/// Another core or the host may be at the same word. Returns the old bits and the new.
template <class T, class Update>
std::pair<uint64_t, uint64_t> exchange(std::byte* data, bool is_contended, Update update) {
  T* const word = reinterpret_cast<T*>(data);
  T old = __atomic_load_n(word, __ATOMIC_RELAXED);
  auto updated = static_cast<T>(update(old));
  if (!is_contended)
    *word = updated;
  while (is_contended && !__atomic_compare_exchange_n(word, &old, updated, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
    updated = static_cast<T>(update(old));
  return {old, updated};
}

/// An exchange only moves what was there. Anything else uses it.
void settle_undefined(Wave& wave, const Instruction& instruction, const Targets& targets, int lane, uint32_t offset,
                      uint32_t bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, targets.undefined[lane] + offset, bytes);
  if (bits == 0)
    return;
  const Origin origin = origin_at(wave, instruction, targets.generic[lane] + offset);
  if (instruction.memory.operation != Operation::exch)
    report_undefined(wave, instruction, lane, origin, "updates it atomically");
  else if (!instruction.outputs.empty())
    wave.frame->undefined.spoil(instruction.outputs[offset / bytes], lane, bits, origin);
  std::memset(targets.undefined[lane] + offset, 0, bytes);
}

void update_128_bits(Wave& wave, const Instruction& instruction, const Targets& targets, int lane) {
  using Words = std::array<uint64_t, 2>;
  const auto operand = [&](std::size_t first) {
    return Words{wave.get(instruction.inputs[first], lane), wave.get(instruction.inputs[first + 1], lane)};
  };
  const std::scoped_lock lock{wave.launch().mutex};
  Words old;
  std::memcpy(old.data(), targets.data[lane], sizeof old);
  for (const uint32_t offset : {0, 8})
    if (has_lane(targets.tracked, lane))
      settle_undefined(wave, instruction, targets, lane, offset, 8);
  if (instruction.memory.operation == Operation::exch || old == operand(1))
    store_defined(wave, targets, lane, operand(instruction.inputs.size() - 2).data(), sizeof old);
  for (std::size_t index = 0; index < instruction.outputs.size(); ++index)
    wave.set(instruction.outputs[index], lane, old[index]);
}

/// Returns the lanes whose compare-and-swap puts some bits into a word that nothing has written, as CUTLASS stores an
/// element of 4 bits. The whole word then counts as written.
LaneMask filling_lanes(const Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const UndefinedRegisters& undefined = wave.frame->undefined;
  const Register& replacement = instruction.inputs.back();
  const uint64_t all = ~uint64_t{0} >> (64 - std::min(bits_of(instruction.modes.type), 64));
  LaneMask filling = 0;
  for (const int lane :
       LanesOf{instruction.memory.operation == Operation::cas ? undefined.lanes(replacement) & lanes : 0})
    if (!undefined.origin(replacement).is_computed && (undefined.bits(replacement, lane) & all) != all)
      filling |= lane_bit(lane);
  return filling;
}

/// `immediate` is the count of elements.
void execute(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Type type = instruction.modes.type;
  const uint32_t bytes = bytes_of(type);
  const uint32_t count = instruction.modes.immediate;
  const bool is_exchange = instruction.memory.operation == Operation::exch && (bytes == 4 || bytes == 8);
  const std::byte* const values = is_exchange ? wave.values<std::byte>(instruction.in[1]) : nullptr;
  const LaneMask filling = filling_lanes(wave, instruction, lanes);
  for (const Register& name : instruction.inputs) {
    wave.frame->undefined.define(name, filling);
    report_if_undefined(wave, instruction, name, lanes, "uses it");
  }
  for (const Register& name : instruction.outputs)
    wave.frame->undefined.define(name, lanes);
  Targets targets;
  locate(wave, {instruction, instruction.memory.space, bytes * count, Effect::atomic, values},
         addresses_of(wave, instruction), lanes, targets);
  for (const int lane : LanesOf{filling & targets.tracked})
    std::memset(targets.undefined[lane], 0, bytes);
  in_atomic_order(wave, targets.lanes, [&](int lane) {
    if (type == Type::b128)
      return update_128_bits(wave, instruction, targets, lane);
    for (uint32_t index = 0; index < count; ++index) {
      const uint64_t old =
          update_atomically(wave, instruction, type, targets, lane, index * bytes,
                            wave.get(instruction.inputs[1 + index], lane), wave.get(instruction.inputs.back(), lane));
      if (!instruction.outputs.empty())
        wave.set(instruction.outputs[index], lane, old);
    }
  });
}

void decode_atomic(Decoder& decoder) {
  if (decoder.has("async"))
    return decode_asynchronous_store(decoder);
  MemoryAccess access{.space = take_space(decoder),
                      .order = take_order(decoder).value_or(MemoryOrder::relaxed),
                      .scope = take_scope(decoder).value_or(MemoryScope::device)};
  const Type type = take_atomic_operation(decoder, access);
  const uint32_t count = take_vector_length(decoder);
  const std::size_t registers = type == Type::b128 ? 2 : count;
  const std::vector<Register> outputs = decoder.opcode() == "atom" ? decoder.outputs(type) : std::vector<Register>{};
  std::vector inputs{decoder.address(decoder.operand(), access)};
  const std::size_t operands = access.operation == Operation::cas ? 2 : 1;
  for (std::size_t index = 0; index < operands; ++index)
    std::ranges::copy(decoder.inputs(type), std::back_inserter(inputs));
  Decoder::require(inputs.size() == 1 + operands * registers && (outputs.empty() || outputs.size() == registers) &&
                       count * bytes_of(type) <= 16,
                   "a list has the wrong length");
  if (take_cache_hints(decoder))
    decoder.operand();

  Instruction& instruction = decoder.emit(execute, outputs, inputs, Spread::moved);
  instruction.effect = Effect::atomic;
  instruction.memory = access;
  instruction.modes = {.type = type, .immediate = count};
}

} // namespace

Type take_atomic_operation(Decoder& decoder, MemoryAccess& access) {
  const std::optional<Operation> operation = decoder.take_named<Operation>();
  Decoder::require(operation.has_value(), "it names no operation");
  access.operation = *operation;
  using enum Type;
  const bool is_narrow = decoder.take("noftz");
  if (is_narrow && (*operation == Operation::add || *operation == Operation::min || *operation == Operation::max))
    return decoder.take_type({f16, f16x2, bf16, bf16x2});
  Decoder::require(!is_narrow);
  if (*operation == Operation::add)
    return decoder.take_type({u32, s32, u64, s64, f32, f64});
  return *operation >= Operation::exch ? decoder.take_type({b16, b32, b64, b128})
                                       : decoder.take_type({b32, u32, s32, b64, u64, s64});
}

uint64_t update_atomically(Wave& wave, const Instruction& instruction, Type type, const Targets& targets, int lane,
                           uint32_t offset, uint64_t operand, uint64_t replacement) {
  const int bits = bits_of(type);
  const bool is_global = targets.generic[lane] < shared_window;
  const auto update = [&, operation = instruction.memory.operation](uint64_t old) {
    return is_floating(type) ? floating_update(operation, type, old, operand, is_global)
                             : integer_update(operation, is_signed(type), bits, old, operand, replacement);
  };
  if (has_lane(targets.tracked, lane))
    settle_undefined(wave, instruction, targets, lane, offset, bits / 8);
  std::byte* const data = targets.data[lane] + offset;
  const bool is_contended = targets.is_host_visible || (is_global && !wave.checks().any());
  const auto [old, updated] = bits == 32   ? exchange<uint32_t>(data, is_contended, update)
                              : bits == 64 ? exchange<uint64_t>(data, is_contended, update)
                                           : exchange<uint16_t>(data, is_contended, update);
  if (old != updated)
    wave.core().note_change(targets.generic[lane]);
  return old;
}

void add_atomic_opcodes(Opcodes& table) { table["atom"] = table["red"] = decode_atomic; }

} // namespace weft::machine
