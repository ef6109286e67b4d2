// On NVIDIA, where HIP is not installed: CUDA's kernel language, and the HIP names that weft maps onto CUDA.
#pragma once
#include <weft/hip.hpp>
