// The library rounds to the narrow floats, as it does for weft's own types.
#pragma once
#include <cstdint>

namespace weft::emulator {

enum class Format : std::uint8_t { half, bfloat, e4m3, e5m2, e4m3_fnuz, e5m2_fnuz };

/// As the suffixes of the conversions spell them.
enum class Direction : std::uint8_t { rn, rz, ru, rd };

} // namespace weft::emulator

extern "C" {
[[gnu::const]] std::uint16_t weft_emulator_narrow(weft::emulator::Format format, double value,
                                                  weft::emulator::Direction direction = weft::emulator::Direction::rn,
                                                  bool saturates = false) noexcept;
[[gnu::const]] float weft_emulator_widen(weft::emulator::Format format, std::uint16_t bits) noexcept;
}
