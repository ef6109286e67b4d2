// What the lanes of a wave do together. The first input of each is the mask of its members.
#include "isa/lanewise.hpp"
#include "machine/core.hpp"

namespace weft::machine {
namespace {

Instruction& emit_together(Decoder& decoder, Handler handler, std::vector<Register> outputs,
                           std::vector<Register> inputs, Spread spread) {
  inputs.insert(inputs.begin(), decoder.input(Type::b32));
  Instruction& instruction = decoder.emit(handler, std::move(outputs), std::move(inputs), spread);
  instruction.flow = Flow::together;
  return instruction;
}

/// Takes `d` or `d|p`.
std::vector<Register> take_results(Decoder& decoder) {
  const Operand& results = decoder.operand();
  if (results.kind != Operand::Kind::pair)
    return {decoder.output(results, Type::b32)};
  return {decoder.output(results.items[0], Type::b32), decoder.output(results.items[1], Type::pred)};
}

enum class Shuffle : uint8_t { up, down, bfly, idx };

void carry_undefined(Wave& wave, const Instruction& instruction, LaneMask lanes, const PerLane<int32_t>& sources,
                     LaneMask from_inactive) {
  UndefinedRegisters& undefined = wave.frame->undefined;
  const Register& value = instruction.inputs[1];
  const LaneMask from_spoilt =
      lanes & lanes_where([&, spoilt = undefined.lanes(value)](int lane) { return has_lane(spoilt, sources[lane]); });
  const LaneMask by_spoilt_lane =
      lanes & (undefined.lanes(instruction.inputs[2]) | undefined.lanes(instruction.inputs[3]));
  PerLane<uint64_t> bits;
  for (const int lane : LanesOf{from_spoilt})
    bits[lane] = undefined.bits(value, sources[lane]);
  const Origin origin = from_spoilt != 0      ? undefined.origin(value)
                        : by_spoilt_lane != 0 ? undefined.origin(instruction.inputs[2])
                                              : Origin{};

  for (const Register& output : instruction.outputs)
    undefined.define(output, lanes);
  for (const int lane : LanesOf{from_spoilt & ~from_inactive})
    undefined.spoil(instruction.outputs[0], lane, bits[lane], origin);
  undefined.spoil_wholly(instruction.outputs[0], by_spoilt_lane, origin);
  if (from_inactive != 0 && wave.checks().masks)
    undefined.spoil_wholly(instruction.outputs[0], from_inactive,
                           {Origin::Cause::inactive_lane, false, wave.site(instruction)});
}

template <Shuffle Mode>
void shuffle(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto* const values = wave.values<uint32_t>(instruction.in[1]);
  const auto* const distances = wave.values<int32_t>(instruction.in[2]);
  const auto* const limits = wave.values<int32_t>(instruction.in[3]);
  PerLane<int32_t> sources;
  const LaneMask in_range = lanes_where([&](int lane) {
    const int distance = distances[lane] & (wave_lanes - 1);
    const int segment = limits[lane] >> 8 & (wave_lanes - 1);
    const int limit = (lane & segment) | (limits[lane] & (wave_lanes - 1) & ~segment);
    const int source = Mode == Shuffle::up     ? lane - distance
                       : Mode == Shuffle::down ? lane + distance
                       : Mode == Shuffle::bfly ? lane ^ distance
                                               : (lane & segment) | (distance & ~segment);
    const bool is_in_range = Mode == Shuffle::up ? source >= limit : source <= limit;
    sources[lane] = is_in_range ? source : lane;
    return is_in_range;
  });
  const LaneMask from_inactive =
      lanes == all_lanes ? 0 : lanes & lanes_where([&](int lane) { return !has_lane(lanes, sources[lane]); });
  if (from_inactive != 0 || wave.frame->undefined.any())
    carry_undefined(wave, instruction, lanes, sources, from_inactive);
  write_lanes<uint32_t>(wave, instruction.out, lanes,
                        [&](int lane) { return has_lane(from_inactive, lane) ? 0 : values[sources[lane]]; });
  if (instruction.outputs.size() == 2)
    write_predicate(wave, instruction.outputs[1].slot, lanes, in_range);
}

void decode_shuffle(Decoder& decoder) {
  constexpr Handler handlers[] = {shuffle<Shuffle::up>, shuffle<Shuffle::down>, shuffle<Shuffle::bfly>,
                                  shuffle<Shuffle::idx>};
  Decoder::require(decoder.take("sync"));
  const Type type = decoder.take_type({Type::b32});
  const std::vector<Register> results = take_results(decoder);
  emit_together(decoder, handlers[decoder.take_one({"up", "down", "bfly", "idx"})], results,
                {decoder.input(type), decoder.input(type), decoder.input(type)}, Spread::moved);
}

void write_all(Wave& wave, const Register& name, LaneMask lanes, uint32_t value) {
  if (name.width == Width::predicate)
    write_predicate(wave, name.slot, lanes, value != 0 ? all_lanes : 0);
  else
    write_lanes<uint32_t>(wave, name.slot, lanes, [&](int) { return value; });
}

void vote(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const LaneMask ayes = wave.predicate(instruction.in[1]) & lanes;
  write_all(
      wave, instruction.outputs[0], lanes,
      std::array<uint32_t, 4>{ayes == lanes, ayes != 0, ayes == lanes || ayes == 0, ayes}[instruction.modes.operation]);
}

void decode_vote(Decoder& decoder) {
  Decoder::require(decoder.take("sync"));
  const int mode = decoder.take_one({"all", "any", "uni", "ballot"});
  const Register result = decoder.output(decoder.take_type({mode == 3 ? Type::b32 : Type::pred}));
  emit_together(decoder, vote, {result}, {decoder.input(Type::pred)}, Spread::by_bit).modes.operation = mode;
}

void match(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  PerLane<uint64_t> values;
  for (int lane = 0; lane < wave_lanes; ++lane)
    values[lane] = wave.get(instruction.inputs[1], lane);
  for (LaneMask rest = lanes, same = 0; rest != 0; rest &= ~same) {
    same = rest & lanes_where([&, own = values[first_lane(rest)]](int lane) { return values[lane] == own; });
    for (const Register& output : instruction.outputs)
      write_all(wave, output, same, instruction.modes.operation == 0 || same == lanes ? same : 0);
  }
}

void decode_match(Decoder& decoder) {
  Decoder::require(decoder.take("sync"));
  const int mode = decoder.take_one({"any", "all"});
  const std::vector<Register> results = take_results(decoder);
  emit_together(decoder, match, results, {decoder.input(decoder.take_type({Type::b32, Type::b64}))}, Spread::whole)
      .modes.operation = mode;
}

void reduce(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto value = [&](int lane) {
    return extended(wave.values<uint32_t>(instruction.in[1])[lane], 32, is_signed(instruction.modes.type));
  };
  int64_t total = value(first_lane(lanes));
  for (const int lane : LanesOf{lanes & (lanes - 1)}) {
    const int64_t next = value(lane);
    total = std::array{total + next, std::min(total, next), std::max(total, next),
                       total & next, total | next,          total ^ next}[instruction.modes.operation];
  }
  write_all(wave, instruction.outputs[0], lanes, static_cast<uint32_t>(total));
}

void decode_reduce(Decoder& decoder) {
  Decoder::require(decoder.take("sync"));
  const Modes modes{.type = decoder.take_type({Type::u32, Type::s32, Type::b32}),
                    .operation = static_cast<uint8_t>(decoder.take_one({"add", "min", "max", "and", "or", "xor"}))};
  const Register result = decoder.output(modes.type);
  emit_together(decoder, reduce, {result}, {decoder.input(modes.type)}, Spread::by_element).modes = modes;
}

void elect(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  write_all(wave, instruction.outputs[0], lanes, first_lane(lanes));
  write_predicate(wave, instruction.outputs[1].slot, lanes, lanes & -lanes);
}

void decode_elect(Decoder& decoder) {
  Decoder::require(decoder.take("sync") && decoder.peek().kind == Operand::Kind::pair);
  emit_together(decoder, elect, take_results(decoder), {}, Spread::used).arithmetic = Arithmetic::by_lane;
}

void decode_active_mask(Decoder& decoder) {
  const Handler handler = [](Wave& wave, const Instruction& instruction, LaneMask lanes) {
    write_all(wave, instruction.outputs[0], lanes, lanes);
  };
  decoder.emit_plain(handler, decoder.take_type({Type::b32}), {}).arithmetic = Arithmetic::by_lane;
  decoder.function().traits.sees_divergence = true;
}

void decode_cluster_barrier(Decoder& decoder) {
  const bool waits = decoder.take_one({"arrive", "wait"}) == 1;
  decoder.take("aligned");
  Instruction& instruction =
      decoder.emit(waits ? wait_at_cluster_barrier : arrive_at_cluster_barrier, {}, {decoder.constant(all_lanes)});
  instruction.flow = Flow::together;
  instruction.memory.order = take_order(decoder).value_or(MemoryOrder::acquire_release);
  decoder.function().traits.releases = true;
}

void decode_barrier(Decoder& decoder) {
  if (decoder.take("cluster"))
    return decode_cluster_barrier(decoder);
  if (decoder.take("warp")) {
    Decoder::require(decoder.take("sync"));
    decoder.function().traits.syncs_lanes = true;
    return void(emit_together(decoder, sync_lanes, {}, {}, Spread::used));
  }
  decoder.take("cta");
  const bool is_aligned = decoder.opcode() == "bar" || decoder.take("aligned");
  const bool reduces = decoder.take("red");
  const std::optional<BarrierOperation> operation = decoder.take_named<BarrierOperation>();
  Decoder::require(operation && reduces == (*operation >= BarrierOperation::popc));

  std::vector<Register> outputs;
  if (reduces)
    outputs.push_back(
        decoder.output(decoder.take_type({*operation == BarrierOperation::popc ? Type::u32 : Type::pred})));
  std::vector inputs{decoder.input(Type::u32)};
  const bool has_count = decoder.operands_left() > (reduces ? 1 : 0);
  inputs.push_back(has_count ? decoder.input(Type::u32) : decoder.constant(0));
  if (reduces)
    inputs.push_back(decoder.input(Type::pred));
  decoder.function().traits.releases |= has_count;

  Instruction& instruction = decoder.emit(nullptr, outputs, inputs);
  instruction.flow = Flow::barrier;
  instruction.modes = {.operation = static_cast<uint8_t>(*operation), .immediate = is_aligned ? aligned_barrier : 0};
}

} // namespace

void sync_lanes(Wave& wave, const Instruction& /*instruction*/, LaneMask lanes) {
  if (wave.checks().races)
    order_lanes(wave, lanes);
}

void add_wave_opcodes(Opcodes& table) {
  table["shfl"] = decode_shuffle;
  table["vote"] = decode_vote;
  table["match"] = decode_match;
  table["redux"] = decode_reduce;
  table["elect"] = decode_elect;
  table["activemask"] = decode_active_mask;
  table["bar"] = table["barrier"] = decode_barrier;
}

} // namespace weft::machine
