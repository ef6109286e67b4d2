#include <cstdint>
#include <iostream>
#include <span>
import weft;

static_assert(weft::version >= weft::Version{0, 1, 0});

bool debugged_kernel_works();

/// The kernels for a type of the user's own are compiled here, under this source's flags.
struct Real {
  float value;
};

template <>
struct weft::ElementTraits<Real> {
  using Value = float;
  static constexpr float to_value(Real element) { return element.value; }
  static constexpr Real from_value(float value) { return {value}; }
};

int main() {
  weft::Tensor<Real, 1> values{weft::Extent{50'001}};
  weft::fill_random(values, weft::Normal{1, 2}, weft::Seed{42, 7});
  weft::Tensor<float, 1> mirrored{values.shape()};
  weft::tensor_foreach(values.shape(), [from = weft::flip(values, 0), to = mirrored.view()](const auto& index) {
    to[index] = from[index].value;
  });
  const auto result = weft::compare(weft::flip(mirrored, 0), values);
  std::cout << result.report();

  const auto host = weft::to_host(values);
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const std::byte byte : std::as_bytes(std::span{host.buffer()}))
    hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100'0000'01b3;
  return result.passed() && hash == 0x840e'd6b8'fd50'902d && debugged_kernel_works() ? 0 : 1;
}
