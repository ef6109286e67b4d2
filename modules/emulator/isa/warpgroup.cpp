// `wgmma`: the products of four waves, of which each computes its own 16 rows when it reaches the instruction.
//
// Their reads of shared memory are made by the warpgroup, in the group that is to be committed next. The manual does
// not promise it, but an H100 holds the four together, and libraries rely on that. A product starts only when all have
// passed the fence before it, and a wait ends only when all have committed its groups. So one thread may then hand a
// stage back for all, as CUTLASS does.
#include "check/accumulators.hpp"
#include "check/proxies.hpp"
#include "isa/fragments.hpp"
#include "isa/transfer.hpp"
#include "machine/tensor_map.hpp"

#include <bitset>

namespace weft::machine {
namespace {

using Role = Fragment::Role;

/// The inputs are the lanes, whether to add to the sums, B's descriptor, any metadata, A, and then the sums.
struct Product {
  struct Side {
    Fragment fragment;
    bool is_negated = false, is_transposed = false;
  };

  Side a, b;
  Fragment sums;
  MatrixUnit unit;
  bool is_a_in_registers = false;
  int sparsity_selector = 0;
};
constexpr std::size_t first_of_a = 4;
constexpr uint32_t batch_bytes = wave_lanes * chunk_bytes;

/// Where a factor lies in shared memory. Its tiles have 8 rows of the swizzle's span.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start{field(bits)}, leading{field(bits >> 16)}, stride{field(bits >> 32)},
        span{bits >> 62 == 0 ? chunk_bytes : 256U >> (bits >> 62)}, first_row{static_cast<uint32_t>(bits >> 49 & 7)} {}

  /// A row is a line, or a term if the factor is transposed.
  [[nodiscard]] uint32_t address(uint32_t row, uint32_t byte, bool is_transposed) const {
    const bool swaps = is_transposed && span == chunk_bytes;
    return swizzled(start + row / 8 * (swaps ? leading : stride) + row % 8 * span + (byte & (span - 1)) +
                        (byte >> std::countr_zero(span)) * (swaps ? stride : leading),
                    span, first_row);
  }

  static uint32_t field(uint64_t bits) { return (bits & 0x3fff) * chunk_bytes; }
  uint32_t start, leading, stride, span, first_row;
};

/// The lines of a factor that have an undefined element.
struct SpoiltLines {
  std::bitset<most_columns> lines;
  Origin origin;
};

class Multiplication {
public:
  Multiplication(Wave& wave, const Instruction& instruction)
      : wave_{wave}, instruction_{instruction}, product_{tabulated<Product>(instruction)} {}

  void run() {
    for (const Register& name : std::span{instruction_.inputs}.subspan(1, 2))
      report_if_undefined(wave_, instruction_, name, all_lanes, "uses it");
    const bool adds = wave_.predicate(instruction_.in[1]) != 0;
    const auto of_a = std::span{instruction_.inputs}.subspan(first_of_a, product_.is_a_in_registers ? 4 : 0);
    if (wave_.checks().races) {
      order_lanes(wave_, all_lanes);
      start_accumulating(wave_, instruction_, of_a, adds);
    }
    wave_.products.has_uncommitted = true;

    Factor a;
    Factor b;
    if (product_.is_a_in_registers)
      read_registers(of_a, a);
    else
      read_shared(product_.a, instruction_.inputs[first_of_a], wave_.index % warpgroup_waves * band_rows, a, rows_);
    a.is_negated = product_.a.is_negated;
    read_shared(product_.b, instruction_.inputs[2], 0, b, columns_);
    b.is_negated = product_.b.is_negated;
    if (product_.unit.is_sparse)
      expand_sparse(wave_, instruction_, instruction_.inputs[3], product_.sparsity_selector, a);

    Sums sums;
    adds ? product_.sums.read(wave_, instruction_.outputs, sums)
         : sums.clear(product_.sums.type, product_.sums.columns);
    multiply_and_add(product_.unit, a, b, sums, sums.type);
    product_.sums.write(wave_, instruction_.outputs, sums);
    spread_undefined(adds);
  }

private:
  void read_registers(std::span<const Register> names, Factor& a) {
    product_.a.fragment.read(wave_, names, a);
    for (std::size_t index = 0; index < names.size(); ++index)
      for (const int lane : LanesOf{wave_.frame->undefined.lanes(names[index])}) {
        rows_.lines.set(index % 2 * 8 + lane / 4);
        rows_.origin = wave_.frame->undefined.origin(names[index]);
      }
  }

  void read_shared(const Product::Side& side, const Register& name, uint32_t first_line, Factor& factor,
                   SpoiltLines& spoilt) {
    const Fragment& fragment = side.fragment;
    const bool is_b = fragment.role == Role::b;
    factor.reshape(fragment.type, is_b ? fragment.columns : band_rows, is_b ? fragment.rows : fragment.columns);
    factor.is_transposed = side.is_transposed;
    const Descriptor descriptor{wave_.get(name, 0)};
    const uint32_t row_bytes = side.is_transposed ? 2 * factor.lines : factor.line_bytes();
    const uint32_t bytes = factor.lines * factor.line_bytes();
    // All four waves read B, and know the same since their fence. So each takes a quarter of it to the checker.
    const bool is_shared_out = is_b && bytes >= warpgroup_waves * batch_bytes && !wave_.checks().strict;
    uint32_t row = side.is_transposed ? 0 : first_line;
    uint32_t byte = 0;
    for (uint32_t done = 0; done < bytes; done += batch_bytes) {
      const int count = static_cast<int>(std::min(batch_bytes, bytes - done) / chunk_bytes);
      PerLane<uint32_t> rows{};
      PerLane<uint32_t> offsets{};
      for (int index = 0; index < count; ++index) {
        rows[index] = row;
        offsets[index] = byte + (side.is_transposed ? 2 * first_line : 0);
        byte += chunk_bytes;
        if (byte == row_bytes) {
          byte = 0;
          ++row;
        }
      }
      for (int index = 0; index < wave_lanes; ++index)
        offsets[index] = descriptor.address(rows[index], offsets[index], side.is_transposed);
      if (!is_shared_out || std::cmp_equal(done / batch_bytes % warpgroup_waves, wave_.index % warpgroup_waves))
        check_chunks(offsets, count);
      take_chunks(std::span{offsets}.first(count), done, factor, spoilt);
    }
    if (side.is_transposed && !is_b && product_.unit.is_sparse)
      put_in_lines(factor);
  }

  static void put_in_lines(Factor& factor) {
    const Factor transposed = factor;
    factor.is_transposed = false;
    for (int line = 0; line < factor.lines; ++line)
      for (int term = 0; term < factor.terms; ++term) {
        const uint64_t bits = transposed.at(line, term);
        std::memcpy(&factor.bytes[std::size_t{2} * (line * factor.terms + term)], &bits, 2);
      }
  }

  [[nodiscard]] uint32_t shared_address(uint32_t offset) const {
    return wave_.block->rank << Block::rank_shift | offset;
  }

  void check_chunks(const PerLane<uint32_t>& offsets, int count) {
    Addresses addresses;
    std::ranges::transform(offsets, addresses.begin(), [&](uint32_t offset) { return shared_address(offset); });
    Targets targets;
    locate(wave_,
           {.instruction = instruction_,
            .space = Space::shared,
            .bytes = chunk_bytes,
            .effect = Effect::load,
            .author = Author{wave_.block->number, wave_.products.committed, wave_.warpgroup_agent()},
            .only_lane = 0},
           addresses, all_lanes >> (wave_lanes - count), targets);
  }

  void take_chunks(std::span<const uint32_t> offsets, uint32_t place, Factor& factor, SpoiltLines& spoilt) {
    const Block& block = *wave_.block;
    const std::byte* const values = block.shared.data();
    const std::byte* const undefined = block.shared_undefined.empty() ? nullptr : block.shared_undefined.data();
    for (const uint32_t end = wave_.launch().shared_end(); const uint32_t given : offsets) {
      const uint32_t offset = given < end ? given : 0; // what is out of bounds is reported
      std::memcpy(&factor.bytes[place], values + offset, chunk_bytes);
      if (undefined != nullptr && read_at<__uint128_t>(undefined + offset) != 0) [[unlikely]]
        note_undefined(factor, place, offset, spoilt);
      place += chunk_bytes;
    }
  }

  void note_undefined(const Factor& factor, uint32_t place, uint32_t offset, SpoiltLines& spoilt) {
    for (uint32_t byte = 0; byte < chunk_bytes; ++byte)
      if (wave_.block->shared_undefined[offset + byte] != std::byte{}) {
        if (spoilt.lines.none())
          spoilt.origin = origin_at(wave_, instruction_, shared_window + shared_address(offset + byte));
        spoilt.lines.set(factor.is_transposed ? (place + byte) / 2 % factor.lines : place / factor.line_bytes());
      }
  }

  void spread_undefined(bool adds) {
    UndefinedRegisters& undefined = wave_.frame->undefined;
    for (const Register& name : std::span{instruction_.outputs}.first(adds ? 0 : instruction_.outputs.size()))
      undefined.define(name, all_lanes);
    if (rows_.lines.none() && columns_.lines.none())
      return;
    Origin origin = rows_.lines.any() ? rows_.origin : columns_.origin;
    origin.is_computed = true;
    const int count = product_.sums.elements_in_a_register();
    for (int element = 0; element < std::ssize(instruction_.outputs) * count; ++element)
      for (int lane = 0; lane < wave_lanes; ++lane)
        if (const auto [row, column] = product_.sums.place(lane, element); rows_.lines[row] || columns_.lines[column]) {
          const Register& name = instruction_.outputs[element / count];
          const uint64_t before = has_lane(undefined.lanes(name), lane) ? undefined.bits(name, lane) : 0;
          undefined.spoil(name, lane, before | (count == 1 ? ~0U : 0xffffU << element % 2 * 16), origin);
        }
  }

  Wave& wave_;
  const Instruction& instruction_;
  Product product_;
  SpoiltLines rows_, columns_;
};

void require_whole_warpgroup(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  if (wave.warpgroup().size() != warpgroup_waves)
    wave.fail(Fault::illegal_instruction, "divergent wave operation", instruction, 0,
              "is in no whole warpgroup of 128 threads");
}

void fence_registers(Wave& wave, const Instruction& /*instruction*/, LaneMask lanes) {
  Products& products = wave.products;
  products.fenced_before = products.waits + 1;
  ++products.fences;
  if (wave.checks().races && !wave.checks().strict)
    products.known_at_fences[products.fences % 2] = release(wave, lanes);
  ++wave.core().changes;
}

/// Returns whether all four waves have passed this one's latest fence.
bool meet_at_fence(Wave& wave) {
  const uint32_t fences = wave.products.fences;
  if (std::ranges::any_of(wave.warpgroup(), [&](const Wave& one) { return one.products.fences < fences; }))
    return false;
  if (std::exchange(wave.products.fences_met, fences) != fences) {
    Knowledge known;
    for (const Wave& one : wave.warpgroup())
      known.join(one.products.known_at_fences[fences % 2]);
    acquire(wave, all_lanes, known);
  }
  return true;
}

void multiply(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_warpgroup(wave, instruction, lanes);
  if (!meet_at_fence(wave)) {
    wave.pause = Pause::retry;
    return;
  }
  Multiplication{wave, instruction}.run();
}

void commit(Wave& wave, const Instruction& /*instruction*/, LaneMask lanes) {
  Products& products = wave.products;
  if (std::exchange(products.has_uncommitted, false)) {
    Knowledge& known = products.issued.emplace_back(products.committed, Knowledge{}).second;
    if (wave.checks().races)
      known = release(wave, lanes);
    if (wave.checks().races && wave.index % warpgroup_waves == 0)
      known.acquired.join({wave.block->number, {0, {{wave.warpgroup_agent(), products.committed + 1}}}});
  }
  ++products.committed;
  ++wave.core().changes;
}

/// `immediate` is how many groups may stay in flight.
void await(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  Products& own = wave.products;
  const uint32_t end = std::max(own.committed - std::min(own.committed, instruction.modes.immediate), own.completed);
  const auto is_awaited = [&](const Products::Group& group) {
    return group.first >= own.completed && group.first < end;
  };
  const bool has_work = std::ranges::any_of(own.issued, is_awaited);
  if (has_work &&
      std::ranges::any_of(wave.warpgroup(), [&](const Wave& one) { return one.products.committed < end; })) {
    wave.pause = Pause::retry;
    return;
  }
  if (has_work && wave.checks().races) {
    Knowledge known;
    for (const Wave& one : wave.warpgroup())
      for (const Products::Group& group : one.products.issued)
        if (is_awaited(group))
          known.join(group.second);
    acquire(wave, lanes, known);
    hand_over(wave);
  }
  own.completed = end;
  own.waits += has_work ? 1 : 0;

  uint32_t known_to_all = end;
  for (const Wave& one : wave.warpgroup())
    known_to_all = std::min(known_to_all, one.products.completed);
  for (Wave& one : wave.warpgroup())
    std::erase_if(one.products.issued, [&](const Products::Group& group) { return group.first < known_to_all; });
}

/// Takes a constant operand that is `unset` or `set`.
bool take_flag(Decoder& decoder, int64_t unset, int64_t set) {
  const auto value = static_cast<int64_t>(decoder.integer());
  Decoder::require(value == unset || value == set, "a constant is out of its range");
  return value == set;
}

void decode_product(Decoder& decoder) {
  const Shape shape = take_shape(decoder);
  const auto [sums, a, b] = std::array{decoder.take_type(), decoder.take_type(), decoder.take_type()};
  MatrixUnit unit = take_matrix_unit(decoder, a, b, {sums});
  if (a == Type::e4m3 || a == Type::e5m2)
    unit.accumulation = hopper::of_8_bits;
  const int stored_terms = unit.is_sparse ? shape.k / 2 : shape.k;
  Decoder::require(shape.m == 64 && shape.n <= most_columns && stored_terms * bits_of(a) == 256 && a != Type::f64,
                   "its shape is unknown for that type");
  const Shape own{band_rows, shape.n, shape.k};
  Product product{{fragment_of(Role::a, a, {band_rows, shape.n, stored_terms})},
                  {fragment_of(Role::b, b, own)},
                  fragment_of(Role::sums, sums, own),
                  unit};

  const std::vector<Register> outputs = decoder.outputs(Type::b32);
  product.is_a_in_registers = decoder.peek().kind == Operand::Kind::list;
  const std::vector<Register> of_a = decoder.inputs(product.is_a_in_registers ? Type::b32 : Type::b64);
  Decoder::require(outputs.size() == product.sums.registers() && of_a.size() == (product.is_a_in_registers ? 4 : 1),
                   "a list has the wrong length");
  const Register of_b = decoder.input(Type::b64);
  const Register metadata = unit.is_sparse ? decoder.input(Type::b32) : decoder.constant(0);
  if (unit.is_sparse) {
    const uint64_t selector = decoder.integer();
    Decoder::require(is_sparsity_selector(product.a.fragment, selector),
                     "its sparsity selector is unknown for that type");
    product.sparsity_selector = static_cast<int>(selector);
  }
  std::vector inputs{decoder.input(Type::pred), of_b, metadata};
  inputs.insert(inputs.end(), of_a.begin(), of_a.end());
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  if (is_floating(a)) {
    product.a.is_negated = take_flag(decoder, 1, -1);
    product.b.is_negated = take_flag(decoder, 1, -1);
  }
  if (bits_of(a) == 16) {
    product.a.is_transposed = !product.is_a_in_registers && take_flag(decoder, 0, 1);
    product.b.is_transposed = take_flag(decoder, 0, 1);
  }

  Traits& traits = decoder.function().traits;
  traits.uses_async_proxy = traits.releases = traits.syncs_lanes = true;
  Instruction& instruction = emit_for_wave(decoder, multiply, outputs, inputs, Spread::own);
  instruction.engine = Engine::matrix_unit;
  tabulate(instruction, product);
}

void decode_warpgroup(Decoder& decoder) {
  take_sync_aligned(decoder);
  switch (decoder.take_one({"mma_async", "fence", "commit_group", "wait_group"})) {
  case 0: return decode_product(decoder);
  case 1: return void(emit_for_wave(decoder, fence_registers, {}, {}, Spread::used));
  case 2: return void(emit_for_wave(decoder, commit, {}, {}, Spread::used));
  default:
    emit_for_wave(decoder, await, {}, {}, Spread::used).modes.immediate = static_cast<uint32_t>(decoder.integer());
  }
}

} // namespace

void add_warpgroup_opcodes(Opcodes& table) { table["wgmma"] = decode_warpgroup; }

} // namespace weft::machine
