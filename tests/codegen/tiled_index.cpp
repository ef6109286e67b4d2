// A StaticLayout must compile to no more instructions than the arithmetic that it replaces.
#include <cstdint>
import weft.layout;

namespace {
constexpr weft::NestedLayout tiled =
    weft::blocked_product(weft::Layout{weft::Extent{8, 16}}, weft::Layout{weft::Extent{4, 6}});
}

extern "C" {
std::int64_t by_weft(std::int64_t row, std::int64_t column) { return weft::StaticLayout<tiled>{}({row, column}); }

std::uint64_t by_hand(std::uint64_t row, std::uint64_t column) {
  return row / 8 * 768 + row % 8 * 16 + column / 16 * 128 + column % 16;
}
}
