// weft's own kernels with barriers, under the checker. Any finding throws.
#include "catch.hpp"
#include "under_checker.hpp"

#include <numeric>
#include <vector>
import tests.support;
import weft;
import weft.kernel;

using weft::Extent;
using weft::Index;
using weft::Tensor;

namespace {

template <class T, std::size_t Rank>
Tensor<T, Rank> counting(const Extent<Rank>& shape) {
  std::vector<float> values(numel(shape));
  std::iota(values.begin(), values.end(), 0);
  Tensor<T, Rank> tensor{shape};
  weft::copy(weft::Span<const T, weft::HostSpace>{reinterpret_cast<const T*>(values.data()), values.size()},
             tensor.buffer());
  return tensor;
}

/// Fails the case unless it has launched a kernel under the checker.
struct ExpectLaunches {
  int before = weft::detail::launches_under_checker;
  ~ExpectLaunches() {
    weft::detail::plan_limits() = {};
    CHECK(weft::detail::launches_under_checker > before);
  }
};

} // namespace

TEST_CASE("the tiled copy has the barriers that it needs", "[emulator]") {
  const ExpectLaunches expect;
  weft::detail::plan_limits().tiled_bytes = 0;
  weft::detail::plan_limits().launch_blocks = 2; // so that a block takes several tiles
  const auto source = counting<float>(Extent{150, 130});
  Tensor<float, 2> transposed{Extent{130, 150}};
  weft::copy_tensor(weft::transpose(source), transposed);
  CHECK(tests::to_vector(transposed)[151] == 131);
}

TEST_CASE("the reductions have the barriers that they need", "[emulator]") {
  const ExpectLaunches expect;
  for (const Extent<2> shape : {Extent{3, 3000}, {700, 5}, {40, 100}, {16, 512}, {32, 256}, {64, 128}}) {
    const auto values = counting<tests::Own<float>>(shape);
    const auto length = static_cast<float>(shape[1]);
    CAPTURE(shape[0], shape[1]);
    CHECK(tests::to_vector(weft::sum(values, Extent{1}))[0] == length * (length - 1) / 2);
    CHECK(tests::to_vector(weft::sum(values, Extent{0}))[0] ==
          length * static_cast<float>(shape[0] * (shape[0] - 1)) / 2);
  }
}

TEST_CASE("both passes of compare have the barriers that they need", "[emulator]") {
  const ExpectLaunches expect;
  const auto actual = counting<tests::Own<float>>(Extent{170, 170});
  const auto expected = counting<float>(Extent{170, 170});
  for (const Index blocks : {1, 7}) { // one block takes several stretches, and the last of seven none
    weft::detail::plan_limits().launch_blocks = blocks;
    const auto result = weft::compare(actual, weft::transpose(expected));
    CHECK(result.mismatches() == 170 * 169);
    CHECK(result.first_mismatch() == Extent{0, 1});
  }
}

TEST_CASE("quantize has the barrier that it needs", "[emulator]") {
  const auto values = counting<float>(Extent{3, 1024});
  for (const Index block_length : {32, 1024}) { // in one pass, and in two
    const ExpectLaunches expect;
    auto format = weft::mxfp8;
    format.block = {1, block_length};
    const auto quantized = weft::quantize(values, format);
    // The last block reaches 3,071, whose leading bit is 2^11. That of E4M3's largest value is 2^8.
    CHECK(static_cast<float>(tests::to_vector(quantized.scales()).back()) == 8);
  }
}

TEST_CASE("the prefix sum has the barrier that it needs", "[emulator]") {
  const auto values = counting<float>(Extent{3, 100});
  const ExpectLaunches expect;
  CHECK(tests::to_vector(weft::reference_prefix_sum(values).values)[99] == 4950);
}

// Not through `check_guards`, which reads the zones that the checker forbids.
TEST_CASE("the search for elements has the barriers that it needs", "[emulator]") {
  const auto quantized = weft::quantize(counting<float>(Extent{3, 1024}), weft::mxfp8);
  const ExpectLaunches expect;
  CHECK(weft::compare(quantized, quantized).passed());
}
