// This source is compiled with the parts of -ffast-math that clang lets one importer differ in.
#include "catch.hpp"

#include <bit>
#include <cstdint>
#include <vector>
import tests.support;
import weft;

namespace {

/// A type of this source alone, so that no other source's kernels stand in for those made here.
struct Fast {
  float value;
};

template <class T>
auto view_as(const std::vector<std::uint32_t>& bits) {
  return weft::host_view(reinterpret_cast<const T*>(bits.data()), weft::Layout{weft::Extent{bits.size()}});
}

} // namespace

template <>
struct weft::ElementTraits<Fast> {
  using Value = float;
  static constexpr float to_value(Fast element) { return element.value; }
  static constexpr Fast from_value(float value) { return {value}; }
};

TEST_CASE("under fast maths, a comparison finds NaN or is refused", "[compare]") {
  const std::vector<std::uint32_t> ones(9, std::bit_cast<std::uint32_t>(1.0F));
  auto with_nan = ones;
  with_nan[2] = 0x7fc0'0000;
  const weft::StreamRef stream = weft::current_stream();
  CHECK(weft::compare(stream, view_as<float>(with_nan), view_as<float>(ones)).mismatches() == 1);
  // Which of the two happens depends on how far the source is optimised.
  const auto check_finds_or_refuses = [](const auto& count_nans) {
    if (const auto found = weft::try_call(count_nans))
      CHECK(found.value() > 0);
    else
      CHECK(found.status().message().find("-ffast-math") != std::string::npos);
  };
  check_finds_or_refuses(
      [&] { return weft::compare(stream, view_as<Fast>(with_nan), view_as<float>(ones)).statistics().actual_nans; });
  check_finds_or_refuses([&] {
    return weft::compare(view_as<float>(ones), weft::reference_softmax(view_as<Fast>(with_nan)))
        .statistics()
        .expected_nans;
  });

  const auto column = weft::reshape(view_as<Fast>(with_nan), weft::Extent{9, 1});
  const auto product = weft::reference_gemm(column, weft::host_view(column.data(), weft::Layout{weft::Extent{1, 1}}));
  const auto result = weft::compare(weft::reshape(view_as<float>(ones), weft::Extent{9, 1}), product);
  CHECK(result.mismatches() == 1);
}
