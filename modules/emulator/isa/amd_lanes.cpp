// What the lanes of one of AMD's waves do together.
#include "isa/amd.hpp"

#include <format>

namespace weft::machine {
namespace {

constexpr int row_lanes = 16;
/// In the place of a source lane.
constexpr int zero = -1, old = -2;

/// Gives each active lane the values of its source. `chooser` has picked those, so what is undefined there spoils them.
void gather(const WholeWave& wave, std::span<const Register> outputs, std::span<const Register> values,
            const PerWideLane<int>& sources, const Register* chooser = nullptr, std::span<const Register> olds = {}) {
  for (std::size_t word = 0; word < outputs.size(); ++word) {
    const Register& old_value = olds.empty() ? values[word] : olds[word];
    const PerWideLane<uint32_t> given = wave.read(values[word]);
    PerWideLane<uint32_t> results = wave.read(old_value);
    for (int lane = 0; lane < wide_lanes; ++lane)
      results[lane] = sources[lane] >= 0 ? given[sources[lane]] : sources[lane] == old ? results[lane] : 0;
    wave.write(outputs[word], results);

    Origin origin;
    const WideMask by_choice = chooser != nullptr ? wave.undefined(*chooser, origin) : 0;
    const bool has_undefined =
        (by_choice | wave.undefined(old_value, origin) | wave.undefined(values[word], origin)) != 0;
    for (int lane = 0; has_undefined && lane < wide_lanes; ++lane)
      wave.spoil(outputs[word], lane,
                 (by_choice >> lane & 1) != 0 ? ~uint64_t{0}
                 : sources[lane] >= 0         ? wave.undefined_bits(values[word], sources[lane])
                 : sources[lane] == old       ? wave.undefined_bits(old_value, lane)
                                              : 0,
                 origin);
  }
}

template <class SourceOf>
PerWideLane<int> each_lanes(SourceOf source_of) {
  PerWideLane<int> sources;
  for (int lane = 0; lane < wide_lanes; ++lane)
    sources[lane] = source_of(lane);
  return sources;
}

int within_quad(int lane, uint32_t choices) {
  return lane - lane % 4 + static_cast<int>(choices >> 2 * (lane % 4) & 3);
}

/// Returns a lane that may lie outside the wave, or none if the control word is unknown.
std::optional<int> dpp_source(uint32_t control, int lane) {
  const int column = lane % row_lanes;
  const int row = lane - column;
  const int count = static_cast<int>(control % row_lanes);
  switch (control) {
  case 0x130: return lane + 1;
  case 0x134: return (lane + 1) % wide_lanes;
  case 0x138: return lane - 1;
  case 0x13c: return (lane + wide_lanes - 1) % wide_lanes;
  case 0x140: return lane ^ 15;
  case 0x141: return lane ^ 7;
  case 0x142: return row - 1;
  case 0x143: return lane >= wave_lanes ? wave_lanes - 1 : -1;
  default: break;
  }
  switch (control - count) {
  case 0x100: return column + count < row_lanes ? lane + count : -1;
  case 0x110: return column >= count ? lane - count : -1;
  case 0x120: return row + (column + row_lanes - count) % row_lanes;
  case 0x150: return row + count;
  case 0x160: return lane ^ count;
  default: return control < 0x100 ? std::optional{within_quad(lane, control)} : std::nullopt;
  }
}

/// The arguments are the old value if it has one, the value, the control word, masks of rows and of banks, and whether
/// to give zero for a missing source.
void update_by_dpp(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const std::size_t words = instruction.outputs.size();
  const std::span<const Register> inputs = instruction.inputs;
  const uint32_t control = wave.uniform(inputs.end()[-4]);
  const uint32_t rows = wave.uniform(inputs.end()[-3]);
  const uint32_t banks = wave.uniform(inputs.end()[-2]);
  const int missing = wave.uniform(inputs.back()) != 0 ? zero : old;
  if (!dpp_source(control, 0))
    wave.refuse(instruction, std::format("the DPP control word {:#x}", control));
  const auto source_of = [&](int lane) {
    const int source = dpp_source(control, lane).value_or(-1);
    if (!has_lane(rows, lane / row_lanes) || !has_lane(banks, lane / 4 % 4))
      return old;
    return source >= 0 && source < wide_lanes && wave.is_active(source) ? source : missing;
  };
  gather(wave, instruction.outputs, inputs.last(words + 4), each_lanes(source_of), nullptr, inputs);
}

/// Three bits of the last argument pick each lane's source among its eight.
void move_by_dpp8(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const uint32_t choices = wave.uniform(instruction.inputs.back());
  gather(wave, instruction.outputs, instruction.inputs, each_lanes([&](int lane) {
           const int source = lane - lane % 8 + static_cast<int>(choices >> 3 * (lane % 8) & 7);
           return wave.is_active(source) ? source : zero;
         }));
}

/// The arguments are the old value, the value, four bits for each lane of a row, whether to read inactive lanes, and
/// whether to give zero for those. The source is in the lane's own row, or in the other of its pair.
template <int RowFlip>
void permute_rows(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const std::span<const Register> inputs = instruction.inputs;
  const uint64_t choices = wave.uniform(inputs.end()[-4]) | uint64_t{wave.uniform(inputs.end()[-3])} << 32;
  const bool reads_inactive = wave.uniform(inputs.end()[-2]) != 0;
  const int missing = wave.uniform(inputs.back()) != 0 ? zero : old;
  const auto source_of = [&](int lane) {
    const int source = ((lane - lane % row_lanes) ^ RowFlip) + static_cast<int>(choices >> 4 * (lane % row_lanes) & 15);
    return reads_inactive || wave.is_active(source) ? source : missing;
  };
  gather(wave, instruction.outputs, inputs.subspan(instruction.outputs.size()), each_lanes(source_of), nullptr, inputs);
}

void swap_halves(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  gather(wave, instruction.outputs, instruction.inputs,
         each_lanes([&](int lane) { return (lane ^ wave_lanes) % wave.width(); }));
}

/// The arguments are the value, the lane and the old value.
void write_lane(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const std::span<const Register> inputs = instruction.inputs;
  const std::size_t words = instruction.outputs.size();
  const int target = static_cast<int>(wave.uniform(inputs[words]) % wave.width());
  gather(wave, instruction.outputs, inputs,
         each_lanes([&](int lane) { return lane == target ? std::countr_zero(wave.active()) : old; }), nullptr,
         inputs.last(words));
}

void own_bit(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const WideMask mask = wave.uniform(instruction.inputs[0]) | WideMask{wave.uniform(instruction.inputs.back())} << 32;
  PerWideLane<uint32_t> bits;
  for (int lane = 0; lane < wide_lanes; ++lane)
    bits[lane] = mask >> lane & 1;
  wave.write(instruction.outputs[0], bits);
}

/// Each access to memory is a group of its own, which is empty unless it is a load to LDS.
void count_access(Wave& first, const Instruction& /*instruction*/, LaneMask /*lanes*/) {
  for (Wave* const half : {&first, first.other_half()})
    if (half != nullptr)
      half->copies.commit(all_lanes);
}

void await_accesses(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const uint32_t left = WholeWave{first}.uniform(instruction.inputs[0]);
  for (Wave* const half : {&first, first.other_half()})
    if (half != nullptr)
      half->copies.complete(all_lanes, left, {half->block->number, half->block->order.now, half->agent()});
}

void swizzle(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const uint32_t pattern = wave.uniform(instruction.inputs[1]);
  if (pattern >= 0xc000)
    wave.refuse(instruction, std::format("the swizzle {:#x}", pattern));
  const auto source_of = [&](int lane) {
    const auto by_masks = static_cast<int>((((lane & pattern) | pattern >> 5) ^ pattern >> 10) % wave_lanes);
    const int source = pattern >= 0x8000 ? within_quad(lane, pattern) : (lane & wave_lanes) + by_masks;
    return wave.is_active(source) ? source : zero;
  };
  gather(wave, instruction.outputs, instruction.inputs, each_lanes(source_of));
}

/// Each lane names another by four times its number: its source, or else its destination.
template <bool NamesSource>
void permute(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const PerWideLane<uint32_t> addresses = wave.read(instruction.inputs[0]);
  PerWideLane<int> sources = each_lanes([](int) { return zero; });
  for (int lane = 0; lane < wide_lanes; ++lane)
    if (const auto other = static_cast<int>(addresses[lane] / 4 % wave.width());
        wave.is_active(NamesSource ? other : lane))
      sources[NamesSource ? lane : other] = NamesSource ? other : lane;
  gather(wave, instruction.outputs, std::span{instruction.inputs}.subspan(1), sources, instruction.inputs.data());

  // The card gives zero for a lane that is not active, and HIP's shuffles promise nothing.
  WideMask without_source = 0;
  for (int lane = 0; NamesSource && lane < wide_lanes; ++lane)
    without_source |= WideMask{sources[lane] == zero && wave.is_active(lane)} << lane;
  if (without_source == 0 || !first.checks().masks)
    return;
  const int lane = std::countr_zero(without_source);
  const Site site = (lane < wave_lanes ? first : *first.other_half()).site(instruction);
  if (passes_through(site, "/amd_warp_functions.h") && !is_within_algorithms(site))
    for (; without_source != 0; without_source &= without_source - 1)
      wave.spoil(instruction.outputs[0], std::countr_zero(without_source), ~uint64_t{0},
                 {Origin::Cause::inactive_lane, false, site});
}

/// Without a lane's number, it reads the first that is active.
void read_lane(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const int source = instruction.inputs.size() > instruction.outputs.size()
                         ? static_cast<int>(wave.uniform(instruction.inputs.back()) % wave.width())
                         : std::countr_zero(wave.active());
  gather(wave, instruction.outputs, instruction.inputs, each_lanes([&](int) { return source; }));
}

void ballot(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const PerWideLane<uint32_t> votes = wave.read(instruction.inputs[0]);
  WideMask result = 0;
  for (int lane = 0; lane < wide_lanes; ++lane)
    result |= WideMask{votes[lane] & 1} << lane;
  Origin origin;
  const WideMask undefined = wave.undefined(instruction.inputs[0], origin) & wave.active();
  for (int shift = 0; const Register& output : instruction.outputs) {
    PerWideLane<uint32_t> words;
    words.fill(static_cast<uint32_t>((result & wave.active()) >> shift));
    wave.write(output, words);
    for (int lane = 0; undefined != 0 && lane < wide_lanes; ++lane)
      wave.spoil(output, lane, static_cast<uint32_t>(undefined >> shift), origin);
    shift += wave_lanes;
  }
}

/// Adds the bits of one half of a mask that lie below the lane.
template <int Half>
void count_below(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto* const masks = wave.values<uint32_t>(instruction.in[0]);
  const auto* const addends = wave.values<uint32_t>(instruction.in[1]);
  write_lanes<uint32_t>(wave, instruction.out, lanes,
                        [&, half = wave.launch().has_wide_waves ? wave.index % 2 : 0](int lane) {
                          return addends[lane] + std::popcount(masks[lane] & (half == Half  ? lane_bit(lane) - 1
                                                                              : half > Half ? all_lanes
                                                                                            : 0));
                        });
}

} // namespace

PerWideLane<uint32_t> WholeWave::read(const Register& name) const {
  PerWideLane<uint32_t> values{};
  for (const int half : {0, 1})
    if (const Frame* const frame = level_.frames[half])
      std::memcpy(&values[half * std::size_t{wave_lanes}], &frame->registers[name.slot / slot_bytes], slot_bytes);
  return values;
}

void WholeWave::write(const Register& name, const PerWideLane<uint32_t>& values) const {
  for (const int shift : {0, wave_lanes})
    if (const auto lanes = static_cast<LaneMask>(active() >> shift); lanes != 0) {
      const Wave& half = shift == 0 ? first_ : *first_.other_half();
      write_lanes<uint32_t>(half, name.slot, lanes, [&](int lane) { return values[shift + lane]; });
      half.frame->undefined.define(name, lanes);
    }
}

WideMask WholeWave::undefined(const Register& name, Origin& origin) const {
  WideMask lanes = 0;
  for (const int half : {1, 0})
    if (const Frame* const frame = level_.frames[half]; frame != nullptr && frame->undefined.lanes(name) != 0) {
      lanes |= WideMask{frame->undefined.lanes(name)} << half * wave_lanes;
      origin = frame->undefined.origin(name);
    }
  return lanes;
}

uint64_t WholeWave::undefined_bits(const Register& name, int lane) const {
  const Frame* const frame = level_.frames[lane / wave_lanes];
  const bool has_any = frame != nullptr && has_lane(frame->undefined.lanes(name), lane % wave_lanes);
  return has_any ? frame->undefined.bits(name, lane % wave_lanes) : 0;
}

void WholeWave::spoil(const Register& name, int lane, uint64_t bits, const Origin& origin) const {
  if (is_active(lane))
    level_.frames[lane / wave_lanes]->undefined.spoil(name, lane % wave_lanes, bits, origin);
}

void WholeWave::refuse(const Instruction& instruction, std::string_view what) const {
  const int lane = std::countr_zero(active());
  (lane < wave_lanes ? first_ : *first_.other_half())
      .fail(Fault::illegal_instruction, "unknown to weft", instruction, lane % wave_lanes, "reaches it", what);
}

Instruction& emit_for_whole_wave(Decoder& decoder, Handler handler, const Intrinsic& intrinsic) {
  Instruction& instruction = decoder.emit(handler, intrinsic.outputs, intrinsic.inputs, Spread::own);
  instruction.flow = Flow::whole_wave;
  return instruction;
}

bool decode_across_lanes(Decoder& decoder, const Intrinsic& intrinsic) {
  const std::size_t words = intrinsic.outputs.size();
  if (intrinsic.is("mbcnt")) {
    intrinsic.require_words(1, 2);
    decoder.emit(intrinsic.name.ends_with("lo") ? count_below<0> : count_below<1>, intrinsic.outputs, intrinsic.inputs)
        .arithmetic = Arithmetic::by_lane;
    return true;
  }
  if (const bool counts = intrinsic.is("count_access"); counts || intrinsic.is("await_accesses")) {
    intrinsic.require_words(0, counts ? 0 : 1);
    emit_for_whole_wave(decoder, counts ? count_access : await_accesses, intrinsic);
    return true;
  }
  const std::tuple<std::string_view, Handler, std::size_t> all[] = {
      {"mov_dpp", update_by_dpp, words + 4},
      {"mov_dpp8", move_by_dpp8, words + 1},
      {"permlane16", permute_rows<0>, 2 * words + 4},
      {"permlanex16", permute_rows<row_lanes>, 2 * words + 4},
      {"permlane64", swap_halves, words},
      {"writelane", write_lane, 2 * words + 1},
      {"inverse_ballot", own_bit, intrinsic.name.ends_with("i64") ? 2 : 1},
      {"update_dpp", update_by_dpp, 2 * words + 4},
      {"ds_swizzle", swizzle, words + 1},
      {"ds_bpermute", permute<true>, words + 1},
      {"ds_permute", permute<false>, words + 1},
      {"readlane", read_lane, words + 1},
      {"readfirstlane", read_lane, words},
      {"ballot", ballot, 1}};
  for (const auto& [name, handler, arguments] : all)
    if (intrinsic.is(name)) {
      intrinsic.require_words(std::clamp<std::size_t>(words, 1, 2), arguments);
      emit_for_whole_wave(decoder, handler, intrinsic);
      return true;
    }
  return false;
}

} // namespace weft::machine
