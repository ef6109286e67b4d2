#include "catch.hpp"

#include <catch2/matchers/catch_matchers_exception.hpp>

#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <stdexcept>
import tests.support;
import weft;

TEST_CASE("an error is caught as weft's, as the standard's, and by its kind", "[core]") {
  const auto fail = [] { weft::check(false, "{} is not {} in {}", 1, 2.5, weft::Extent{3, 4}); };
  CHECK_THROWS_MATCHES(fail(), weft::Error, Catch::Matchers::Message("1 is not 2.5 in (3,4)"));
  CHECK_THROWS_AS(fail(), std::exception);

  const auto run_out = [] { weft::Status{weft::ErrorCode::out_of_memory, "no room"}.throw_if_failed(); };
  CHECK_THROWS_AS(run_out(), weft::Error);
  CHECK_THROWS_AS(run_out(), std::bad_alloc);
  CHECK_THROWS_AS(run_out(), std::exception);
  CHECK_THROWS_WITH(run_out(), "no room");
}

TEST_CASE("try_call turns any call into an Expected", "[core]") {
  CHECK(*weft::try_call([](int value) { return std::make_unique<int>(value); }, 7).value() == 7);
  CHECK(weft::try_call([] {}).has_value());

  const auto failed = weft::try_call([]() -> int { throw std::logic_error{"broken"}; });
  CHECK(!failed);
  CHECK(failed.status().code() == weft::ErrorCode::exception);
  CHECK_REFUSED("broken", failed.value());
  CHECK(weft::try_call(weft::checked_add<int>, 1 << 30, 1 << 30).status().code() == weft::ErrorCode::overflow);
}

TEST_CASE("checked arithmetic refuses to wrap", "[core]") {
  STATIC_CHECK(weft::round_up(10, 4) == 12);
  STATIC_CHECK(weft::ceil_div(std::numeric_limits<int>::max(), 2) == 1 << 30);
  CHECK_REFUSED("overflows 64 bits", weft::checked_multiply(weft::Index{1} << 32, weft::Index{1} << 31));
  CHECK_REFUSED("overflows", weft::round_up(~std::size_t{3}, 256));
  CHECK_REFUSED("-1 does not fit", weft::checked_cast<unsigned>(-1));
}

TEMPLATE_TEST_CASE("FastDivisor equals the division operator", "[core]", std::uint32_t, std::uint64_t) {
  tests::Random random{1};
  const auto any_width = [&] {
    return static_cast<TestType>(static_cast<TestType>(random.bits()) >> random.between(0, 8 * sizeof(TestType) - 1));
  };
  int wrong = 0;
  for (int round = 0; round < 100'000; ++round) {
    const auto divisor = random.pick<TestType>(
        {1, ~TestType{0}, static_cast<TestType>(any_width() | 1), static_cast<TestType>(any_width() | 64)});
    const auto dividend =
        random.pick<TestType>({0, ~TestType{0}, divisor, static_cast<TestType>(divisor - 1), any_width()});
    const weft::FastDivisor fast{divisor};
    wrong += dividend / fast != dividend / divisor || dividend % fast != dividend % divisor;
  }
  CHECK(wrong == 0);
  CHECK_REFUSED("the divisor is 0", weft::FastDivisor{TestType{0}});
}

TEST_CASE("in a kernel, FastDivisor is right on both sides of 32 bits", "[core]") {
  tests::Random random{2};
  weft::Tensor<int, 1> wrong{weft::Extent{4096}};
  for (int round = 0; round < 100; ++round) {
    const auto divisor = random.pick<std::uint64_t>(
        {1, 0xffff'ffff, 0x8000'0001, std::uint64_t{1} << 32, (random.bits() >> random.between(20, 63)) + 1});
    weft::fill_tensor(wrong, [divisor, fast = weft::FastDivisor{divisor}](const auto& index) {
      const std::uint64_t dividend = (0x1'0000'0000 / divisor - index[0] / 4 + 8) * divisor + index[0] % 4 - 2;
      return dividend / fast != dividend / divisor;
    });
    REQUIRE(weft::sum(wrong) == 0);
  }
}
