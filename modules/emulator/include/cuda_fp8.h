#pragma once
#include "cuda_bf16.h"
#include "weft/emulator/float8.hpp"

enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

WEFT_EMULATOR_FLOAT8(__nv)
