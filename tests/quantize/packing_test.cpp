#include "catch.hpp"

#include <cstdint>
#include <vector>
import tests.support;
import weft;

using weft::Extent;
using weft::Index;
using weft::Packing;
using Bytes = std::vector<std::uint8_t>;

TEST_CASE("each packing puts the bits where its users read them", "[quantize]") {
  const auto fp4 = tests::on_device<weft::Float4E2M1>({1, 6, -0.5});
  CHECK(tests::to_vector(weft::pack(fp4)) == Bytes{0x72, 0x09});
  CHECK(tests::to_vector(weft::pack(fp4, Packing::high_first)) == Bytes{0x27, 0x90});
  CHECK(tests::to_vector(weft::pack(fp4, Packing::bytes)) == Bytes{2, 7, 9});
  CHECK(tests::to_vector(weft::pack(tests::on_device<weft::Int4>({-1, -8}))) == Bytes{0x8f});
  // The codes 1, 2, 3, 63 and 8.
  const auto fp6 = tests::on_device<weft::Float6E2M3>({0.125, 0.25, 0.375, -7.5, 1});
  CHECK(tests::to_vector(weft::pack(fp6)) == Bytes{0x81, 0x30, 0xfc, 0x08});

  weft::Tensor<weft::UInt4, 2> weights{Extent{8, 2}};
  weft::fill_tensor(weights, [](const auto& index) { return index[0] + 8 * index[1]; });
  const auto gptq = weft::pack(weights, Packing::gptq, 0);
  CHECK(gptq.layout() == weft::Layout{Extent{1, 8}});
  CHECK(tests::to_vector(gptq) == Bytes{0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe});
  const auto awq = weft::pack(weft::transpose(weights), Packing::awq, 0);
  CHECK(awq.layout() == weft::Layout{Extent{2, 4}});
  CHECK(tests::to_vector(awq) == Bytes{0x20, 0x64, 0x31, 0x75, 0xa8, 0xec, 0xb9, 0xfd});
}

TEMPLATE_TEST_CASE("unpack undoes pack along any axis of any layout", "[quantize]", weft::Int4, weft::Float6E3M2) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    tests::Random random{seed};
    Extent<3> shape = random.shape<3>(2000);
    const Index axis = random.between(0, 2);
    const auto packing = static_cast<Packing>(random.between(0, weft::IntegerNumber<TestType> ? 4 : 1));
    if (packing >= Packing::gptq)
      shape[packing == Packing::gptq ? axis : axis == 2 ? 1 : 2] *= 8;
    weft::Tensor<TestType, 3> elements{random.layout(shape)};
    weft::fill_random(elements, weft::Uniform{-8, 8}, weft::Seed{seed});
    const auto bytes = weft::pack(elements, packing, axis);
    weft::Tensor<std::uint8_t, 3, weft::HostSpace> moved{random.layout(bytes.shape())};
    weft::copy_tensor(bytes, moved);
    CAPTURE(seed);
    REQUIRE(weft::compare(weft::unpack<TestType>(moved, shape, packing, axis), elements, weft::Bitwise{}).passed());
  }
  CHECK_REFUSED("in bytes, not (1)", weft::unpack<TestType>(tests::on_device(Bytes{1}), Extent{3}));
}
