// Bulk copies, of a range or of a tensor's box. machine/asynchronous.hpp says how they are judged.
#include "isa/atomics.hpp"
#include "isa/chunks.hpp"
#include "isa/mbarrier.hpp"

#include <format>

namespace weft::machine {
namespace {

constexpr uint32_t tensor_box_alignment = 128;
constexpr uint16_t nan_fill = 0x7ff7;

/// The inputs are the destination, the source, the size, the mbarrier and the mask of blocks. A tensor's map stands for
/// its end of the copy, and its coordinates and then any offsets come last.
struct Form {
  Space from, to;
  int axes; ///< 0 for a range.
  bool reduces, multicasts, is_im2col;
};
constexpr std::size_t first_coordinate = 5;

class BulkCopy {
public:
  BulkCopy(Wave& wave, const Instruction& instruction, int lane)
      : wave_{wave}, instruction_{instruction}, lane_{lane}, form_{tabulated<Form>(instruction)} {}

  /// CUTLASS has a whole wave make one store. Returns the lanes whose copy this was.
  LaneMask run(LaneMask lanes) {
    if (form_.axes != 0)
      read_map();
    const auto is_same = [&](int other) {
      return std::ranges::all_of(
          instruction_.inputs, [&](const Register& name) { return wave_.get(name, other) == wave_.get(name, lane_); });
    };
    lanes &= form_.to == Space::global && !form_.reduces && !std::has_single_bit(lanes) ? lanes_where(is_same)
                                                                                        : lane_bit(lane_);
    if (form_.to == Space::global)
      to_global(lanes);
    else if (!form_.multicasts)
      to_shared(input(0), input(3));
    for (const int rank : LanesOf{static_cast<LaneMask>(input(4) & 0xffff)}) {
      const auto in_block = [&](uint64_t address) {
        return address % (1U << Block::rank_shift) | rank << Block::rank_shift;
      };
      to_shared(in_block(input(0)), in_block(input(3)));
    }
    return lanes;
  }

private:
  [[nodiscard]] uint64_t input(std::size_t index) const { return wave_.get(instruction_.inputs[index], lane_); }
  [[noreturn]] void fail(std::string_view deed, std::string_view subject = {}) const {
    wave_.fail(Fault::illegal_instruction, "bad bulk copy", instruction_, lane_, deed, subject);
  }

  void read_map() {
    const uint64_t address = input(form_.to == Space::global ? 0 : 1);
    if (address >= shared_window && address - parameter_window >= window_bytes)
      fail("uses a tensor map that is neither in global or constant memory, nor a const __grid_constant__ argument,");
    constexpr uint32_t parts = sizeof(TensorMap) / widest_access;
    Addresses addresses{};
    for (uint32_t part = 0; part < parts; ++part)
      addresses[part] = address + part * widest_access;
    Targets targets;
    locate(wave_,
           {.instruction = instruction_,
            .space = Space::generic,
            .bytes = widest_access,
            .effect = Effect::load,
            .only_lane = lane_},
           addresses, (1U << parts) - 1, targets);
    for (uint32_t part = 0; part < parts; ++part)
      std::memcpy(reinterpret_cast<std::byte*>(&map_) + part * widest_access, targets.data[part], widest_access);
    if (const std::string_view flaw = map_.flaw(); !flaw.empty())
      fail("uses that tensor map", flaw);
    if (map_.last_axis + 1 != form_.axes || (map_.is_im2col != 0) != form_.is_im2col)
      fail(std::format("gives {} coordinates to a map of {} axes, or the wrong mode,", form_.axes, map_.last_axis + 1));
    if (map_.interleave != 0)
      wave_.fail(Fault::illegal_instruction, "unknown to weft", instruction_, lane_, "uses one",
                 "an interleaved tensor map");
  }

  void to_shared(uint64_t to, uint64_t mbarrier) {
    MbarrierUse use{wave_, instruction_, lane_, mbarrier};
    if (to % window_bytes >> Block::rank_shift != use.block.rank)
      fail("names an mbarrier that is not in the block of its destination,");
    if (form_.from == Space::shared && wave_.checks().races)
      note_visit(wave_, *wave_.block, instruction_, lane_bit(lane_), use.author());
    use.complete_bytes(move(to, use.author()));
  }

  void to_global(LaneMask lanes) {
    wave_.bulk_writes.add(lanes, recorded_in(wave_.core().history, [&] {
                            wave_.bulk_reads.add(lanes, recorded_in(wave_.block->cluster->history,
                                                                    [&] { move(input(0), pending_author(wave_)); }));
                          }));
  }

  /// Returns the bytes that it counts.
  int64_t move(uint64_t to, const Author& author) {
    ChunkCopy copy{wave_, instruction_, lane_, {form_.from, author}, {form_.to, author}};
    if (form_.reduces)
      copy.reduced_type = form_.axes != 0 ? map_.type() : instruction_.modes.type;
    const uint64_t bytes = form_.axes != 0 ? add_box(copy, form_.to == Space::global ? input(1) : to) : input(2);
    if (form_.axes == 0 && (bytes % chunk_bytes != 0 || bytes > Card::most_shared_per_block))
      fail(std::format("copies {} bytes, which is too many or no multiple of 16,", bytes));
    if (form_.axes == 0)
      copy.add_range(to, input(1), bytes);
    copy.finish();
    return static_cast<int64_t>(bytes);
  }

  uint64_t add_box(ChunkCopy& copy, uint64_t shared_address) const {
    const bool loads = form_.to != Space::global;
    std::array<int32_t, 2 * TensorMap::most_axes> numbers{};
    const std::size_t count = instruction_.inputs.size() - first_coordinate;
    for (std::size_t index = 0; index < count; ++index)
      numbers[index] =
          static_cast<int32_t>(input(first_coordinate + index) & (std::cmp_less(index, form_.axes) ? ~0U : 0xffff));
    const auto coordinates = std::span{numbers}.first(form_.axes);
    copy.element_bytes = bytes_of(map_.type());
    copy.fill = map_.fills_with_nan != 0 ? nan_fill : 0;
    copy.rounds_to_tf32 = loads && map_.element >= TensorMap::Element::tf32;

    const int64_t first_byte = int64_t{coordinates[0]} * copy.element_bytes;
    const int64_t end_byte = (int64_t{map_.last_indices[0]} + 1) * copy.element_bytes;
    if (shared_address % tensor_box_alignment != 0)
      wave_.fail(Fault::misaligned_address, "misaligned access", instruction_, lane_,
                 "puts a tensor's box there, which needs a multiple of 128,",
                 describe_address(wave_, shared_window + shared_address % window_bytes));
    if (first_byte % chunk_bytes != 0)
      fail(std::format("starts a box at byte {} of a row, which is no multiple of 16,", first_byte));
    if (!loads && std::ranges::min(coordinates) < 0)
      fail("stores a box at a negative coordinate");

    const uint32_t row_bytes = map_.row_bytes();
    const uint32_t span = map_.swizzle_span();
    uint64_t rows = 0;
    map_.for_each_row(
        coordinates, std::span{numbers}.subspan(form_.axes, count - form_.axes), [&](std::optional<uint64_t> row) {
          const auto first_near = static_cast<uint32_t>(shared_address + rows++ * std::max(row_bytes, span));
          for (uint32_t offset = 0; offset < row_bytes; offset += chunk_bytes) {
            const int64_t byte = first_byte + offset;
            const auto bytes =
                static_cast<uint32_t>(row && byte >= 0 ? std::clamp<int64_t>(end_byte - byte, 0, chunk_bytes) : 0);
            const uint64_t near = swizzled(first_near + offset, span);
            const uint64_t far = bytes != 0 ? *row + byte : 0;
            if (loads)
              copy.add(near, far, bytes);
            else if (bytes != 0) // the card stores the whole chunk in which a row ends
              copy.add(far, near);
          }
        });
    return rows * row_bytes;
  }

  Wave& wave_;
  const Instruction& instruction_;
  int lane_;
  Form form_;
  TensorMap map_{};
};

/// Takes `[map, {coordinates}]`, or a plain address.
Register take_end(Decoder& decoder, const Form& form, Space space, std::vector<Register>& coordinates) {
  if (form.axes == 0 || space != Space::global)
    return whole_address(decoder, space);
  const Operand& tensor = decoder.operand();
  Decoder::require(tensor.items.size() == 2, "it has no coordinates");
  const Operand& list = tensor.items[1];
  for (const Operand& item : list.kind == Operand::Kind::list ? std::span{list.items} : std::span{&list, 1})
    coordinates.push_back(decoder.input(item, Type::s32));
  Decoder::require(std::ssize(coordinates) == form.axes, "a list has the wrong length");
  return whole_address(decoder, tensor, Space::generic);
}

void take_tensor_mode(Decoder& decoder, Form& form) {
  if (!decoder.take("tensor"))
    return;
  form.axes = 1 + decoder.take_one({"1d", "2d", "3d", "4d", "5d"});
  form.is_im2col = decoder.take_any({"tile", "im2col", "im2col_no_offs"}).value_or(0) != 0;
}

} // namespace

void decode_bulk_copy(Decoder& decoder) {
  Form form{};
  take_tensor_mode(decoder, form);
  if (decoder.take("prefetch"))
    return decode_hint(decoder);
  form.to = take_space(decoder);
  form.from = take_space(decoder);
  form.reduces = decoder.take("reduce");
  const bool is_to_global = form.to == Space::global;
  Decoder::require((is_to_global ? form.from == Space::shared
                                 : form.to == Space::shared && (form.from == Space::global ||
                                                                (form.from == Space::shared && form.axes == 0))) &&
                   decoder.take(is_to_global ? "bulk_group" : "mbarrier::complete_tx::bytes"));
  MemoryAccess access{.space = form.to};
  Type type = Type::b32;
  if (form.reduces && form.axes == 0) {
    type = take_atomic_operation(decoder, access);
  } else if (form.reduces) {
    access.operation = decoder.take_named<AtomicOperation>().value_or(AtomicOperation::cas);
  }
  Decoder::require(access.operation < AtomicOperation::exch, "its operation is unknown");

  const Register none = decoder.constant(0);
  std::vector<Register> numbers;
  std::vector inputs{take_end(decoder, form, form.to, numbers), take_end(decoder, form, form.from, numbers),
                     form.axes == 0 ? decoder.input(Type::u32) : none,
                     is_to_global ? none : whole_address(decoder, Space::shared)};
  if (form.is_im2col && !is_to_global) {
    std::ranges::copy(decoder.inputs(Type::u16), std::back_inserter(numbers));
    Decoder::require(std::ssize(numbers) == 2 * form.axes - 2, "a list has the wrong length");
  }
  form.multicasts = !is_to_global && decoder.take("multicast::cluster");
  inputs.push_back(form.multicasts ? decoder.input(Type::u16) : none);
  inputs.insert(inputs.end(), numbers.begin(), numbers.end());
  if (take_cache_hints(decoder))
    decoder.operand();

  decoder.function().traits.uses_async_proxy = decoder.function().traits.releases = true;
  Instruction& instruction = decoder.emit(
      [](Wave& wave, const Instruction& own, LaneMask lanes) {
        while (lanes != 0)
          lanes &= ~BulkCopy{wave, own, first_lane(lanes)}.run(lanes);
      },
      {}, inputs, Spread::used);
  instruction.memory = access;
  instruction.modes.type = type;
  instruction.engine = Engine::bulk_copy;
  instruction.flow = Flow::may_yield;
  tabulate(instruction, form);
}

} // namespace weft::machine
