#include <catch2/catch_test_macros.hpp>

#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
import weft;
import weft.quantize;

using namespace weft;

namespace {
Tensor<float, 2, HostSpace> steps() {
  Tensor<float, 2, HostSpace> values{Extent{2, 128}};
  for (const auto at : indices(values))
    values[at] = static_cast<float>(at[1] % 4 * 2);
  return values;
}
} // namespace

TEST_CASE("0.2: narrow types") {
  CHECK(float{Float4E2M1{1.4F}} == 1.5F);
  CHECK(float{Float6E2M3{7.4F}} == 7.5F);
  CHECK(float{Float6E3M2{27.0F}} == 28);
  CHECK(convert<float>(convert<Float8E8M0>(4.0F)) == 4);
  CHECK(convert<int>(convert<Int4>(-8)) == -8);
  CHECK(data_type_of<UInt4> == DataType::uint4);

  Tensor<Float4E2M1, 2, HostSpace> codes{Extent{2, 128}};
  copy_tensor(steps(), codes);
  const auto bytes = pack(codes, Packing::high_first, -1);
  CHECK(bytes[{0, 1}] == 0x67);
  CHECK(compare(unpack<Float4E2M1>(bytes, codes.shape(), Packing::high_first), codes, Bitwise{}).passed());
}

TEST_CASE("0.2: quantized formats") {
  const auto values = steps();
  const auto stays_near = [&](const auto&... formats) {
    return (compare(quantize(values, formats), values, Tolerance{.absolute = 0.5}).passed() && ...);
  };
  CHECK(stays_near(mxfp8, mxfp8_e5m2, mxfp6, mxfp6_e3m2, mxfp4, mxint8));
  CHECK(stays_near(fp8_per_tensor, fp8_per_row, fp8_1x128, fp8_128x128, int4_asymmetric, int4_symmetric));

  const QuantFormat<Float8E4M3> own{.element = DataType::float4_e2m1,
                                    .block = BlockShape{.rows = 1, .length = 16},
                                    .rule = ScaleRule::two_level,
                                    .packing = Packing::low_first,
                                    .scale_layout = ScaleLayout::plain,
                                    .ties = Ties::to_even,
                                    .fraction_bits = 0,
                                    .least_range = 0,
                                    .least_scale = 0,
                                    .infinity_saturates = false};
  CHECK(own == nvfp4);
  const QuantOptions options{.axis = -1, .global_scale = 448};
  const QuantizedTensor<Float8E4M3, 2, HostSpace> made = quantize(values, own, options);
  const QuantizedView<Float8E4M3, 2, HostSpace> view =
      quantized_view(own, made.shape(), made.codes(), made.scales(), options);
  const QuantizedComparison<2> result = compare(view, made, EitherTie{values});
  CHECK((result.passed() && result.scale_mismatches() + result.code_mismatches() + result.accepted_ties() == 0));
  CHECK((result.first_blocks().empty() && made.global_scale() == 448 && made.zero_points().numel() == 0));
  CHECK(transpose(made).axis() == 0);
}

TEST_CASE("0.2: safetensors") {
  const auto path = std::filesystem::temp_directory_path() / std::to_string(std::random_device{}());
  const auto values = steps();
  save_safetensors(path, {NamedTensor{"steps", values}}, {{"made", "here"}});
  const SafetensorsInfo info = inspect_safetensors(path);
  const SafetensorInfo& first = info.tensors.at(0);
  CHECK((first.name == "steps" && first.type == DataType::float32 && first.shape.size() == 2 &&
         info.metadata.at("made") == "here"));
  CHECK(compare(load_safetensor<float, 2>(path, "steps"), values).passed());
  std::filesystem::remove(path);
}
