// Loads, stores, fences, and conversions of addresses.
#include "check/proxies.hpp"
#include "isa/lanewise.hpp"
#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

/// `immediate` has the bytes that each register takes.
Modes element_modes(Type type) {
  return {.type = type, .immediate = static_cast<uint32_t>(std::min(bytes_of(type), 8))};
}

void load(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const uint32_t bytes = instruction.modes.immediate;
  uint32_t unused_bytes = 0;
  for (const int element : LanesOf{instruction.memory.unused_elements})
    unused_bytes |= ((1U << bytes) - 1) << element * bytes;
  Targets targets;
  locate(wave,
         {instruction, instruction.memory.space, static_cast<uint32_t>(bytes * instruction.outputs.size()),
          Effect::load, nullptr, unused_bytes, false, std::nullopt, -1, true},
         addresses_of(wave, instruction), lanes, targets);
  load_registers(wave, instruction, instruction.outputs, bytes, is_signed(instruction.modes.type), targets, lanes);
  if (targets.raced.lanes != 0) [[unlikely]]
    for (const Register& output : instruction.outputs)
      wave.frame->undefined.spoil_wholly(output, targets.raced.lanes,
                                         {Origin::Cause::race, false, wave.site(instruction), targets.raced.race});
}

template <class T>
bool has_undefined(const std::byte* undefined, const PerLane<uint32_t>& offsets, uint32_t bytes, const Range& range) {
  constexpr uint32_t short_range = 512; // is sooner read whole than lane by lane
  T any = 0;
  if (range.end - range.first <= short_range) {
    for (uint32_t offset = range.first; offset < range.end; offset += sizeof(T))
      any |= read_at<T>(undefined + offset);
    if (std::exchange(any, 0) == 0)
      return false;
  }
  for (uint32_t part = 0; part < bytes; part += sizeof(T))
    for (const uint32_t offset : offsets)
      any |= read_at<T>(undefined + offset + part);
  return any != 0;
}

/// Most accesses of most kernels are these. It leaves to `load` whatever is amiss or undefined.
template <class T>
void load_from_shared(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  Block& block = *wave.block;
  const auto bytes = static_cast<uint32_t>(sizeof(T) * instruction.outputs.size());
  const uint32_t* const bases = wave.values<uint32_t>(instruction.in[0]);
  const uint32_t shift = static_cast<uint32_t>(instruction.memory.offset) - (block.rank << Block::rank_shift);
  PerLane<uint32_t> offsets;
  uint32_t all_bits = 0;
  for (int lane = 0; lane < wave_lanes; ++lane)
    offsets[lane] = bases[lane] + shift;
  if (lanes != all_lanes)
    for (const uint32_t any = offsets[first_lane(lanes)]; const int lane : LanesOf{~lanes})
      offsets[lane] = any;
  for (const uint32_t offset : offsets)
    all_bits |= offset;
  const Range range = Range::of(offsets.data(), bytes);
  const Range allowed = wave.launch().shared_range(*wave.frame->function, instruction.memory.variable);
  if ((all_bits & (~0U << Block::rank_shift | (bytes - 1))) != 0 || range.first < allowed.first ||
      range.end > allowed.end || instruction.memory.unused_elements != 0 ||
      instruction.memory.kind_in_shared != AccessKind::read ||
      (!block.shared_undefined.empty() && has_undefined<T>(block.shared_undefined.data(), offsets, bytes, range)))
      [[unlikely]]
    return load(wave, instruction, lanes);

  if (wave.checks().races)
    block.races.note_read(wave, block.cluster->history,
                          {&instruction, AccessKind::read, lanes, offsets.data(), bytes, 0,
                           shared_window + (block.rank << Block::rank_shift)},
                          range);
  for (const std::byte* first = block.shared.data(); const Register& output : instruction.outputs) {
    gather<T>(wave, output.slot, lanes, [&, first](int lane) { return first + offsets[lane]; });
    first += sizeof(T);
  }
}

/// A kernel's parameter at a known place is the same for all lanes. `target` has that place.
void load_parameter(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const uint32_t bytes = instruction.modes.immediate;
  for (const std::byte* next = &wave.launch().parameters[instruction.target];
       const Register& name : instruction.outputs) {
    uint64_t value = 0;
    std::memcpy(&value, std::exchange(next, next + bytes), sizeof value); // there is room after the last
    value = extended(value, static_cast<int>(8 * bytes), is_signed(instruction.modes.type));
    if (name.width == Width::wide)
      write_lanes<uint64_t>(wave, name.slot, lanes, [&](int) { return value; });
    else
      write_lanes<uint32_t>(wave, name.slot, lanes, [&](int) { return value; });
  }
}

void store(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  store_registers(wave, instruction, std::span{instruction.inputs}.subspan(1), instruction.modes.immediate,
                  addresses_of(wave, instruction), lanes);
}

MemoryAccess take_access(Decoder& decoder) {
  MemoryAccess access{.space = take_space(decoder)};
  decoder.take("mmio"); // the machine has no cache for it to pass
  access.order = decoder.take("weak")       ? MemoryOrder::weak
                 : decoder.take("volatile") ? MemoryOrder::is_volatile
                                            : take_order(decoder).value_or(MemoryOrder::weak);
  if (access.order > MemoryOrder::is_volatile)
    access.scope = take_scope(decoder).value_or(MemoryScope::device);
  return access;
}

void finish_access(Decoder& decoder, Type type, std::size_t registers) {
  const std::size_t bytes = registers * element_modes(type).immediate;
  Decoder::require(bits_of(type) >= 8 && bytes == take_vector_length(decoder) * bytes_of(type) &&
                       bytes <= widest_access,
                   "a list has the wrong length");
  if (take_cache_hints(decoder))
    decoder.operand();
}

void decode_load(Decoder& decoder) {
  MemoryAccess access = take_access(decoder);
  access.is_non_coherent = decoder.take("nc") || decoder.opcode() == "ldu";
  access.skips_first_cache = decoder.take_any({"cg", "cv"}).has_value();
  decoder.take_any({"ca", "cs", "lu"});
  const Type type = decoder.take_type();
  const std::vector<Register> outputs = decoder.outputs(type);
  const Operand& address = decoder.operand();
  const Register base = decoder.address(address, access);

  finish_access(decoder, type, outputs.size());
  if (access.space != Space::parameter || address.items[0].kind != Operand::Kind::name ||
      decoder.declared_type(address.items[0]))
    return void(emit_access(decoder, Effect::load, access, type, base, outputs));

  const uint64_t place = decoder.function().variables[decoder.variable(address.items[0])].offset + access.offset;
  Decoder::require(place < decoder.function().parameter_bytes, "it reads past the parameters");
  Instruction& instruction = decoder.emit(load_parameter, outputs, {});
  instruction.arithmetic = bytes_of(type) >= 4 ? Arithmetic::parameter : Arithmetic::other;
  instruction.target = static_cast<uint32_t>(place);
  instruction.modes = element_modes(type);
}

void decode_store(Decoder& decoder) {
  if (decoder.has("async"))
    return decode_asynchronous_store(decoder);
  MemoryAccess access = take_access(decoder);
  decoder.take_any({"wb", "cg", "cs", "wt"});
  const Type type = decoder.take_type();
  const Register address = decoder.address(decoder.operand(), access);
  const std::vector<Register> values = decoder.inputs(type);
  finish_access(decoder, type, values.size());
  emit_access(decoder, Effect::store, access, type, address, values);
}

uint64_t window_of(Space space) {
  Decoder::require(space != Space::generic, "it names no state space");
  return space == Space::shared      ? shared_window
         : space == Space::local     ? local_window
         : space == Space::parameter ? parameter_window
                                     : 0;
}

void decode_address_conversion(Decoder& decoder) {
  const bool is_from_generic = decoder.take("to");
  Space space = take_space(decoder);
  if (space == Space::parameter && !decoder.function().text->is_kernel)
    space = Space::local;
  const Type type = decoder.take_type({Type::u64});
  const uint64_t window = window_of(space);
  const Register result = decoder.output(type);
  const Register address = decoder.input(type);
  if (window == 0) {
    decoder.emit(copier(Width::wide), {result}, {address}, Spread::by_bit).effect = Effect::copy;
    return;
  }
  const Handler add = lanewise<uint64_t, uint64_t, uint64_t>(std::plus{});
  // Either way, it is the same address.
  decoder
      .emit(add, {result}, {address, decoder.constant(is_from_generic ? -window : window, Width::wide)}, Spread::by_bit)
      .effect = Effect::copy;
}

void test_space(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Space space = instruction.memory.space;
  for (const int lane : LanesOf{lanes}) {
    const uint64_t address = wave.get(instruction.inputs[0], lane);
    bool is_inside = address - window_of(space) < window_bytes;
    if (space == Space::global || space == Space::constant) {
      const Page* const page = wave.core().pages.find(address);
      const bool is_constant = page != nullptr && page->allocation->kind == MemoryKind::constant;
      is_inside = space == Space::constant ? is_constant
                                           : !is_constant && (address < shared_window || address >= parameter_window);
    } else if (space == Space::shared && instruction.modes.operation == 0) {
      is_inside &= address % window_bytes >> Block::rank_shift == wave.block->rank;
    }
    wave.set(instruction.outputs[0], lane, is_inside ? 1 : 0);
  }
}

void decode_space_test(Decoder& decoder) {
  const bool is_of_cluster = decoder.has("shared::cluster");
  const Space space = take_space(decoder);
  window_of(space);
  Instruction& instruction = decoder.emit_plain(test_space, Type::pred, {Type::u64});
  instruction.memory.space = space;
  instruction.modes.operation = is_of_cluster ? 1 : 0;
}

constexpr uint32_t rank_bits = ~0U << Block::rank_shift;

void decode_map_address(Decoder& decoder) {
  decoder.take("shared::cluster");
  const Type type = decoder.take_type({Type::u32, Type::u64});
  decoder.emit_plain(with_width(width_of(type),
                                []<class T>(T) {
                                  return lanewise<T, T, uint32_t>([](T address, uint32_t rank) {
                                    return (address & ~T{rank_bits}) | rank << Block::rank_shift;
                                  });
                                }),
                     type, {type, Type::u32});
}

void decode_rank_of_address(Decoder& decoder) {
  decoder.take("shared::cluster");
  const Type type = decoder.take_type({Type::u32, Type::u64});
  decoder.emit_plain(with_width(width_of(type),
                                []<class T>(T) {
                                  return lanewise<uint32_t, T>(
                                      [](T address) { return (address & rank_bits) >> Block::rank_shift; });
                                }),
                     Type::u32, {type});
}

void execute_fence(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!wave.checks().races)
    return;
  if (wave.launch().kernel->traits.uses_async_proxy && instruction.memory.scope == MemoryScope::device &&
      !wave.checks().strict)
    fence_proxy(wave, lanes, Space::global);
  hand_over(wave);
  fence(wave, lanes, instruction.memory.scope, instruction.memory.order);
}

void decode_fence(Decoder& decoder) {
  if (decoder.take("proxy"))
    return decode_proxy_fence(decoder);
  MemoryAccess access{.order = MemoryOrder::acquire_release};
  if (decoder.opcode() == "membar") {
    access.scope = decoder.take_one({"cta", "gl", "sys"}) == 0 ? MemoryScope::block : MemoryScope::device;
  } else {
    // A fence that is restricted to some memory is taken for a whole one.
    decoder.take_any({"mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
    access.order = decoder.take("sc") ? access.order : take_order(decoder).value_or(access.order);
    const std::optional<MemoryScope> scope = take_scope(decoder);
    Decoder::require(scope.has_value(), "it names no scope");
    access.scope = *scope;
  }
  decoder.function().traits.releases = true;
  decoder.emit(execute_fence, {}, {}).memory = access;
}

/// The lanes that are in a frame share its stack's end.
void allocate_on_stack(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto first = static_cast<uint32_t>(round_up(wave.frame->local_end, instruction.modes.immediate));
  uint64_t bytes = 0;
  for (const int lane : LanesOf{lanes})
    bytes = std::max(bytes, wave.get(instruction.inputs[0], lane));
  if (bytes > most_stack_bytes || first + bytes > most_stack_bytes)
    wave.fail(Fault::illegal_address, "stack overflow", instruction, first_lane(lanes), "goes past 512 KiB of stack");
  wave.local.open(lanes, first, wave.frame->local_end = static_cast<uint32_t>(first + bytes));
  for (const int lane : LanesOf{lanes})
    wave.set(instruction.outputs[0], lane, first);
}

void save_stack(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  for (const int lane : LanesOf{lanes})
    wave.set(instruction.outputs[0], lane, wave.frame->local_end);
}

void restore_stack(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  Frame& frame = *wave.frame;
  if (lanes == frame.lanes) // other lanes may still use what lies above
    frame.local_end =
        static_cast<uint32_t>(std::clamp<uint64_t>(wave.get(instruction.inputs[0], first_lane(lanes)),
                                                   frame.local_base + frame.function->local_bytes, frame.local_end));
}

void decode_stack(Decoder& decoder) {
  const Type type = decoder.take_type({Type::u32, Type::u64});
  if (decoder.opcode() == "stacksave") {
    decoder.emit_plain(save_stack, type, {});
  } else if (decoder.opcode() == "stackrestore") {
    decoder.emit(restore_stack, {}, {decoder.input(type)}, Spread::used);
  } else {
    Instruction& instruction = decoder.emit_plain(allocate_on_stack, type, {type}, Spread::used);
    instruction.modes.immediate =
        static_cast<uint32_t>(std::clamp<uint64_t>(decoder.has_operand() ? decoder.integer() : 0, 16, 1 << 16));
  }
}

} // namespace

void decode_hint(Decoder& decoder) {
  if (decoder.opcode() == "createpolicy") {
    decoder.take_any({"fractional", "range", "cvt"});
    decoder.take("L2");
    decoder.emit(copier(Width::wide), {decoder.output(decoder.take_type({Type::b64}))},
                 {decoder.constant(0, Width::wide)});
  }
  static_cast<void>(take_space(decoder));
  static_cast<void>(take_cache_hints(decoder));
  decoder.take_any({"L1", "L2", "tensormap"});
  while (decoder.has_operand())
    decoder.operand();
}

Instruction& emit_access(Decoder& decoder, Effect effect, const MemoryAccess& access, Type type,
                         const Register& address, std::vector<Register> values) {
  const bool loads = effect == Effect::load;
  std::vector inputs{address};
  if (!loads)
    std::ranges::copy(std::exchange(values, {}), std::back_inserter(inputs));
  const bool is_from_shared =
      loads && access.space == Space::shared && access.order == MemoryOrder::weak && !access.has_wide_address;
  const Handler loader = !is_from_shared || bytes_of(type) < 4 ? load
                         : bytes_of(type) == 4                 ? load_from_shared<uint32_t>
                                                               : load_from_shared<uint64_t>;
  Instruction& instruction =
      decoder.emit(loads ? loader : store, std::move(values), inputs, loads ? Spread::used : Spread::moved);
  instruction.effect = effect;
  instruction.memory = access;
  instruction.modes = element_modes(type);
  return instruction;
}

Space take_space(Decoder& decoder) {
  using enum Space;
  constexpr Space spaces[] = {global, constant, local, shared, shared, shared, parameter, parameter, parameter};
  const std::optional<int> index = decoder.take_any(
      {"global", "const", "local", "shared", "shared::cta", "shared::cluster", "param", "param::entry", "param::func"});
  return index ? spaces[*index] : generic;
}

std::optional<MemoryScope> take_scope(Decoder& decoder) {
  const std::optional<int> index = decoder.take_any({"cta", "cluster", "gpu", "sys"});
  return index ? std::optional{*index == 0 ? MemoryScope::block : MemoryScope::device} : std::nullopt;
}

std::optional<MemoryOrder> take_order(Decoder& decoder) {
  const std::optional<int> index = decoder.take_any({"relaxed", "acquire", "release", "acq_rel"});
  return index ? std::optional{MemoryOrder(static_cast<int>(MemoryOrder::relaxed) + *index)} : std::nullopt;
}

uint32_t take_vector_length(Decoder& decoder) { return 1U << (1 + decoder.take_any({"v2", "v4", "v8"}).value_or(-1)); }

bool take_cache_hints(Decoder& decoder) {
  while (decoder.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                           "L1::no_allocate", "L2::evict_normal", "L2::evict_unchanged", "L2::evict_first",
                           "L2::evict_last", "L2::64B", "L2::128B", "L2::256B"})) {
  }
  return decoder.take("L2::cache_hint");
}

void add_memory_opcodes(Opcodes& table) {
  table["ld"] = table["ldu"] = decode_load;
  table["st"] = decode_store;
  table["cvta"] = decode_address_conversion;
  table["isspacep"] = decode_space_test;
  table["mapa"] = decode_map_address;
  table["getctarank"] = decode_rank_of_address;
  table["fence"] = table["membar"] = decode_fence;
  for (const char* const opcode : {"prefetch", "prefetchu", "applypriority", "discard", "createpolicy"})
    table[opcode] = decode_hint;
  table["alloca"] = table["stacksave"] = table["stackrestore"] = decode_stack;
}

} // namespace weft::machine
