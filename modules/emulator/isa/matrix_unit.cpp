// A product's exponent is the sum of its factors', so its significand may reach 4.
#include "isa/matrix_unit.hpp"

#include "isa/formats.hpp"
#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

template <class T>
using Band [[clang::ext_vector_type(band_rows)]] = T;

/// A product with a zero never sets the alignment, and one with an infinity or a NaN is too large for the short cut.
constexpr int16_t exponent_of_zero = -1000, exponent_of_special = 2000;
constexpr int most_float_terms = 64;

/// Takes the bits of a floating type apart, in a loop that becomes vector code.
class Splitter {
public:
  explicit Splitter(Type type, bool negates = false)
      : format_{format_of(type)}, shift_{type == Type::tf32 ? 13 : 0}, // the unit ignores the low bits
        flip_{negates ? 0x80000000 : 0}, scale_{std::bit_cast<float>((254 - format_.bias()) << 23)} {}

  /// It is right if the value is finite.
  [[nodiscard]] float value(uint32_t bits) const {
    const uint32_t sign = (bits >> shift_ << (32 - format_.bits()) & 0x80000000) ^ flip_;
    return std::bit_cast<float>(sign | magnitude(bits) << (23 - format_.fraction_bits)) * scale_;
  }

  /// A subnormal value has the least exponent.
  [[nodiscard]] int32_t exponent(uint32_t bits) const {
    const auto own = static_cast<int32_t>(magnitude(bits));
    return own == 0                                        ? exponent_of_zero
           : own > static_cast<int32_t>(format_.largest()) ? exponent_of_special
                                                           : std::max(own >> format_.fraction_bits, 1) - format_.bias();
  }

  [[nodiscard]] double exact_value(uint64_t bits) const {
    return to_double(format_, bits >> shift_) * (flip_ != 0 ? -1 : 1);
  }

private:
  [[nodiscard]] uint32_t magnitude(uint32_t bits) const {
    return bits >> shift_ & static_cast<uint32_t>(format_.nan());
  }

  Format format_;
  int shift_;
  uint32_t flip_;
  float scale_;
};

template <class Visit>
void with_element(Type type, Visit visit) {
  bits_of(type) == 8 ? visit(uint8_t{}) : bits_of(type) == 16 ? visit(uint16_t{}) : visit(uint32_t{});
}

/// Adds floating products. Nearly all sums take a short cut, on which floats hold each product exactly.
class FloatProduct {
public:
  void add(const MatrixUnit& unit, const Factor& a, const Factor& b, Sums& sums, Type result_type) {
    split_rows(a);
    split_columns(b);
    const int step = unit.accumulation.products_in_a_step * (unit.is_sparse ? 2 : 1);
    for (int first = 0; first < a.terms; first += step) {
      const Step own{unit.accumulation, first, std::min(first + step, a.terms), Splitter{sums.type}, result_type};
      for (int column = 0; column < sums.columns; ++column) {
        std::array<uint32_t, band_rows>& words = sums.words[column];
        const std::array before = words;
        for (const int row : LanesOf{add_in_floats(own, column, words)})
          words[row] = exact_sum(own, a, b, row, column, before[row]);
      }
      sums.type = result_type;
    }
  }

private:
  struct Step {
    hopper::Accumulation accumulation;
    int first, end;
    Splitter of_sums;
    Type result_type;
  };

  void split_rows(const Factor& a) {
    alignas(64) std::array<uint32_t, most_float_terms * band_rows> by_term;
    with_element(a.type, [&, terms = a.terms]<class T>(T) {
      const int line_stride = a.is_transposed ? 1 : terms;
      const int term_stride = a.is_transposed ? band_rows : 1;
      for (int term = 0; term < terms; ++term)
#pragma clang loop vectorize(disable) unroll(full)
        for (int row = 0; row < band_rows; ++row)
          by_term[term * band_rows + row] = read_at<T>(&a.bytes[(row * line_stride + term * term_stride) * sizeof(T)]);
    });
    const Splitter splitter{a.type, a.is_negated};
    for (int at = 0, end = a.terms * band_rows; at < end; ++at) {
      row_values_[at] = splitter.value(by_term[at]);
      row_exponents_[at] = static_cast<int16_t>(splitter.exponent(by_term[at]));
    }
  }

  void split_columns(const Factor& b) {
    line_stride_ = b.is_transposed ? 1 : b.terms;
    term_stride_ = b.is_transposed ? b.lines : 1;
    with_element(b.type, [&]<class T>(T) {
      const Splitter splitter{b.type, b.is_negated};
      for (int at = 0, end = b.lines * b.terms; at < end; ++at) {
        const uint32_t bits = read_at<T>(&b.bytes[at * sizeof(T)]);
        column_values_[at] = splitter.value(bits);
        column_exponents_[at] = static_cast<uint16_t>(splitter.exponent(bits)) * 0x10001U;
      }
    });
  }

  template <class T>
  static Band<T> band_at(const T* first) {
    return read_at<Band<T>>(reinterpret_cast<const std::byte*>(first));
  }

  /// Returns the rows whose exponents are too wild for it.
  LaneMask add_in_floats(const Step& step, int column, std::array<uint32_t, band_rows>& words) const {
    using Pairs = uint32_t __attribute__((ext_vector_type(band_rows / 2)));
    std::array<float, band_rows> old_values;
    std::array<int16_t, band_rows> old_exponents;
    for (int row = 0; row < band_rows; ++row) {
      old_values[row] = step.of_sums.value(words[row]);
      old_exponents[row] = static_cast<int16_t>(step.of_sums.exponent(words[row]));
    }
    const int own = column * line_stride_;
    Band<int16_t> largest = band_at(old_exponents.data());
#pragma clang loop unroll_count(4)
    for (int term = step.first; term < step.end; ++term)
      largest = __builtin_elementwise_max(
          largest, band_at(&row_exponents_[term * band_rows]) +
                       __builtin_bit_cast(Band<int16_t>, Pairs(column_exponents_[own + term * term_stride_])));

    const Band<int16_t> is_tame = (largest >= -100) & (largest <= 120);
    const Band<int16_t> is_wild = ~is_tame & (largest > exponent_of_zero / 2);
    const auto last_bit = __builtin_convertvector(largest & is_tame, Band<int32_t>) - step.accumulation.fraction_bits;
    const auto scale = __builtin_bit_cast(Band<float>, (127 - last_bit) << 23);
    const auto cut = [&](const Band<float>& values) { return __builtin_convertvector(values * scale, Band<int32_t>); };
    const auto product = [&](int term) {
      return band_at(&row_values_[term * band_rows]) * column_values_[own + term * term_stride_];
    };
    Band<int32_t> early = cut(band_at(old_values.data()));
    Band<int32_t> late = 0; // one total could overflow
    const int half = (step.end - step.first) / 2;
#pragma clang loop unroll_count(2)
    for (int term = step.first; term < step.first + half; ++term) {
      early += cut(product(term));
      late += cut(product(term + half));
    }

    const auto exact = __builtin_bit_cast(Band<uint64_t>, __builtin_convertvector(early, Band<double>) +
                                                              __builtin_convertvector(late, Band<double>));
    const auto scaled = [&](const Band<uint64_t>& bits) {
      return __builtin_convertvector(__builtin_bit_cast(Band<double>, bits), Band<float>) *
             __builtin_bit_cast(Band<float>, (127 + last_bit) << 23);
    };
    const uint64_t dropped = (uint64_t{1} << (52 - step.accumulation.result_fraction_bits)) - 1;
    Band<uint32_t> result;
    if (step.result_type == Type::f16) { // rounding to odd first loses nothing
      const auto halves =
          __builtin_convertvector(scaled((exact | ((exact & dropped) + dropped)) & ~dropped), Band<_Float16>);
      result = __builtin_convertvector(__builtin_bit_cast(Band<uint16_t>, halves), Band<uint32_t>);
    } else {
      result = __builtin_bit_cast(Band<uint32_t>, scaled(exact & ~dropped));
    }
    std::memcpy(words.data(), &result, sizeof result);
    return __builtin_bit_cast(uint16_t, __builtin_convertvector(is_wild < 0, Band<bool>));
  }

  static uint32_t exact_sum(const Step& step, const Factor& a, const Factor& b, int row, int column, uint32_t old) {
    const Splitter of_a{a.type, a.is_negated};
    const Splitter of_b{b.type, b.is_negated};
    std::vector<double> terms{step.of_sums.exact_value(old)};
    int largest = std::max(step.of_sums.exponent(old), -132);
    for (int term = step.first; term < step.end; ++term)
      if ((a.absent[row] >> term & 1) == 0) {
        const auto left = static_cast<uint32_t>(a.at(row, term));
        const auto right = static_cast<uint32_t>(b.at(column, term));
        terms.push_back(of_a.exact_value(left) * of_b.exact_value(right));
        largest = std::max(largest, of_a.exponent(left) + of_b.exponent(right));
      }
    const int last_bit = largest - step.accumulation.fraction_bits;
    double sum = 0;
    for (const double term : terms)
      sum += std::ldexp(std::trunc(std::ldexp(term, -last_bit)), last_bit);

    const Format format = format_of(step.result_type);
    if (step.result_type == Type::f16 || !(std::abs(sum) < 0x1p128))
      return static_cast<uint32_t>(from_double(format, sum));
    return static_cast<uint32_t>(from_double(format, sum, Rounding::toward_zero)) &
           ~0U << (23 - step.accumulation.result_fraction_bits);
  }

  alignas(64) std::array<float, most_float_terms * band_rows> row_values_;
  alignas(64) std::array<int16_t, most_float_terms * band_rows> row_exponents_;
  alignas(64) std::array<float, most_float_terms * most_columns> column_values_;
  alignas(64) std::array<uint32_t, most_float_terms * most_columns> column_exponents_; ///< Each twice, to broadcast.
  int line_stride_, term_stride_;
};

/// The first product takes the low half of each register, and the second the high one.
void widen_to_halves(const Factor& narrow, bool is_sparse, Factor& wide) {
  static const auto halves = [] {
    std::array<std::array<uint16_t, 256>, 2> table{};
    for (const Type type : {Type::e4m3, Type::e5m2})
      for (uint32_t code = 0; code < 256; ++code)
        table[type == Type::e5m2 ? 1 : 0][code] = from_double(format_of(Type::f16), to_double(format_of(type), code));
    return table;
  }();
  const int run = is_sparse ? 4 : 2;
  wide.reshape(Type::f16, narrow.lines, narrow.terms);
  for (int term = 0; term < narrow.terms; ++term)
    for (int line = 0, place = term / run % 2 * narrow.terms / 2 + term / (2 * run) * run + term % run;
         line < narrow.lines; ++line) {
      const auto code = static_cast<uint8_t>(narrow.bytes[line * narrow.terms + term]);
      std::memcpy(&wide.bytes[2 * (line * narrow.terms + place)], &halves[narrow.type == Type::e5m2 ? 1 : 0][code], 2);
      wide.absent[line] |= (narrow.absent[line] >> term & 1) << place;
    }
}

void multiply_as_halves(MatrixUnit unit, const Factor& a, const Factor& b, Sums& sums) {
  Factor wide_a;
  Factor wide_b;
  widen_to_halves(a, unit.is_sparse, wide_a);
  widen_to_halves(b, unit.is_sparse, wide_b);
  unit.accumulation.products_in_a_step = a.terms / (unit.is_sparse ? 4 : 2);
  Sums products;
  products.clear(sums.type, sums.columns);
  FloatProduct product;
  product.add(unit, wide_a, wide_b, products, sums.type);
  for (int column = 0; column < sums.columns; ++column)
    for (int row = 0; row < band_rows; ++row) {
      uint32_t& sum = sums.words[column][row];
      const uint32_t added = products.words[column][row];
      sum = sums.type == Type::f16
                ? Half::round(fused_to_odd(Half::widen(sum), 1, Half::widen(added)))
                : std::bit_cast<uint32_t>(canonical(std::bit_cast<float>(sum) + std::bit_cast<float>(added)));
    }
}

[[gnu::noinline]] void multiply_doubles(const Factor& a, const Factor& b, Sums& sums) {
  const auto element = [](const Factor& factor, int line, int term) {
    return read_at<double>(&factor.bytes[(line * factor.terms + term) * sizeof(double)]);
  };
  for (int column = 0; column < sums.columns; ++column)
    for (int term = 0; term < a.terms; ++term)
      for (int row = 0; uint64_t& sum : sums.doubles[column])
        sum = std::bit_cast<uint64_t>(
            std::fma(element(a, row++, term), element(b, column, term), std::bit_cast<double>(sum)));
}

void multiply_integers(const MatrixUnit& unit, const Factor& a, const Factor& b, Sums& sums) {
  using Line = std::array<int16_t, 256>;
  const int terms = a.terms;
  const auto unpack_line = [terms](const Factor& factor, int line, Line& values) {
    const int bits = bits_of(factor.type);
    const bool has_sign = is_signed(factor.type);
    const std::byte* const bytes = &factor.bytes[static_cast<std::size_t>(line) * factor.line_bytes()];
    for (int term = 0; term < terms; ++term)
      values[term] = static_cast<int16_t>(
          extended(static_cast<uint8_t>(bytes[term * bits / 8]) >> term * bits % 8, bits, has_sign));
  };
  std::array<Line, band_rows> rows;
  for (int row = 0; row < band_rows; ++row)
    unpack_line(a, row, rows[row]);
  for (int column = 0; column < sums.columns; ++column) {
    Line own;
    unpack_line(b, column, own);
    for (int row = 0; row < band_rows; ++row) {
      int32_t products = 0;
      for (int term = 0; term < terms; ++term)
        products += unit.uses_xor ? rows[row][term] ^ own[term] : rows[row][term] * own[term];
      const int64_t sum = int64_t{static_cast<int32_t>(sums.words[column][row])} + products;
      sums.words[column][row] = static_cast<uint32_t>(unit.saturates ? saturated<int32_t>(sum) : sum);
    }
  }
}

} // namespace

void Factor::reshape(Type own_type, int own_lines, int own_terms) {
  type = own_type;
  lines = own_lines;
  terms = own_terms;
  is_transposed = is_negated = false;
  absent = {};
}

uint64_t Factor::at(int line, int term) const {
  const int size = bytes_of(type);
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[static_cast<std::size_t>(is_transposed ? term * lines + line : line * terms + term) * size],
              size);
  return bits;
}

void Sums::clear(Type own_type, int own_columns) {
  type = own_type;
  columns = own_columns;
  if (type == Type::f64)
    doubles = {};
  else
    std::fill_n(words.begin(), columns, std::array<uint32_t, band_rows>{});
}

void multiply_and_add(const MatrixUnit& unit, const Factor& a, const Factor& b, Sums& sums, Type result_type) {
  if (result_type == Type::f64) {
    const ScopedRounding rounding{unit.rounding};
    multiply_doubles(a, b, sums);
  } else if (!is_floating(result_type)) {
    multiply_integers(unit, a, b, sums);
  } else if (unit.widens_8_bits) {
    multiply_as_halves(unit, a, b, sums);
  } else {
    FloatProduct product;
    product.add(unit, a, b, sums, result_type);
  }
}

} // namespace weft::machine
