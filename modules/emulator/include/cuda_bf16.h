#pragma once
#include "cuda_fp16.h"
#include "weft/emulator/bfloat.hpp"

using __nv_bfloat16 = weft::emulator::BFloat;
using __nv_bfloat162 = weft::emulator::BFloatPair;
using __nv_bfloat16_raw = weft::emulator::RawBFloat;
using __nv_bfloat162_raw = weft::emulator::RawBFloatPair;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
