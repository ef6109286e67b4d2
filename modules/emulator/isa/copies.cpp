// Asynchronous copies. machine/asynchronous.hpp says how they are judged.
#include "isa/atomics.hpp"
#include "isa/lanewise.hpp"
#include "isa/mbarrier.hpp"

#include <format>

namespace weft::machine {
namespace {

constexpr uint32_t chunk_bytes = 16;

Author pending_author(const Wave& wave) { return {wave.block->number, not_yet, wave.agent()}; }
Author present_author(const Wave& wave) { return {wave.block->number, wave.block->order.now, wave.agent()}; }

/// Returns the records that `work` adds to a history.
template <class Work>
Recorded recorded_in(History& history, Work work) {
  const uint32_t first = history.next_number();
  work();
  return {&history, first, history.next_number()};
}

/// Bytes in flight, with their undefined bits, lane after lane.
struct Load {
  std::array<std::byte, wave_lanes * chunk_bytes> values{}, undefined{};
  bool has_undefined = false;

  void take(const Targets& targets, uint32_t stride, uint32_t offset, uint32_t bytes) {
    for (const int lane : LanesOf{targets.lanes})
      std::memcpy(&values[lane * stride + offset], targets.data[lane], bytes);
    for (const int lane : LanesOf{targets.tracked}) {
      std::memcpy(&undefined[lane * stride + offset], targets.undefined[lane], bytes);
      has_undefined |= std::any_of(targets.undefined[lane], targets.undefined[lane] + bytes,
                                   [](std::byte bits) { return bits != std::byte{}; });
    }
  }

  void give(Wave& wave, const Targets& targets, uint32_t bytes) const {
    for (const int lane : LanesOf{targets.lanes})
      store_defined(wave, targets, lane, &values[lane * bytes], bytes);
    for (const int lane : LanesOf{has_undefined ? targets.tracked : 0})
      std::memcpy(targets.undefined[lane], &undefined[lane * bytes], bytes);
  }
};

/// The inputs are the two addresses, and how many bytes are read. Zeros follow those. `immediate` is the size.
void copy_to_shared(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const uint32_t bytes = instruction.modes.immediate;
  const auto* const read_bytes = wave.values<uint32_t>(instruction.in[2]);
  Addresses sources;
  for (int lane = 0; lane < wave_lanes; ++lane)
    sources[lane] = wave.values<uint64_t>(instruction.in[1])[lane];
  report_if_undefined(wave, instruction, instruction.inputs[1],
                      lanes & lanes_where([&](int lane) { return read_bytes[lane] != 0; }), "uses it in an address");

  Load load;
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
  load.give(wave, targets, bytes);
}

/// Takes an address, and returns a register that has all of it.
Register whole_address(Decoder& decoder, Space space) {
  MemoryAccess access{.space = space};
  Register base = decoder.address(decoder.operand(), access);
  if (base.width == Width::word)
    base = decoder.compute(widener(Type::u32), Width::wide, {base});
  if (access.offset == 0)
    return base;
  return decoder.compute(lanewise<uint64_t, uint64_t, uint64_t>(std::plus{}), Width::wide,
                         {base, decoder.constant(access.offset, Width::wide)});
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

/// One lane's copy of many chunks, 32 at a time.
class BulkCopy {
public:
  BulkCopy(Wave& wave, const Instruction& instruction, int lane)
      : wave_{wave}, instruction_{instruction}, lane_{lane} {}

  void run() {
    const auto input = [&](std::size_t index) { return wave_.get(instruction_.inputs[index], lane_); };
    const uint64_t bytes = input(2);
    if (bytes % chunk_bytes != 0 || bytes > Card::most_shared_per_block)
      wave_.fail(Fault::illegal_instruction, "bad bulk copy", instruction_, lane_,
                 std::format("copies {} bytes, which is too many or no multiple of 16,", bytes));
    if (instruction_.memory.space == Space::global)
      return to_global(input(0), input(1), bytes);
    if (instruction_.inputs.size() == 4)
      return to_shared(input(0), input(1), bytes, input(3));
    for (const int rank : LanesOf{static_cast<LaneMask>(input(4) & 0xffff)}) {
      const auto in_block = [&](uint64_t address) {
        return address % (1U << Block::rank_shift) | rank << Block::rank_shift;
      };
      to_shared(in_block(input(0)), input(1), bytes, in_block(input(3)));
    }
  }

private:
  [[nodiscard]] Space source_space() const { return Space{instruction_.modes.operation}; }

  void to_shared(uint64_t to, uint64_t from, uint64_t bytes, uint64_t mbarrier) {
    MbarrierUse use{wave_, instruction_, lane_, mbarrier};
    move(to, from, bytes, use.author(), use.author());
    use.expect_bytes(-static_cast<int64_t>(bytes));
  }

  void to_global(uint64_t to, uint64_t from, uint64_t bytes) {
    wave_.bulk_writes.add(lane_bit(lane_), recorded_in(wave_.core().history, [&] {
                            wave_.bulk_reads.add(lane_bit(lane_), recorded_in(wave_.block->cluster->history, [&] {
                                                   move(to, from, bytes, pending_author(wave_), pending_author(wave_));
                                                 }));
                          }));
  }

  void move(uint64_t to, uint64_t from, uint64_t bytes, const Author& reader, const Author& writer) {
    for (uint64_t done = 0; done < bytes; done += wave_lanes * chunk_bytes) {
      const LaneMask chunks = lanes_where([&](int index) { return done + index * chunk_bytes < bytes; });
      const auto reach = [&](Space space, uint64_t first, Effect effect, const Author& author, bool has_undefined) {
        Addresses addresses;
        for (int index = 0; index < wave_lanes; ++index)
          addresses[index] = first + done + index * chunk_bytes;
        Targets targets;
        locate(wave_,
               {.instruction = instruction_,
                .space = space,
                .bytes = chunk_bytes,
                .effect = effect,
                .has_undefined_values = has_undefined,
                .author = author,
                .only_lane = lane_},
               addresses, chunks, targets);
        return targets;
      };
      Load load;
      load.take(reach(source_space(), from, Effect::load, reader, false), chunk_bytes, 0, chunk_bytes);
      if (instruction_.modes.immediate == 0)
        load.give(wave_, reach(instruction_.memory.space, to, Effect::store, writer, load.has_undefined), chunk_bytes);
      else
        reduce(load, reach(instruction_.memory.space, to, Effect::atomic, writer, false));
    }
  }

  void reduce(const Load& load, const Targets& targets) {
    if (load.has_undefined)
      report_undefined(wave_, instruction_, lane_,
                       {Origin::Cause::unwritten_memory, false, wave_.site(instruction_),
                        shared_window + wave_.get(instruction_.inputs[1], lane_)},
                       "reduces a range with it");
    const uint32_t bytes = bytes_of(instruction_.modes.type);
    for (const int chunk : LanesOf{targets.lanes})
      for (uint32_t offset = 0; offset < chunk_bytes; offset += bytes) {
        uint64_t operand = 0;
        std::memcpy(&operand, &load.values[chunk * chunk_bytes + offset], bytes);
        update_atomically(wave_, instruction_, instruction_.modes.type, targets, chunk, offset, operand);
      }
  }

  Wave& wave_;
  const Instruction& instruction_;
  int lane_;
};

/// The inputs are the two addresses and the size, then any mbarrier, and then any mask of blocks. `operation` is the
/// source's space, and `immediate` is 1 for a reduction.
void decode_bulk_copy(Decoder& decoder, bool reduces) {
  MemoryAccess access{.space = take_space(decoder)};
  const Space from = take_space(decoder);
  const bool is_to_global = access.space == Space::global;
  Decoder::require((is_to_global ? from == Space::shared
                                 : access.space == Space::shared && (from == Space::shared || from == Space::global)) &&
                   decoder.take(is_to_global ? "bulk_group" : "mbarrier::complete_tx::bytes"));
  const Type type = reduces ? take_atomic_operation(decoder, access) : Type::b32;
  Decoder::require(type != Type::b128);
  std::vector inputs{whole_address(decoder, access.space), whole_address(decoder, from), decoder.input(Type::u32)};
  if (!is_to_global)
    inputs.push_back(whole_address(decoder, Space::shared));
  if (!is_to_global && decoder.take("multicast::cluster"))
    inputs.push_back(decoder.input(Type::u16));
  if (take_cache_hints(decoder))
    decoder.operand();
  Instruction& instruction = decoder.emit(
      [](Wave& wave, const Instruction& own, LaneMask lanes) {
        for (const int lane : LanesOf{lanes})
          BulkCopy{wave, own, lane}.run();
      },
      {}, inputs, Spread::used);
  instruction.memory = access;
  instruction.modes = {.type = type, .operation = static_cast<uint8_t>(from), .immediate = reduces ? 1U : 0U};
  instruction.flow = Flow::may_yield;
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
    decoder.take("prefetch") ? decode_hint(decoder) : decode_bulk_copy(decoder, decoder.take("reduce"));
  } else if (decoder.take("wait_all")) {
    decoder.emit(await<&Wave::copies>, {}, {}).modes.operation = 1;
  } else if (decoder.take("mbarrier")) {
    Decoder::require(decoder.take("arrive") && decoder.take("b64"));
    MemoryAccess access{.space = take_space(decoder)};
    Instruction& instruction =
        decoder.emit(arrive_after_copies, {}, {decoder.address(decoder.operand(), access)}, Spread::used);
    instruction.memory = access;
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
    use.expect_bytes(-int64_t{bytes});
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
  instruction.modes = {.type = type, .immediate = reduces ? 1U : 0U};
}

/// The checker does not tell the proxies apart, so it finds no missing fence between them.
void decode_proxy_fence(Decoder& decoder) {
  decoder.take_one({"async", "alias"});
  static_cast<void>(take_space(decoder));
}

void add_copy_opcodes(Opcodes& table) { table["cp"] = decode_copy; }

} // namespace weft::machine
