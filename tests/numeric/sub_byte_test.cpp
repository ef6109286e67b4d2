// fp4, fp6, E8M0 and the integers of four bits. tests/exchange holds their roundings to ml_dtypes too.
#include "catch.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <format>
#include <limits>
#include <vector>
import tests.support;
import weft;

using weft::Extent;
using weft::Float4E2M1;
using weft::Float8E8M0;
using weft::Int4;
using weft::UInt4;

namespace {

template <class T>
T from_byte(int byte) {
  return std::bit_cast<T>(static_cast<std::uint8_t>(byte));
}

int byte_of(auto value) { return std::bit_cast<std::uint8_t>(value); }

} // namespace

TEST_CASE("E8M0 has every power of two, and rounds a tie up", "[numeric]") {
  int wrong = 0;
  for (int byte = 0; byte < 255; ++byte) {
    const double power = std::ldexp(1, byte - 127);
    wrong += from_byte<Float8E8M0>(byte) != power;
    wrong += byte_of(Float8E8M0{power}) != byte;
    wrong += byte_of(Float8E8M0{std::nextafter(1.5 * power, 0)}) != byte;
    wrong += byte_of(Float8E8M0{static_cast<float>(1.5 * power)}) != byte + 1;
  }
  CHECK(wrong == 0);
  CHECK(from_byte<Float8E8M0>(134) == 128);
  CHECK(std::isnan(from_byte<Float8E8M0>(255)));
  for (const double outside : {0.0, -0.0, -1.0, 1e300, double{INFINITY}}) {
    CHECK(byte_of(Float8E8M0{outside}) == 255);
    CHECK(byte_of(Float8E8M0{outside, weft::Overflow::saturate}) == (outside > 0 ? 254 : 0));
  }
  CHECK(byte_of(Float8E8M0{1e-300}) == 0);
  STATIC_CHECK(weft::ulp_distance(Float8E8M0{0.25}, Float8E8M0{4}) == 4);
}

TEST_CASE("four bits wrap from an integer, and clamp from a float", "[numeric]") {
  for (int byte = 0; byte < 256; ++byte) {
    REQUIRE(from_byte<UInt4>(byte) == byte % 16);
    REQUIRE(from_byte<Int4>(byte) == (byte + 8) % 16 - 8);
    REQUIRE(byte_of(Int4{byte - 128}) == byte % 16);
    REQUIRE(from_byte<Float4E2M1>(byte) == from_byte<Float4E2M1>(byte % 16));
  }
  CHECK(weft::convert<Int4>(-100.0) == -8);
  CHECK(weft::convert<Int4>(-2.9F) == -2);
  CHECK(weft::convert<UInt4>(1e9F) == 15);
  CHECK(weft::convert<UInt4>(NAN) == 0);
  CHECK(std::format("{} {}", Int4{-3}, Float4E2M1{1.4}) == "-3 1.5");
  CHECK(weft::to_string(tests::on_device<Float8E8M0>({16, 1024})) == "[  16. 1024.]");
  STATIC_CHECK(weft::ulp_distance(Int4{-8}, Int4{7}) == 15);
  STATIC_CHECK(weft::ulp_distance(Float4E2M1{-6}, Float4E2M1{6}) == 14);
}

TEMPLATE_TEST_CASE("a type of under a byte works in every algorithm", "[numeric]", Float4E2M1, weft::Float6E2M3, Int4,
                   UInt4, Float8E8M0) {
  weft::GuardedTensor<TestType, 1> values{"values", Extent{40}};
  CHECK(values.check_guards().never_written == 40);
  weft::fill_tensor(values, [](const auto& index) { return index[0] == 17 ? 2 : 1; });
  weft::transform_tensor(values, values, values, [](TestType a, TestType b) { return a + b; });
  CHECK(values.check_guards().passed());
  CHECK(weft::sum(values) == 82);
  CHECK(weft::max_index(values) == Extent{17});
  CHECK(weft::min_value(values) == 2);
  CHECK(weft::to_string(weft::slice(values, 0, 16, 18)) == (weft::IntegerNumber<TestType> ? "[2 4]" : "[2. 4.]"));

  weft::Tensor<TestType, 1> other{values.shape()};
  weft::fill_tensor(other, 2);
  CHECK(weft::compare(values, other).first_mismatch() == Extent{17});
  weft::fill_random(other, weft::Uniform{0, 4}, weft::Seed{1});
  CHECK(weft::count_if(other, [](TestType value) { return value >= 0 && value < 4; }) == 40);
}
