#pragma once
#include "hip_runtime.h"

#include "../weft/emulator/half.hpp"
