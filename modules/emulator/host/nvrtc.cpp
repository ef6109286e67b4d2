// NVIDIA's own NVRTC needs no GPU. A program that asks it for machine code gets the PTX, which loads in the same way.
#include "host/api.hpp"

#include <cuda.h>
#include <dlfcn.h>

namespace {

template <class Result>
int call_nvrtc(const char* name, void* program, Result* result) {
  return reinterpret_cast<int (*)(void*, Result*)>(dlsym(RTLD_DEFAULT, name))(program, result);
}

} // namespace

WEFT_API int nvrtcGetCUBINSize(void* program, std::size_t* bytes) {
  return call_nvrtc("nvrtcGetPTXSize", program, bytes);
}
WEFT_API int nvrtcGetCUBIN(void* program, char* code) { return call_nvrtc("nvrtcGetPTX", program, code); }

/// NVRTC asks for the driver's cache by this, and does without.
WEFT_API CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*name*/) { return CUDA_ERROR_NOT_SUPPORTED; }
