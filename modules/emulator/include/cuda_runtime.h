// CUDA's kernel language and runtime, on weft's emulation.
#pragma once
#include "weft/emulator/kernel_language.hpp"

#define CUDART_VERSION 12000
#define CUDA_VERSION CUDART_VERSION
#define CUDART_CB

#define WEFT_API(name) cuda##name
#define WEFT_PICK(cuda, hip) cuda
#include "weft/emulator/runtime_api.hpp"

// Only now, since the standard library would hide some of itself.
#if defined(WEFT_EMULATOR_KERNEL_SOURCE) && !defined(WEFT_EMULATOR_HIP)
#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#endif
