// On the emulation, fills and copies take the Cpu's paths unless a test asks for the GPU's kernels.
#include "catch.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdint>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Index;
using weft::Layout;

namespace {

struct CpuPaths : tests::ScopedGpuKernels {
  CpuPaths() : ScopedGpuKernels{false} {
    if (!weft::Gpu::is_emulated)
      SKIP("needs the host preset");
  }
};

} // namespace

TEST_CASE("the Cpu's paths fill, copy and convert in the order of their stream", "[algorithm]") {
  const CpuPaths paths;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const auto shape = random.shape<3>(20'000);
    const Layout packed{shape};
    weft::Tensor<int, 3> filled{random.layout(shape)};
    weft::Tensor<int, 3> moved{random.layout(shape)};
    weft::Tensor<double, 3> converted{random.layout(shape)};
    CAPTURE(seed);

    tests::Gate gate{weft::current_stream()};
    weft::fill_tensor(filled, packed);
    weft::copy_tensor(filled, moved);
    weft::copy_tensor(moved, converted);
    weft::clear_tensor_buffer(filled);
    gate.open();

    const std::vector<double> values = tests::to_vector(converted);
    Index right = 0;
    while (right < packed.numel() && values[right] == static_cast<double>(right))
      ++right;
    REQUIRE(right == packed.numel());
  }
}

TEST_CASE("on the Cpu's paths, a fill's function is still a kernel's", "[algorithm]") {
  const CpuPaths paths;
  const auto device = tests::on_device<int>({1, 2, 3});
  const auto host = weft::to_host(device);
  weft::Tensor<int, 1> result{device.shape()};
  const auto fill_from = [&](const auto& view) {
    weft::fill_tensor(result, [view](const Extent<1>& index) { return view[index]; });
    weft::synchronize();
  };
  fill_from(device.view());
  CHECK(tests::to_vector(result) == std::vector{1, 2, 3});
  CHECK_REFUSED("a kernel touched an element of a host view", fill_from(host.view()));
}

TEST_CASE("the plan of a copy is that of the path that it takes", "[algorithm]") {
  const CpuPaths paths;
  const weft::Tensor<float, 2> from{Extent{512, 512}};
  const weft::Tensor<float, 2> to{Layout{from.shape(), weft::PackedLeftLayout{}}};
  CHECK_THAT(weft::describe_copy_plan(from, to), !ContainsSubstring("shared memory"));
  const tests::ScopedGpuKernels kernels{true};
  CHECK_THAT(weft::describe_copy_plan(from, to), ContainsSubstring("shared memory"));
}
