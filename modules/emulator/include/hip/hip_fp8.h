#pragma once
#include "hip_bf16.h"

#include "../weft/emulator/float8.hpp"

enum __hip_saturation_t { __HIP_NOSAT, __HIP_SATFINITE };
enum __hip_fp8_interpretation_t { __HIP_E4M3, __HIP_E5M2, __HIP_E4M3_FNUZ, __HIP_E5M2_FNUZ };

WEFT_EMULATOR_FLOAT8(__hip)
WEFT_EMULATOR_FLOAT8_TYPES(__hip, e4m3_fnuz)
WEFT_EMULATOR_FLOAT8_TYPES(__hip, e5m2_fnuz)
