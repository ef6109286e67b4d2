// Attributes for weft's own module units, which do without the vendors' headers.
#pragma once

#if defined(__CUDA__) || defined(__HIP__)
#define WEFT_COMPILES_KERNELS
#define WEFT_HOST_DEVICE __attribute__((host, device))
#else
#define WEFT_HOST_DEVICE
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define WEFT_DEVICE_PASS
#endif

/// For a long loop body. Only a GPU gains from unrolling it, and under a sanitizer Clang warns that it cannot.
#ifdef WEFT_DEVICE_PASS
#define WEFT_UNROLL_ON_DEVICE _Pragma("unroll")
#else
#define WEFT_UNROLL_ON_DEVICE
#endif

/// For a loop whose turns do not depend on each other.
#ifdef WEFT_DEVICE_PASS
#define WEFT_VECTORISE_ON_HOST
#else
#define WEFT_VECTORISE_ON_HOST _Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)")
#endif

#define WEFT_INLINE __attribute__((always_inline)) WEFT_HOST_DEVICE inline

/// For a lambda, after its parameters.
#define WEFT_INLINED __attribute__((always_inline))
