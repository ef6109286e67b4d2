#pragma once
#include "cuda_runtime.h"
#include "weft/emulator/half.hpp"
