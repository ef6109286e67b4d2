// Comparisons and selections.
#include "isa/formats.hpp"
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

/// A comparison is the set of outcomes for which it holds.
constexpr uint8_t less = 1, equal = 2, greater = 4, unordered = 8;

uint8_t take_comparison(Decoder& decoder, Type type) {
  constexpr uint8_t ordered[] = {equal, less | greater, less, less | equal, greater, greater | equal};
  if (const std::optional<int> index = decoder.take_any({"eq", "ne", "lt", "le", "gt", "ge"}))
    return ordered[*index];
  if (!is_floating(type))
    return ordered[2 + decoder.take_one({"lo", "ls", "hi", "hs"})];
  const int index = decoder.take_one({"equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"});
  return index < 6 ? ordered[index] | unordered : index == 6 ? less | equal | greater : unordered;
}

/// `Read` gives the number in a register. `immediate` is the shift to the half of a pair.
template <class T, class Read>
void compare(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Modes modes = instruction.modes;
  const ValueSource<T> left{wave, instruction.in[0]};
  const ValueSource<T> right{wave, instruction.in[1]};
  const auto where = [&](auto holds) {
    return lanes_where([&](int lane) { return holds(Read{}(modes, left[lane]), Read{}(modes, right[lane])); });
  };
  const LaneMask lower = where(std::less{});
  const LaneMask same = where(std::equal_to{});
  const LaneMask higher = std::is_integral_v<decltype(Read{}(modes, T{}))> ? ~(lower | same) : where(std::greater{});
  const auto counts = [&](uint8_t outcome, LaneMask those) { return (modes.operation & outcome) != 0 ? those : 0; };
  write_predicate(wave, instruction.out, lanes,
                  counts(less, lower) | counts(equal, same) | counts(greater, higher) |
                      counts(unordered, ~(lower | same | higher)));
}

template <class Narrow>
using ReadNarrow = decltype([](const Modes& modes, uint32_t bits) {
  return Narrow::widen(modes.flushes ? Narrow::flush(bits >> modes.immediate) : bits >> modes.immediate);
});

Handler comparer(Type type) {
  using AsItIs = decltype([](const Modes&, auto value) { return value; });
  switch (type) {
  case Type::f64: return compare<double, AsItIs>;
  case Type::f32:
    return compare<float,
                   decltype([](const Modes& modes, float value) { return modes.flushes ? flushed(value) : value; })>;
  case Type::f16:
  case Type::f16x2: return compare<uint32_t, ReadNarrow<Half>>;
  case Type::bf16:
  case Type::bf16x2: return compare<uint32_t, ReadNarrow<Bfloat>>;
  default: return with_integer(type, []<class T>(T) -> Handler { return compare<T, AsItIs>; });
  }
}

/// The part that `set` and `setp` share: `a` and `b` are compared, and the outcome is combined with a predicate.
class Comparison {
public:
  Comparison(Decoder& decoder, Type type)
      : decoder_{decoder}, modes_{.type = type,
                                  .flushes = is_floating(type) && decoder.take("ftz"),
                                  .operation = take_comparison(decoder, type)},
        combination_{decoder.take_any({"and", "or", "xor"})}, operands_{decoder.input(type), decoder.input(type)} {
    if (combination_)
      other_ = decoder.input(Type::pred);
  }

  [[nodiscard]] bool is_of_pairs() const { return modes_.type == Type::f16x2 || modes_.type == Type::bf16x2; }

  /// The second result is that of a pair's upper halves, or else the opposite of the first.
  Register emit(bool is_second, const Register& result) {
    Modes modes = modes_;
    if (is_second && is_of_pairs())
      modes.immediate = 16;
    else if (is_second)
      modes.operation ^= less | equal | greater | unordered;
    const Register outcome = combination_ ? decoder_.temporary(Width::predicate) : result;
    decoder_.emit(comparer(modes.type), {outcome}, operands_).modes = modes;
    if (combination_) {
      const Handler combine = [](Wave& wave, const Instruction& instruction, LaneMask lanes) {
        const LaneMask a = wave.predicate(instruction.in[0]);
        const LaneMask b = wave.predicate(instruction.in[1]);
        write_predicate(wave, instruction.out, lanes, std::array{a & b, a | b, a ^ b}[instruction.modes.operation]);
      };
      decoder_.emit(combine, {result}, {outcome, other_}, Spread::by_bit).modes.operation = *combination_;
    }
    return result;
  }
  Register emit(bool is_second) { return emit(is_second, decoder_.temporary(Width::predicate)); }

private:
  Decoder& decoder_;
  Modes modes_;
  std::optional<int> combination_;
  std::vector<Register> operands_;
  Register other_;
};

void decode_set_predicate(Decoder& decoder) {
  const Operand& results = decoder.operand();
  Comparison comparison{decoder, decoder.take_type()};
  if (results.kind != Operand::Kind::pair)
    return void(comparison.emit(false, decoder.output(results, Type::pred)));
  const Register second = comparison.emit(true); // the first may overwrite the predicate that it is combined with
  comparison.emit(false, decoder.output(results.items[0], Type::pred));
  decoder.emit(copier(Width::predicate), {decoder.output(results.items[1], Type::pred)}, {second}, Spread::by_bit);
}

void decode_set(Decoder& decoder) {
  const Type type = decoder.take_type(
      {Type::u16, Type::s16, Type::u32, Type::s32, Type::f16, Type::bf16, Type::f16x2, Type::bf16x2, Type::f32});
  const Register result = decoder.output(type);
  Comparison comparison{decoder, decoder.take_type()};
  const auto truth = static_cast<uint32_t>(is_floating(type) ? from_double(format_of(type), 1) : ~0U);
  const Register first = comparison.emit(false);
  if (!comparison.is_of_pairs())
    return void(decoder.emit(selector(Width::word), {result}, {decoder.constant(truth), decoder.constant(0), first}));
  const Handler both = lanewise<uint32_t, uint16_t, bool, bool>(
      [](uint32_t one, bool low, bool high) { return (low ? one : 0) | (high ? one << 16 : 0); });
  decoder.emit(both, {result}, {decoder.constant(truth), first, comparison.emit(true)});
}

void decode_select(Decoder& decoder) {
  const Type type = decoder.take_type();
  decoder.emit_plain(selector(width_of(type)), type, {type, type, Type::pred}, Spread::by_bit);
}

void decode_select_by_sign(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Type sign_type = decoder.take_type({Type::s32, Type::f32});
  const Modes modes{.flushes = sign_type == Type::f32 && decoder.take("ftz"), .operation = equal | greater};
  const Register result = decoder.output(type);
  const std::vector inputs{decoder.input(type), decoder.input(type), decoder.temporary(Width::predicate)};
  decoder.emit(comparer(sign_type), {inputs[2]}, {decoder.input(sign_type), decoder.constant(0)}).modes = modes;
  decoder.emit(selector(width_of(type)), {result}, inputs, Spread::by_bit);
}

} // namespace

Handler selector(Width width) {
  return with_width(width, []<class T>(T) {
    return lanewise<T, T, T, bool>([](T a, T b, bool takes_a) { return takes_a ? a : b; });
  });
}

void add_comparison_opcodes(Opcodes& table) {
  table["setp"] = decode_set_predicate;
  table["set"] = decode_set;
  table["selp"] = decode_select;
  table["slct"] = decode_select_by_sign;
}

} // namespace weft::machine
