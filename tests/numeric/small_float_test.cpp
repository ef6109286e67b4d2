#include "catch.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <format>
#include <limits>
#include <vector>
#ifdef WEFT_PLATFORM_NVIDIA
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif
import tests.support;
import weft;

using weft::BFloat16;
using weft::Float4E2M1;
using weft::Float6E2M3;
using weft::Float6E3M2;
using weft::Float8E4M3;
using weft::Float8E4M3Fnuz;
using weft::Float8E5M2;
using weft::Float8E5M2Fnuz;
using weft::Half;

namespace {

template <class T>
unsigned bits_of(T value) {
  return std::bit_cast<weft::detail::UnsignedOfSize<sizeof(T)>>(value);
}

template <class T>
T from_bits(unsigned bits) {
  return std::bit_cast<T>(static_cast<weft::detail::UnsignedOfSize<sizeof(T)>>(bits));
}

/// The published parameters of a format, and its values by the textbook formula.
struct Format {
  int mantissa_bits;
  int bias;
  unsigned largest_code;
  double largest;

  [[nodiscard]] double value(unsigned code) const {
    const int exponent = static_cast<int>(code >> mantissa_bits);
    const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }
};

template <class T>
constexpr Format format{};
template <>
constexpr Format format<Half>{10, 15, 0x7bff, 65504};
template <>
constexpr Format format<BFloat16>{7, 127, 0x7f7f, 0x1.fep127};
template <>
constexpr Format format<Float8E4M3>{3, 7, 0x7e, 448};
template <>
constexpr Format format<Float8E5M2>{2, 15, 0x7b, 57344};
template <>
constexpr Format format<Float8E4M3Fnuz>{3, 8, 0x7f, 240};
template <>
constexpr Format format<Float8E5M2Fnuz>{2, 16, 0x7f, 57344};
template <>
constexpr Format format<Float4E2M1>{1, 1, 0x07, 6};
template <>
constexpr Format format<Float6E2M3>{3, 1, 0x1f, 7.5};
template <>
constexpr Format format<Float6E3M2>{2, 3, 0x1f, 28};

struct Celsius {
  std::int16_t tenths;
};

} // namespace

template <>
struct weft::ElementTraits<Celsius> {
  using Value = double;
  static constexpr double to_value(Celsius element) { return element.tenths / 10.0; }
  static constexpr Celsius from_value(double value) { return {static_cast<std::int16_t>(value * 10)}; }
};

#define ALL_SMALL_FLOATS                                                                                               \
  Half, BFloat16, Float8E4M3, Float8E5M2, Float8E4M3Fnuz, Float8E5M2Fnuz, Float4E2M1, Float6E2M3, Float6E3M2

TEMPLATE_TEST_CASE("every code and every rounding boundary is right", "[numeric]", ALL_SMALL_FLOATS) {
  using T = TestType;
  using Limits = std::numeric_limits<T>;
  constexpr Format own = format<T>;
  constexpr unsigned sign = 1U << (weft::detail::value_bits<T> - 1);
  constexpr bool has_negative_zero = own.largest_code != 0x7f;
  CHECK(Limits::max() == own.largest);
  CHECK(Limits::lowest() == -own.largest);
  CHECK(Limits::denorm_min() == own.value(1));
  CHECK(Limits::epsilon() == std::ldexp(1, -own.mantissa_bits));

  int wrong = 0;
  const auto expect = [&](auto value, unsigned code) {
    if (code > own.largest_code && !Limits::has_quiet_NaN) {
      wrong += T{value} != own.largest || T{-value} != -own.largest;
    } else if (code > own.largest_code) {
      wrong += Limits::has_infinity ? T{value} != INFINITY || T{-value} != -INFINITY
                                    : !std::isnan(T{value}) || !std::isnan(T{-value});
      wrong += T{-value, weft::Overflow::saturate} != -own.largest;
    } else {
      wrong += bits_of(T{value}) != code || bits_of(T{-value}) != (code == 0 && !has_negative_zero ? 0 : code | sign);
    }
  };
  for (unsigned code = 0; code <= own.largest_code; ++code) {
    wrong += from_bits<T>(code) != own.value(code) || (code > 0 && from_bits<T>(code | sign) != -own.value(code));
    const double middle = (own.value(code) + own.value(code + 1)) / 2;
    expect(own.value(code), code);
    // A double just off the middle would land on it if it were first rounded to float.
    expect(std::nextafter(middle, 0), code);
    expect(middle, code + code % 2);
    expect(std::nextafter(middle, INFINITY), code + 1);
    expect(std::nextafterf(static_cast<float>(middle), 0), code);
    expect(static_cast<float>(middle), code + code % 2);
    expect(std::nextafterf(static_cast<float>(middle), INFINITY), code + 1);
  }
  expect(INFINITY, own.largest_code + 1);
  expect(1e300, own.largest_code + 1);
  expect(1e-300, 0);
  for (unsigned code = own.largest_code + (Limits::has_infinity ? 2 : 1); code < sign + !has_negative_zero; ++code)
    wrong += !std::isnan(from_bits<T>(code)) || !std::isnan(from_bits<T>(code | sign));
  CHECK(wrong == 0);
  const T not_a_number{-NAN, weft::Overflow::saturate};
  CHECK((Limits::has_quiet_NaN ? std::isnan(not_a_number) : not_a_number == own.largest));
}

TEMPLATE_TEST_CASE("a kernel converts to the same bits as the host", "[numeric]", Half, BFloat16, Float8E4M3,
                   Float8E5M2, Float4E2M1, Float6E3M2, weft::Float8E8M0) {
  if (weft::Gpu::is_emulated)
    SKIP("the emulation converts with the host's own code");
  const auto convert = [](const auto& index) {
    const auto at = static_cast<std::uint32_t>(index[0]);
    const auto code = std::bit_cast<TestType>(static_cast<weft::detail::UnsignedOfSize<sizeof(TestType)>>(at));
    // Every float with 12 low zeros, which covers all ties, and its neighbours.
    const auto value = std::bit_cast<float>((at / 3 << 12) + at % 3 - 1);
    return std::uint64_t{std::bit_cast<std::uint32_t>(float{code})} << 32 |
           std::uint32_t{weft::detail::code_of(TestType{value})} << 16 |
           weft::detail::code_of(TestType{value, weft::Overflow::saturate});
  };
  weft::Tensor<std::uint64_t, 1> on_gpu{weft::Extent{3 << 20}};
  weft::Tensor<std::uint64_t, 1, weft::HostSpace> on_cpu{on_gpu.shape()};
  weft::fill_tensor(on_gpu, convert);
  weft::fill_tensor(on_cpu, convert);
  CHECK((tests::to_vector(on_gpu) == tests::to_vector(on_cpu)));
}

TEMPLATE_TEST_CASE("a kernel rounds a double once, as the host does", "[numeric]", Half, BFloat16) {
  const auto convert = [](const auto& index) {
    // Each code, and the middle between it and the next, each with the doubles on either side.
    const auto code = static_cast<std::uint16_t>(index[0] / 6);
    const double low = std::bit_cast<TestType>(code);
    const double high = std::bit_cast<TestType>(static_cast<std::uint16_t>(code + index[0] / 3 % 2));
    const auto value = std::bit_cast<double>(std::bit_cast<std::uint64_t>(low / 2 + high / 2) + index[0] % 3 - 1);
    return weft::detail::code_of(TestType{value});
  };
  weft::Tensor<std::uint16_t, 1> on_gpu{weft::Extent{6 << 16}};
  weft::Tensor<std::uint16_t, 1, weft::HostSpace> on_cpu{on_gpu.shape()};
  weft::fill_tensor(on_gpu, convert);
  weft::fill_tensor(on_cpu, convert);
  CHECK(weft::compare(on_gpu, on_cpu).mismatches() == 0);
}

TEST_CASE("a kernel keeps the rounding to float that precedes one to Half", "[numeric]") {
  // As a float this is a tie, which goes down. Rounded at once, it would go up.
  const auto wide = tests::on_device<double>({1 + 0x1p-11 + 0x1p-30});
  weft::Tensor<Half, 1> narrow{wide.shape()};
  weft::transform_tensor(wide, narrow, [](double value) { return static_cast<float>(value); });
  CHECK(bits_of(tests::to_vector(narrow)[0]) == 0x3c00);
  weft::copy_tensor(wide, narrow);
  CHECK(bits_of(tests::to_vector(narrow)[0]) == 0x3c01);
}

TEST_CASE("conversions that other libraries have got wrong", "[numeric]") {
  CHECK(bits_of(BFloat16{std::bit_cast<float>(0x3f80'c000)}) == 0x3f81);
  CHECK(bits_of(BFloat16{std::bit_cast<float>(0x3f81'8000)}) == 0x3f82);
  CHECK(std::isnan(BFloat16{std::bit_cast<float>(0x7f80'0001)}));
  CHECK(bits_of(Float8E4M3{464.0F}) == 0x7e);
  for (const float beyond : {465.0F, 1000.0F, -1000.0F}) {
    CHECK(std::isnan(Float8E4M3{beyond}));
    CHECK(bits_of(Float8E4M3{beyond, weft::Overflow::saturate}) == (beyond > 0 ? 0x7e : 0xfe));
  }
  // Just above a tie, by less than a double can hold.
  CHECK(BFloat16{(std::int64_t{257} << 54) + 1} == 0x102p54F);
  CHECK(weft::convert<std::int8_t>(1e9F) == 127);
  CHECK(weft::convert<unsigned>(NAN) == 0);
}

TEST_CASE("narrow floats compute, print and measure distance", "[numeric]") {
  Half value = 1.5;
  value += 1;
  CHECK(std::format("{:.2f}", -value) == "-2.50");
  STATIC_CHECK(weft::ulp_distance(Half{1}, Half{2}) == 1024);
  STATIC_CHECK(weft::ulp_distance(0.0F, -0.0F) == 0);
  STATIC_CHECK(weft::ulp_distance(-0x1p-149F, 0x1p-149F) == 2);
  STATIC_CHECK(weft::ulp_distance(INT64_MIN, INT64_MAX) == UINT64_MAX);
  CHECK(weft::ulp_distance(1.0F, NAN) == UINT64_MAX);
}

TEST_CASE("a DataType names each type, and a trait admits a user's", "[numeric]") {
  STATIC_CHECK(weft::data_type_of<long long> == weft::DataType::int64);
  STATIC_CHECK(weft::size_of(weft::data_type_of<std::complex<double>>) == 16);
  CHECK(to_string(weft::data_type_of<const Float8E5M2Fnuz>) == "float8_e5m2fnuz");
  STATIC_CHECK(weft::FloatNumber<Celsius> && !weft::detail::NamedNumber<Celsius>);

  weft::Tensor<Celsius, 1> temperatures{weft::Extent{4}};
  weft::fill_tensor(temperatures, [](const auto& index) { return 0.5 * static_cast<double>(index[0]); });
  CHECK(weft::sum(temperatures) == 3);
}

TEST_CASE("Philox gives its published answers", "[numeric]") {
  STATIC_CHECK(weft::detail::philox4x32({}, {}) == std::array{0x6627'e8d5U, 0xe169'c58dU, 0xbc57'ac4cU, 0x9b00'dbd8U});
}

#ifdef WEFT_PLATFORM_NVIDIA
// A program may still write the traits that weft now has.
template <>
struct weft::ElementTraits<__half> : weft::SameBits<__half, Half> {};

TEST_CASE("the narrow floats have the vendor's bits", "[numeric]") {
  STATIC_CHECK(weft::data_type_of<__nv_bfloat16> == weft::DataType::bfloat16);
  STATIC_CHECK(weft::data_type_of<__nv_fp8_e4m3> == weft::DataType::float8_e4m3);
  STATIC_CHECK(alignof(__half) == alignof(Half) && alignof(__nv_bfloat16) == alignof(BFloat16));
  int wrong = 0;
  for (std::uint32_t at = 0; at < 1 << 20; ++at)
    if (const auto value = std::bit_cast<float>(at * 4099); !std::isnan(value))
      wrong += bits_of(__half{value}) != bits_of(Half{value}) ||
               bits_of(__nv_bfloat16{value}) != bits_of(BFloat16{value}) ||
               bits_of(__nv_fp8_e4m3{value}) != bits_of(Float8E4M3{value, weft::Overflow::saturate}) ||
               bits_of(__nv_fp8_e5m2{value}) != bits_of(Float8E5M2{value, weft::Overflow::saturate});
  CHECK(wrong == 0);

  weft::Tensor<__half, 1> ones{weft::Extent{5000}};
  weft::fill_tensor(ones, [](const auto&) { return 1; });
  CHECK(weft::sum(ones) == 5000);
}
#endif
