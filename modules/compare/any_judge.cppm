module;
#include <weft/attributes.hpp>
module weft.compare:any_judge;
import weft.prelude.standard;
import weft.io;
import weft.kernel;
import :float_steps;
import :pair_reader;
import :verdict;

namespace weft {

/// Any number exactly. A 64-bit integer has its high and its low half in a `double` each.
struct WideNumber {
  double high = 0;
  double low = -0.0;
  double imaginary = 0;

  [[nodiscard]] constexpr std::complex<double> rounded() const { return {high + low, imaginary}; }
};

template <class T>
using IsReal = std::bool_constant<RealNumber<T>>;

/// The judge for any of weft's own element types, with or without bounds and a mask. See `PairReader`.
/// Its verdicts are those of `TypedJudge`. The code for each type is in functions that every operand shares.
class AnyJudge {
public:
  static constexpr std::size_t width = 4;
  static constexpr std::uint32_t resident_blocks = 2;

  explicit AnyJudge(const ComparedViews& views)
      : actual_{read_as(views.actual.type.value())}, expected_{read_as(views.expected.type.value())},
        is_bool_{views.actual.type == DataType::boolean, views.expected.type == DataType::boolean},
        bounds_{views.bounds ? views.bounds->type : std::nullopt}, mask_{views.mask ? views.mask->type : std::nullopt},
        is_complex_{detail::is_complex(actual_) || detail::is_complex(expected_)},
        fits_doubles_{fits_double(actual_) && fits_double(expected_)},
        counts_integers_{detail::is_integer(stepped_type())}, steps_{stepped_type()},
        bits_{views.actual.element_bytes, static_cast<Index>(size_of(detail::real_type_of(actual_)))} {}

  WEFT_INLINE void judge_each(const PairPlace& place, const Index* strides, const Rule& rule, const auto& visit) const {
    const auto load = [&](DataType type, PairOperand operand) WEFT_INLINED {
      return load_doubles(type, place.addresses[operand], strides[operand], place.count);
    };
    const std::uint32_t kept = mask_ ? lanes_not_zero(load(*mask_, mask_operand)) : (1U << place.count) - 1;
    const std::uint32_t same = rule.by_bits ? bits_.equal_lanes<width>(place.addresses, strides, place.count) : 0;
    const Doubles bounds = bounds_ ? load(*bounds_, bounds_operand) : Doubles{};

    if (fits_doubles_) [[likely]] {
      const Doubles actual = load(actual_, actual_operand);
      const Doubles expected = load(expected_, expected_operand);
      return detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
        if ((kept >> lane & 1) != 0)
          visit(lane, actual[lane], expected[lane],
                judge_reals(actual[lane], expected[lane], (same >> lane & 1) != 0, rule, bounds[lane]));
      });
    }
#pragma nounroll
    for (std::uint32_t lane = 0; lane < place.count; ++lane) {
      if ((kept >> lane & 1) == 0)
        continue;
      const WideNumber a = load_wide(actual_, place.addresses[actual_operand] + lane * strides[actual_operand]);
      const WideNumber e = load_wide(expected_, place.addresses[expected_operand] + lane * strides[expected_operand]);
      double bound = 0; // picked by comparison, since an array indexed at run time would leave the registers
      detail::each_lane<width>(width, [&](std::uint32_t at) WEFT_INLINED { bound = at == lane ? bounds[at] : bound; });
      visit(lane, a.rounded(), e.rounded(), judge_wide(a, e, (same >> lane & 1) != 0, rule, bound));
    }
  }

  [[nodiscard]] DescribedPair describe(const PairPlace& place) const {
    const WideNumber a = load_wide(actual_, place.addresses[actual_operand]);
    const WideNumber e = load_wide(expected_, place.addresses[expected_operand]);
    return {a.rounded().real(),
            e.rounded().real(),
            bounds_ ? load_wide(*bounds_, place.addresses[bounds_operand]).rounded().real() : 0,
            judge_wide(a, e, false, {}, 0),
            text_of(actual_, place, actual_operand),
            text_of(expected_, place, expected_operand)};
  }

private:
  using Doubles = std::array<double, width>;

  /// A `bool` that is neither 0 nor 1, as one that nothing has written, equals neither.
  static constexpr DataType read_as(DataType type) { return type == DataType::boolean ? DataType::uint8 : type; }

  [[nodiscard]] std::string text_of(DataType type, const PairPlace& place, PairOperand side) const {
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(place.addresses[side]);
    return detail::number_text(is_bool_[side] && *bytes <= 1 ? DataType::boolean : type, bytes);
  }

  static constexpr bool fits_double(DataType type) {
    return type != DataType::int64 && type != DataType::uint64 && !detail::is_complex(type);
  }

  /// The type in whose steps ULPs are counted.
  [[nodiscard]] DataType stepped_type() const {
    return detail::real_type_of(detail::is_complex(expected_) && !detail::is_complex(actual_) ? expected_ : actual_);
  }

  /// The lanes past the count are zero.
  [[gnu::noinline]] WEFT_HOST_DEVICE static inline Doubles load_doubles(DataType type, Index address, Index stride,
                                                                        std::uint32_t count) {
    return std::bit_cast<Doubles>(detail::load_any<double, width, IsReal>(type, address, stride, count));
  }

  [[gnu::noinline]] WEFT_HOST_DEVICE static inline WideNumber load_wide(DataType type, Index address) {
    WideNumber number;
    detail::visit_data_type(type, [&]<class T>(T) WEFT_INLINED {
      const T value = *reinterpret_cast<const T*>(address);
      if constexpr (ComplexNumber<T>)
        number = {.high = value.real(), .imaginary = value.imag()};
      else if constexpr (IntegerNumber<T> && sizeof(T) == 8)
        number = {.high = static_cast<double>(value - (value & 0xffff'ffff)),
                  .low = static_cast<double>(value & 0xffff'ffff)};
      else
        number.high = convert<double>(value);
    });
    return number;
  }

  WEFT_INLINE static std::uint32_t lanes_not_zero(const Doubles& values) {
    std::uint32_t lanes = 0;
    detail::each_lane<width>(width,
                             [&](std::uint32_t lane) WEFT_INLINED { lanes |= values[lane] != 0 ? 1U << lane : 0; });
    return lanes;
  }

  [[nodiscard]] WEFT_INLINE Verdict judge_reals(double a, double e, bool is_same, const Rule& rule,
                                                double bound) const {
    const double error = __builtin_fabs(a - e);
    if (!are_finite(a, e, error)) [[unlikely]]
      return judge_not_finite(a, e, is_same, rule, bound);
    const std::uint64_t ulps = counts_integers_ ? convert<std::uint64_t>(__builtin_ceil(error)) : steps_.between(a, e);
    return judge_finite({error, __builtin_fabs(e), ulps, is_same}, rule, bound);
  }

  [[nodiscard]] WEFT_INLINE Verdict judge_wide(const WideNumber& a, const WideNumber& e, bool is_same, const Rule& rule,
                                               double bound) const {
    const std::complex<double> x = a.rounded();
    const std::complex<double> y = e.rounded();
    const double error = is_complex_ ? distance_between(x, y) : __builtin_fabs((a.high - e.high) + (a.low - e.low));
    if (!are_finite(x, y, error))
      return judge_not_finite(x, y, is_same, rule, bound);
    const std::uint64_t ulps = counts_integers_
                                   ? convert<std::uint64_t>(__builtin_ceil(error))
                                   : std::max(steps_.between(x.real(), y.real()), steps_.between(x.imag(), y.imag()));
    return judge_finite({error, is_complex_ ? detail::absolute_value(y) : __builtin_fabs(y.real()), ulps, is_same},
                        rule, bound);
  }

  DataType actual_;
  DataType expected_;
  bool is_bool_[2]; ///< By `PairOperand`.
  std::optional<DataType> bounds_;
  std::optional<DataType> mask_;
  bool is_complex_;
  bool fits_doubles_; ///< Whether a `double` holds every value of both types.
  bool counts_integers_;
  FloatSteps steps_;
  detail::BitMatcher bits_;
};

} // namespace weft
