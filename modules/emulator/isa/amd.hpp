// AMD's intrinsics, as amd/retarget.hpp spells them. Their arguments and results are words, in order.
#pragma once
#include "isa/lanewise.hpp"

namespace weft::machine {

struct Intrinsic {
  std::string_view name; ///< With underscores for its dots, and with its types.
  std::vector<Register> outputs, inputs;

  /// Whether it is this one, with any types.
  [[nodiscard]] bool is(std::string_view family) const {
    return name.starts_with(family) && (name.size() == family.size() || name[family.size()] == '_');
  }
  void require_words(std::size_t results, std::size_t arguments) const {
    Decoder::require(outputs.size() == results && inputs.size() == arguments, "its types are unknown there");
  }
};

/// Each returns whether the intrinsic is one of its own.
bool decode_across_lanes(Decoder& decoder, const Intrinsic& intrinsic);
bool decode_mfma(Decoder& decoder, const Intrinsic& intrinsic);
bool decode_wmma(Decoder& decoder, const Intrinsic& intrinsic);

/// Returns the value of one of AMD's 8-bit floats, which have no infinity, and NaN in the place of minus zero.
[[nodiscard]] float widen_fnuz(uint32_t bits, int fraction_bits);

Instruction& emit_for_whole_wave(Decoder& decoder, Handler handler, const Intrinsic& intrinsic);

template <class T>
using PerWideLane = std::array<T, wide_lanes>;

/// The registers of both halves, for the handler of an instruction of `Flow::whole_wave`.
class WholeWave {
public:
  explicit WholeWave(Wave& first) : first_{first}, level_{first.levels.back()} {}

  [[nodiscard]] int width() const { return first_.launch().has_wide_waves ? wide_lanes : wave_lanes; }
  [[nodiscard]] WideMask active() const { return level_.lanes; }
  [[nodiscard]] bool is_active(int lane) const { return (active() >> lane & 1) != 0; }

  [[nodiscard]] PerWideLane<uint32_t> read(const Register& name) const;
  /// For an argument that is the same in all lanes.
  [[nodiscard]] uint32_t uniform(const Register& name) const { return read(name)[std::countr_zero(active())]; }
  /// Sets the active lanes, and defines them.
  void write(const Register& name, const PerWideLane<uint32_t>& values) const;

  /// Returns the lanes that have undefined bits, and sets `origin` if there are any.
  [[nodiscard]] WideMask undefined(const Register& name, Origin& origin) const;
  [[nodiscard]] uint64_t undefined_bits(const Register& name, int lane) const;
  void spoil(const Register& name, int lane, uint64_t bits, const Origin& origin) const;

  [[noreturn]] void refuse(const Instruction& instruction, std::string_view what) const;

private:
  Wave& first_;
  const Level& level_;
};

} // namespace weft::machine
