#pragma once
#include "float16.hpp"

namespace weft::emulator {
using BFloat = Float16<Format::bfloat>;
using BFloatPair = Float16Pair<Format::bfloat>;
using RawBFloat = RawFloat16<Format::bfloat>;
using RawBFloatPair = RawFloat16Pair<Format::bfloat>;
} // namespace weft::emulator

WEFT_EMULATOR_FLOAT16(weft::emulator::BFloat, weft::emulator::BFloatPair, bfloat16)
