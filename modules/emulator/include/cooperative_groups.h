#pragma once
#include "cuda_runtime.h"
#include "weft/emulator/groups.hpp"
