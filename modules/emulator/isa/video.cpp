// The video instructions: arithmetic on bytes and half words that an operand's suffix selects.
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

enum class Operation : uint8_t { vadd, vsub, vabsdiff, vmin, vmax, vavrg, vshl, vshr, vset, vmad };
enum class Secondary : uint8_t { add, min, max, none };

/// It lies in an instruction's table.
struct Video {
  struct Field {
    uint8_t shift = 0, bits = 32;
  };

  Operation operation{};
  Secondary secondary = Secondary::none;
  uint8_t count = 1;
  bool is_result_signed = false, is_a_signed = false, is_b_signed = false, saturates = false, wraps = false;
  uint8_t comparison = 0, scale = 0, written = 0xf;
  bool adds_one = false, negates_product = false, negates_addend = false;
  Field result;
  std::array<Field, 4> a, b; ///< By element. With several, they are fields of both operands side by side.
};

Exact operate(const Video& video, Exact a, Exact b) {
  const auto count = static_cast<int>(video.wraps ? b % 32 : std::min<Exact>(b, 32));
  switch (video.operation) {
  case Operation::vadd: return a + b;
  case Operation::vsub: return a - b;
  case Operation::vabsdiff: return a < b ? b - a : a - b;
  case Operation::vmin: return std::min(a, b);
  case Operation::vmax: return std::max(a, b);
  case Operation::vavrg: return (a + b + (a + b >= 0 ? 1 : 0)) >> 1;
  case Operation::vshl: return (a << count) << 94 >> 94; // the card keeps 34 bits
  case Operation::vshr: return a >> count;
  case Operation::vset: return std::array{a == b, a != b, a<b, a <= b, a> b, a >= b}[video.comparison] ? 1 : 0;
  default: return a * b;
  }
}

Exact clamped(const Video& video, Exact value, int bits) {
  const Exact limit = Exact{1} << (bits - (video.is_result_signed ? 1 : 0));
  return video.saturates ? std::clamp<Exact>(value, video.is_result_signed ? -limit : 0, limit - 1) : value;
}

uint32_t merged(uint32_t word, Video::Field field, Exact value) {
  const uint32_t mask = ~0U >> (32 - field.bits) << field.shift;
  return (word & ~mask) | (static_cast<uint32_t>(value) << field.shift & mask);
}

uint32_t result_of(const Video& video, uint64_t both, uint32_t c) {
  const auto element = [&](int index) {
    return operate(video, extended(both >> video.a[index].shift, video.a[index].bits, video.is_a_signed),
                   extended(both >> video.b[index].shift, video.b[index].bits, video.is_b_signed));
  };
  if (video.count > 1) {
    const auto bits = static_cast<uint8_t>(32 / video.count);
    for (const int index : LanesOf{video.written & ((1U << video.count) - 1)}) {
      const Exact value = clamped(video, element(index), bits);
      c = video.secondary == Secondary::add ? c + static_cast<uint32_t>(value)
                                            : merged(c, {static_cast<uint8_t>(index * bits), bits}, value);
    }
    return c;
  }
  const Exact third = extended(c, 32, video.is_result_signed || video.operation == Operation::vmad);
  if (video.operation == Operation::vmad) {
    const Exact sum = (video.negates_product ? -element(0) : element(0)) + (video.negates_addend ? -third : third) +
                      (video.adds_one ? 1 : 0);
    return static_cast<uint32_t>(sum >> video.scale);
  }
  const Exact value = element(0);
  return static_cast<uint32_t>(std::array<Exact, 4>{value + third, std::min(value, third), std::max(value, third),
                                                    merged(c, video.result, value)}[static_cast<int>(video.secondary)]);
}

void execute(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto video = tabulated<Video>(instruction);
  const auto input = [&](int index, int lane) { return wave.values<uint32_t>(instruction.in[index])[lane]; };
  for (const int lane : LanesOf{lanes})
    wave.values<uint32_t>(instruction.out)[lane] =
        result_of(video, uint64_t{input(1, lane)} << 32 | input(0, lane), input(2, lane));
}

/// Returns the fields that a suffix such as `b3210` or `h1` names, from the last digit to the first.
std::vector<Video::Field> fields_of(std::string_view suffix, int most_bits) {
  std::vector<Video::Field> fields;
  const uint8_t bits = suffix.starts_with('b') ? 8 : 16;
  for (std::size_t at = suffix.size(); at-- > 1;) {
    const int shift = (suffix[at] - '0') * bits;
    Decoder::require((suffix[0] == 'b' || suffix[0] == 'h') && shift >= 0 && shift < most_bits,
                     "a selector is unknown");
    fields.push_back({static_cast<uint8_t>(shift), bits});
  }
  Decoder::require(suffix.empty() == fields.empty(), "a selector is unknown");
  return fields;
}

void select_source(const Video& video, std::string_view suffix, int own_shift, std::array<Video::Field, 4>& fields) {
  const auto bits = static_cast<uint8_t>(32 / video.count);
  const std::vector<Video::Field> named = fields_of(suffix, video.count > 1 ? 64 : 32);
  Decoder::require(named.empty() || named.size() == video.count, "a selector is unknown");
  for (int index = 0; index < video.count; ++index) {
    fields[index] = named.empty() ? Video::Field{static_cast<uint8_t>(index * bits), bits} : named[index];
    fields[index].shift += named.empty() || video.count == 1 ? own_shift : 0;
  }
}

void take_modifiers(Decoder& decoder, Video& video) {
  const auto take_sign = [&] { return decoder.take_type({Type::u32, Type::s32}) == Type::s32; };
  video.is_result_signed = video.operation != Operation::vset && take_sign();
  video.is_a_signed = take_sign();
  video.is_b_signed = take_sign();
  video.saturates = video.count > 1 && decoder.take("sat"); // for the others, the card does not do what the manual says
  video.secondary = Secondary(decoder.take_any({"add", "min", "max"}).value_or(3));
  if (video.operation == Operation::vset)
    video.comparison = decoder.take_one({"eq", "ne", "lt", "le", "gt", "ge"});
  if (video.operation == Operation::vshl || video.operation == Operation::vshr)
    video.wraps = decoder.take_one({"clamp", "wrap"}) == 1;
  if (video.operation == Operation::vmad) {
    video.adds_one = decoder.take("po");
    video.scale = decoder.take("shr7") ? 7 : decoder.take("shr15") ? 15 : 0;
  }
}

void decode_video(Decoder& decoder) {
  Video video;
  std::string_view name = decoder.opcode();
  if (name.ends_with('2') || name.ends_with('4')) {
    video.count = name.back() - '0';
    name.remove_suffix(1);
  }
  video.operation = *magic_enum::enum_cast<Operation>(name);
  take_modifiers(decoder, video);

  const Operand& d = decoder.operand();
  const Operand& a = decoder.operand();
  const Operand& b = decoder.operand();
  const Operand c = decoder.has_operand() ? decoder.operand() : Operand{};
  select_source(video, a.suffix, 0, video.a);
  select_source(video, b.suffix, 32, video.b);
  if (const std::vector<Video::Field> written = fields_of(d.suffix, 32); !written.empty()) {
    video.result = written[0];
    video.written = 0;
    for (const Video::Field& field : written)
      video.written |= 1U << field.shift / field.bits;
  }
  video.negates_product = a.is_negated != b.is_negated;
  video.negates_addend = c.is_negated;

  const auto plain = [](const Operand& operand) {
    return Operand{.kind = operand.kind, .name = operand.name, .value = operand.value};
  };
  const auto input = [&](const Operand& operand) { return decoder.input(plain(operand), Type::b32); };
  Instruction& instruction =
      decoder.emit(execute, {decoder.output(plain(d), Type::b32)}, {input(a), input(b), input(c)}, Spread::by_bit);
  tabulate(instruction, video);
}

} // namespace

void add_video_opcodes(Opcodes& table) {
  for (const char* const opcode : {"vadd",  "vsub",  "vabsdiff",  "vmin",      "vmax",  "vshl",   "vshr",   "vset",
                                   "vmad",  "vadd2", "vsub2",     "vabsdiff2", "vmin2", "vmax2",  "vavrg2", "vset2",
                                   "vadd4", "vsub4", "vabsdiff4", "vmin4",     "vmax4", "vavrg4", "vset4"})
    table[opcode] = decode_video;
}

} // namespace weft::machine
