#pragma once
#include "float16.hpp"

using __half = weft::emulator::Float16<weft::emulator::Format::half>;
using __half2 = weft::emulator::Float16Pair<weft::emulator::Format::half>;
using __half_raw = weft::emulator::RawFloat16<weft::emulator::Format::half>;
using __half2_raw = weft::emulator::RawFloat16Pair<weft::emulator::Format::half>;
using half = __half;
using half2 = __half2;

#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_ZERO_FP16 __ushort_as_half(0)

WEFT_EMULATOR_FLOAT16(__half, __half2, half)
