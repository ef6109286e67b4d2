// Operands whose layouts differ awkwardly go through scratch memory, a piece at a time.
#include "catch.hpp"

#include <cstdint>
#include <vector>
import tests.support;
import weft.algorithm;
import weft.kernel;

using weft::DeviceSpace;
using weft::Extent;
using weft::Index;
using weft::Layout;

namespace {

std::vector<std::uint8_t> noise(tests::Random& random, std::size_t count) {
  std::vector<std::uint8_t> values(count);
  for (std::uint8_t& value : values)
    value = static_cast<std::uint8_t>(random.bits());
  return values;
}

/// Checks a transform of bytes on random layouts, with a resource for the scratch memory.
void check_transform(std::uint64_t seed, Index scratch_bytes, auto& resource) {
  tests::Random random{seed};
  const tests::ScopedLimits limits{random};
  weft::detail::plan_limits().reordered_bytes = scratch_bytes;
  const auto shape = random.shape<4>(3000);
  const Layout first = random.layout(shape);
  const Layout out = random.layout(shape);
  const Layout row = random.layout(Extent{shape[3]});
  const auto a = noise(random, tests::storage_for(first));
  const auto b = noise(random, tests::storage_for(row));
  auto expected = noise(random, tests::storage_for(out));
  tests::Storage<std::uint8_t, DeviceSpace> stored_a{a};
  tests::Storage<std::uint8_t, DeviceSpace> stored_b{b};
  tests::Storage<std::uint8_t, DeviceSpace> result{expected};

  // Either the output is in the minority, or it is read in place and the other input is.
  const bool is_in_place = random.one_in(2);
  const auto previous = weft::set_default_resource<DeviceSpace>(resource);
  weft::transform_tensor(stored_a.view(first), is_in_place ? result.view(out) : stored_a.view(first),
                         stored_b.view(row), result.view(out), [](int x, int y, int z) { return x + 3 * y + 5 * z; });
  weft::synchronize();
  weft::set_default_resource<DeviceSpace>(previous);

  for (const auto& index : weft::NdIter{shape}) {
    const int x = a[first(index)];
    const int y = is_in_place ? expected[out(index)] : x;
    expected[out(index)] = static_cast<std::uint8_t>(x + 3 * y + 5 * b[row(Extent{index[3]})]);
  }
  CAPTURE(seed, first, out, is_in_place);
  REQUIRE((result.values() == expected));
}

} // namespace

TEST_CASE("a transform through scratch memory gives the same values, within its limit", "[algorithm]") {
  constexpr Index scratch_bytes = 500;
  weft::TrackingResource counted{weft::DeviceResource{}};
  for (std::uint64_t seed = 0; seed < 60; ++seed)
    check_transform(seed, scratch_bytes, counted);
  CHECK(counted.statistics().peak_live_bytes > scratch_bytes / 2);
  CHECK(counted.statistics().peak_live_bytes <= scratch_bytes);
}

TEST_CASE("a transform does without scratch memory if there is none", "[algorithm]") {
  weft::LimitedResource none{weft::DeviceResource{}, 0};
  for (std::uint64_t seed = 0; seed < 10; ++seed)
    check_transform(seed, 500, none);
}
