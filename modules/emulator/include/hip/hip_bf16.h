#pragma once
#include "hip_runtime.h"

#include "../weft/emulator/bfloat.hpp"

using __hip_bfloat16 = weft::emulator::BFloat;
using __hip_bfloat162 = weft::emulator::BFloatPair;
using __hip_bfloat16_raw = weft::emulator::RawBFloat;
using __hip_bfloat162_raw = weft::emulator::RawBFloatPair;
