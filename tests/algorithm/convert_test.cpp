#include "catch.hpp"

#include <cstdint>
#include <cstring>
#include <vector>
import tests.support;
import weft;
import weft.kernel;

using weft::DataType;
using weft::Extent;
using weft::Index;
using weft::detail::SpaceKind;

namespace {

/// Returns whether the second element is what `convert` makes of the first. Any NaN stands for every other.
using Oracle = bool (*)(const std::byte* source, const std::byte* result);

template <class From, class To>
bool is_converted(const std::byte* source, const std::byte* result) {
  const To expected = weft::convert<To>(*reinterpret_cast<const From*>(source));
  return std::memcmp(static_cast<const void*>(&expected), result, sizeof(To)) == 0 ||
         (weft::detail::is_nan(expected) && weft::detail::is_nan(*reinterpret_cast<const To*>(result)));
}

/// Null if there is no such conversion.
Oracle oracle_for(DataType from, DataType to) {
  Oracle oracle = nullptr;
  weft::detail::visit_data_type(from, [&]<class From>(From) {
    weft::detail::visit_data_type(to, [&]<class To>(To) {
      if constexpr (weft::detail::ConvertsTo<From, To>)
        oracle = is_converted<From, To>;
    });
  });
  return oracle;
}

} // namespace

TEMPLATE_TEST_CASE("a copy between any two types gives what convert gives", "[algorithm]", weft::DeviceSpace,
                   weft::HostSpace) {
  constexpr SpaceKind space = weft::detail::kind_of<TestType>;
  const weft::StreamRef current = weft::current_stream();
  const auto stream = space == SpaceKind::host ? weft::Cpu{} : weft::detail::DynamicExecutor{current};
  constexpr Index count = 1203;
  tests::Random random{1};
  for (const DataType from : tests::data_types())
    for (const DataType to : tests::data_types()) {
      const Index from_stride = random.pick({1, 1, 2});
      const Index to_stride = random.pick({1, 1, 3});
      CAPTURE(to_string(from), to_string(to), from_stride, to_stride);
      const auto input = tests::random_elements(random, from, count * from_stride);
      weft::Buffer<std::byte, TestType> source{input.size()};
      weft::copy(input, source);
      weft::Buffer<std::byte, TestType> destination{count * to_stride * weft::size_of(to)};
      const auto copy = [&] {
        weft::detail::copy_view(stream, tests::row_of(source.data(), space, from, 0).as_strided({count}, {from_stride}),
                                tests::row_of(destination.data(), space, to, 0).as_strided({count}, {to_stride}));
      };

      const Oracle is_right = oracle_for(from, to);
      if (is_right == nullptr) {
        CHECK_REFUSED("does not convert to", copy());
        continue;
      }
      copy();
      std::vector<std::byte> output(destination.size());
      weft::copy(destination, output);
      Index right = 0;
      while (right < count && is_right(&input[right * from_stride * weft::size_of(from)],
                                       &output[right * to_stride * weft::size_of(to)]))
        ++right;
      REQUIRE(right == count);
    }
}

TEST_CASE("an element type of the user's own is converted and filled as its value is", "[algorithm]") {
  using Own = tests::Own<weft::Half>;
  const Extent shape{7, 33};
  weft::Tensor<Own, 2> own{weft::Layout{shape, weft::PackedLeftLayout{}}};
  weft::Tensor<weft::Half, 2> plain{shape};
  weft::Tensor<double, 2> widened{shape};
  const auto check_fill = [&](const auto& distribution) {
    weft::fill_random(own, distribution, weft::Seed{3});
    weft::fill_random(plain, distribution, weft::Seed{3});
    weft::copy_tensor(own, widened);
    CHECK(weft::compare(widened, plain, weft::Tolerance{.matching_nans = true}).mismatches() == 0);
  };
  check_fill(weft::Normal{});
  check_fill(weft::EdgeValues{});
}
