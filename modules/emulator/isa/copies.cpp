// `cp.async`, asynchronous stores, and the groups and fences of all copies. machine/asynchronous.hpp says how they are
// judged.
#include "check/proxies.hpp"
#include "isa/atomics.hpp"
#include "isa/chunks.hpp"
#include "isa/mbarrier.hpp"

namespace weft::machine {
namespace {

Author present_author(const Wave& wave) { return {wave.block->number, wave.block->order.now, wave.agent()}; }

/// The inputs are the two addresses, and how many bytes are read. Zeros follow those. `immediate` is the size.
void copy_to_shared(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const uint32_t bytes = instruction.modes.immediate;
  const auto* const read_bytes = wave.values<uint32_t>(instruction.in[2]);
  Addresses sources;
  for (int lane = 0; lane < wave_lanes; ++lane)
    sources[lane] = wave.values<uint64_t>(instruction.in[1])[lane];
  report_if_undefined(wave, instruction, instruction.inputs[1],
                      lanes & lanes_where([&](int lane) { return read_bytes[lane] != 0; }), "uses it in an address");

  Payload load;
  Targets targets;
  const LaneMask whole = lanes & lanes_where([&](int lane) { return read_bytes[lane] >= bytes; });
  locate(wave, {instruction, Space::global, bytes, Effect::load}, sources, whole, targets);
  load.take(targets, bytes, 0, bytes);
  for (uint32_t offset = 0; offset < bytes && whole != lanes; ++offset) {
    const LaneMask partial = lanes & ~whole & lanes_where([&](int lane) { return read_bytes[lane] > offset; });
    if (partial == 0)
      break;
    locate(wave, {instruction, Space::global, 1, Effect::load}, sources, partial, targets);
    load.take(targets, bytes, offset, 1);
    for (uint64_t& source : sources)
      ++source;
  }

  wave.copies.add(lanes, recorded_in(wave.block->cluster->history, [&] {
                    locate(wave,
                           {.instruction = instruction,
                            .space = Space::shared,
                            .bytes = bytes,
                            .effect = Effect::store,
                            .values = load.values.data(),
                            .author = pending_author(wave)},
                           addresses_of(wave, instruction), lanes, targets);
                  }));
  load.give(wave, instruction, targets, bytes);
}

void decode_copy_to_shared(Decoder& decoder) {
  decoder.take_one({"ca", "cg"});
  MemoryAccess access{.space = take_space(decoder)};
  Decoder::require(access.space == Space::shared && take_space(decoder) == Space::global);
  std::vector inputs{decoder.address(decoder.operand(), access), whole_address(decoder, Space::global)};
  const uint64_t bytes = decoder.integer();
  Decoder::require(bytes == 4 || bytes == 8 || bytes == 16, "its size is unknown");
  const bool has_policy = take_cache_hints(decoder);
  if (decoder.operands_left() <= (has_policy ? 1 : 0))
    inputs.push_back(decoder.constant(bytes));
  else if (decoder.declared_type(decoder.peek()) == Type::pred)
    inputs.push_back(decoder.compute(selector(Width::word), Width::word,
                                     {decoder.constant(0), decoder.constant(bytes), decoder.input(Type::pred)}));
  else
    inputs.push_back(decoder.input(Type::u32));
  if (has_policy)
    decoder.operand();
  Instruction& instruction = decoder.emit(copy_to_shared, {}, inputs, Spread::moved);
  instruction.effect = Effect::store;
  instruction.memory = access;
  instruction.engine = Engine::copy;
  instruction.modes.immediate = static_cast<uint32_t>(bytes);
}

/// `operation` is 1 if the mbarrier's count includes this arrival.
void arrive_after_copies(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Addresses addresses = addresses_of(wave, instruction);
  for (const int lane : LanesOf{lanes}) {
    MbarrierUse use{wave, instruction, lane, addresses[lane]};
    wave.copies.complete(lane_bit(lane), std::nullopt, use.author());
    if (instruction.modes.operation == 1)
      use.arrive(1, false);
  }
}

template <Groups Wave::*... Kinds>
void commit(Wave& wave, const Instruction& /*instruction*/, LaneMask lanes) {
  ((wave.*Kinds).commit(lanes), ...);
}

/// `immediate` is how many groups may stay in flight. `operation` is 1 if it commits first.
template <Groups Wave::*... Kinds>
void await(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  if (instruction.modes.operation == 1)
    commit<Kinds...>(wave, instruction, lanes);
  ((wave.*Kinds).complete(lanes, instruction.modes.immediate, present_author(wave)), ...);
}

void decode_copy(Decoder& decoder) {
  Decoder::require(decoder.take("async"));
  const bool is_bulk = decoder.take("bulk");
  if (decoder.take("commit_group")) {
    decoder.emit(is_bulk ? commit<&Wave::bulk_reads, &Wave::bulk_writes> : commit<&Wave::copies>, {}, {});
  } else if (decoder.take("wait_group")) {
    const Handler handler = !is_bulk               ? await<&Wave::copies>
                            : decoder.take("read") ? await<&Wave::bulk_reads>
                                                   : await<&Wave::bulk_reads, &Wave::bulk_writes>;
    decoder.emit(handler, {}, {}).modes.immediate = static_cast<uint32_t>(decoder.integer());
  } else if (is_bulk) {
    decode_bulk_copy(decoder);
  } else if (decoder.take("wait_all")) {
    decoder.emit(await<&Wave::copies>, {}, {}).modes.operation = 1;
  } else if (decoder.take("mbarrier")) {
    Decoder::require(decoder.take("arrive") && decoder.take("b64"));
    MemoryAccess access{.space = take_space(decoder)};
    Instruction& instruction =
        decoder.emit(arrive_after_copies, {}, {decoder.address(decoder.operand(), access)}, Spread::used);
    instruction.memory = access;
    instruction.engine = Engine::mbarrier;
    instruction.modes.operation = decoder.take("noinc") ? 1 : 0;
  } else {
    decode_copy_to_shared(decoder);
  }
}

/// The inputs are the address, the mbarrier and the values. `immediate` is 1 for a reduction.
void store_to_cluster(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const std::span<const Register> values = std::span{instruction.inputs}.subspan(2);
  const uint32_t element_bytes = bytes_of(instruction.modes.type);
  const auto bytes = static_cast<uint32_t>(values.size() * element_bytes);
  const Addresses addresses = addresses_of(wave, instruction);
  for (const int lane : LanesOf{lanes}) {
    MbarrierUse use{wave, instruction, lane, wave.get(instruction.inputs[1], lane)};
    const Effect effect = instruction.modes.immediate == 1 ? Effect::atomic : Effect::store;
    Targets targets;
    locate(wave,
           {.instruction = instruction,
            .space = instruction.memory.space,
            .bytes = bytes,
            .effect = effect,
            .author = use.author()},
           addresses, lane_bit(lane), targets);
    std::array<std::byte, widest_access + 8> staged;
    for (std::size_t index = 0; index < values.size(); ++index) {
      const uint64_t value = wave.get(values[index], lane);
      std::memcpy(&staged[index * element_bytes], &value, sizeof value);
    }
    if (targets.lanes != 0 && effect == Effect::atomic)
      update_atomically(wave, instruction, instruction.modes.type, targets, lane, 0, wave.get(values[0], lane));
    else if (targets.lanes != 0)
      store_defined(wave, targets, lane, staged.data(), bytes);
    use.complete_bytes(bytes);
  }
}

} // namespace

void decode_asynchronous_store(Decoder& decoder) {
  Decoder::require(decoder.take("async") && decoder.take("mbarrier::complete_tx::bytes"));
  decoder.take_any({"weak", "relaxed"});
  decoder.take("cluster");
  MemoryAccess access{.space = take_space(decoder)};
  const bool reduces = decoder.opcode() == "red";
  const Type type = reduces ? take_atomic_operation(decoder, access) : decoder.take_type();
  const Register address = decoder.address(decoder.operand(), access);
  const std::vector<Register> values = decoder.inputs(type);
  Decoder::require((bits_of(type) == 32 || bits_of(type) == 64) && values.size() == take_vector_length(decoder) &&
                   values.size() * bytes_of(type) <= widest_access);
  std::vector inputs{address, whole_address(decoder, access.space)};
  inputs.insert(inputs.end(), values.begin(), values.end());
  Instruction& instruction = decoder.emit(store_to_cluster, {}, inputs, Spread::used);
  instruction.memory = access;
  instruction.engine = Engine::mbarrier;
  instruction.modes = {.type = type, .immediate = reduces ? 1U : 0U};
}

void decode_proxy_fence(Decoder& decoder) {
  enum Kind : uint8_t { async, alias, tensor_map };
  const int kind = decoder.take_one({"async", "alias", "tensormap::generic"});
  const Space space = take_space(decoder);
  if (kind == async)
    decoder
        .emit(
            [](Wave& wave, const Instruction& own, LaneMask lanes) {
              if (wave.checks().races)
                fence_proxy(wave, lanes, own.memory.space);
            },
            {}, {})
        .memory.space = space;
  if (kind == tensor_map) { // the machine keeps no copy of a map
    Decoder::require(take_order(decoder) && take_scope(decoder));
    while (decoder.has_operand())
      decoder.operand();
  }
}

void add_copy_opcodes(Opcodes& table) { table["cp"] = decode_copy; }

} // namespace weft::machine
