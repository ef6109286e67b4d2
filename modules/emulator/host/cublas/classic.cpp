// cuBLAS's handle, and its GEMMs and GEMVs on real types.
#include "host/cublas/gemm.hpp"

#include <cublas_v2.h>
#include <magic_enum/magic_enum.hpp>

using namespace weft::machine;

namespace {

struct Context {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
};

auto& contexts() {
  static auto& all = *new Handles<Context, cublasHandle_t, cudaErrorInitializationError>;
  return all;
}

template <class Body>
cublasStatus_t with_context(cublasHandle_t handle, Body body) {
  return cublas_api([&](Runtime&) { body(contexts().at(handle)); });
}

/// A matrix as a call passes it: by columns, or as an array of pointers to such.
struct Passed {
  const void* pointer;
  cudaDataType type;
  int leading;
  long long batch_stride = 0;
  bool is_indirect = false;

  [[nodiscard]] MatrixView view(cublasOperation_t operation, int rows, int columns) const {
    const bool is_transposed = operation != CUBLAS_OP_N;
    const MatrixView stored{
        address_of(pointer), type,       is_transposed ? columns : rows, is_transposed ? rows : columns, 1, leading,
        batch_stride,        is_indirect};
    require(leading >= std::max<std::int64_t>(stored.rows, 1));
    return is_transposed ? stored.transposed() : stored;
  }
};

void submit(Runtime& runtime, cublasHandle_t handle, Gemm gemm, const void* alpha, const void* beta, const char* name) {
  const Context& context = contexts().at(handle);
  const bool are_on_device = context.pointer_mode == CUBLAS_POINTER_MODE_DEVICE;
  gemm.alpha = factor_at(alpha, scale_type_of(gemm.compute), are_on_device);
  gemm.beta = factor_at(beta, scale_type_of(gemm.compute), are_on_device);
  if (gemm.compute == CUBLAS_COMPUTE_32F && (context.math & 0xf) == CUBLAS_TF32_TENSOR_OP_MATH && gemm.d.columns > 1)
    gemm.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  submit_gemm(runtime, context.stream, gemm, name);
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m, int n,
                    int k, const void* alpha, const Passed& a, const Passed& b, const void* beta, const Passed& c,
                    int batches, cublasComputeType_t compute) {
  return cublas_api([&](Runtime& runtime) {
    const MatrixView result = c.view(CUBLAS_OP_N, m, n);
    submit(runtime, handle,
           {a.view(a_operation, m, k), b.view(b_operation, k, n), result, result, batches, compute, {}, {}}, alpha,
           beta, "cuBLAS's GEMM");
  });
}

cublasStatus_t gemv(cublasHandle_t handle, cublasOperation_t operation, int m, int n, const void* alpha,
                    const Passed& a, const void* x, int x_step, const void* beta, void* y, int y_step,
                    cublasComputeType_t compute) {
  return cublas_api([&](Runtime& runtime) {
    const MatrixView matrix = operation == CUBLAS_OP_N ? a.view(operation, m, n) : a.view(operation, n, m);
    const auto vector = [&](const void* first, std::int64_t length, std::int64_t step) {
      require(step != 0);
      const std::int64_t bytes = a.type == CUDA_R_64F ? 8 : 4;
      return MatrixView{address_of(first) + (step < 0 ? (1 - length) * step * bytes : 0), a.type, length, 1, step};
    };
    const MatrixView result = vector(y, matrix.rows, y_step);
    submit(runtime, handle, {matrix, vector(x, matrix.columns, x_step), result, result, 1, compute, {}, {}}, alpha,
           beta, "cuBLAS's GEMV");
  });
}

} // namespace

WEFT_API cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return cublas_api([&](Runtime&) { output(handle) = contexts().add(); });
}

WEFT_API cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return cublas_api([&](Runtime& runtime) {
    contexts().remove(handle);
    runtime.queue.wait_for(runtime.streams.queued_on(Runtime::current_device));
  });
}

WEFT_API cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return with_context(handle, [&](Context& own) { own.stream = stream; });
}
WEFT_API cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return with_context(handle, [&](Context& own) { output(stream) = own.stream; });
}
WEFT_API cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  return with_context(handle, [&](Context& own) { own.math = math; });
}
WEFT_API cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  return with_context(handle, [&](Context& own) { output(math) = own.math; });
}
WEFT_API cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return with_context(handle, [&](Context& own) { own.pointer_mode = mode; });
}
WEFT_API cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* /*workspace*/, std::size_t /*bytes*/) {
  return with_context(handle, [](Context&) {});
}

WEFT_API const char* cublasGetStatusName(cublasStatus_t status) {
  const std::string_view name = magic_enum::enum_name(status);
  return name.empty() ? "an unknown status"
                      : name.data(); // NOLINT(bugprone-suspicious-stringview-data-usage): it ends in a zero
}

WEFT_API const char* cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names
#define WEFT_SHAPE                                                                                                     \
  cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m, int n, int k
#define WEFT_GEMMS(plain, batched, strided, T, type, compute)                                                          \
  WEFT_API cublasStatus_t strided(WEFT_SHAPE, const T* alpha, const T* a, int lda, long long a_stride, const T* b,     \
                                  int ldb, long long b_stride, const T* beta, T* c, int ldc, long long c_stride,       \
                                  int batches) {                                                                       \
    return gemm(handle, a_operation, b_operation, m, n, k, alpha, {a, type, lda, a_stride}, {b, type, ldb, b_stride},  \
                beta, {c, type, ldc, c_stride}, batches, compute);                                                     \
  }                                                                                                                    \
  WEFT_API cublasStatus_t plain(WEFT_SHAPE, const T* alpha, const T* a, int lda, const T* b, int ldb, const T* beta,   \
                                T* c, int ldc) {                                                                       \
    return strided(handle, a_operation, b_operation, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);        \
  }                                                                                                                    \
  WEFT_API cublasStatus_t batched(WEFT_SHAPE, const T* alpha, const T* const a[], int lda, const T* const b[],         \
                                  int ldb, const T* beta, T* const c[], int ldc, int batches) {                        \
    return cublasGemmBatchedEx(handle, a_operation, b_operation, m, n, k, alpha,                                       \
                               reinterpret_cast<const void* const*>(a), type, lda,                                     \
                               reinterpret_cast<const void* const*>(b), type, ldb, beta,                               \
                               reinterpret_cast<void* const*>(c), type, ldc, batches, compute, CUBLAS_GEMM_DEFAULT);   \
  }
// NOLINTEND(bugprone-macro-parentheses)

WEFT_GEMMS(cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched, __half, CUDA_R_16F, CUBLAS_COMPUTE_16F)
WEFT_GEMMS(cublasSgemm, cublasSgemmBatched, cublasSgemmStridedBatched, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
WEFT_GEMMS(cublasDgemm, cublasDgemmBatched, cublasDgemmStridedBatched, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)

WEFT_API cublasStatus_t cublasGemmStridedBatchedEx(WEFT_SHAPE, const void* alpha, const void* a, cudaDataType a_type,
                                                   int lda, long long a_stride, const void* b, cudaDataType b_type,
                                                   int ldb, long long b_stride, const void* beta, void* c,
                                                   cudaDataType c_type, int ldc, long long c_stride, int batches,
                                                   cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  return gemm(handle, a_operation, b_operation, m, n, k, alpha, {a, a_type, lda, a_stride}, {b, b_type, ldb, b_stride},
              beta, {c, c_type, ldc, c_stride}, batches, compute);
}

WEFT_API cublasStatus_t cublasGemmEx(WEFT_SHAPE, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                     const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                                     cudaDataType c_type, int ldc, cublasComputeType_t compute,
                                     cublasGemmAlgo_t /*algorithm*/) {
  return gemm(handle, a_operation, b_operation, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta,
              {c, c_type, ldc}, 1, compute);
}

WEFT_API cublasStatus_t cublasSgemmEx(WEFT_SHAPE, const float* alpha, const void* a, cudaDataType a_type, int lda,
                                      const void* b, cudaDataType b_type, int ldb, const float* beta, void* c,
                                      cudaDataType c_type, int ldc) {
  return cublasGemmEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type,
                      ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

WEFT_API cublasStatus_t cublasGemmBatchedEx(WEFT_SHAPE, const void* alpha, const void* const a[], cudaDataType a_type,
                                            int lda, const void* const b[], cudaDataType b_type, int ldb,
                                            const void* beta, void* const c[], cudaDataType c_type, int ldc,
                                            int batches, cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const auto indirect = [](const void* const* pointers, cudaDataType type, int leading) {
    return Passed{static_cast<const void*>(pointers), type, leading, 0, true};
  };
  return gemm(handle, a_operation, b_operation, m, n, k, alpha, indirect(a, a_type, lda), indirect(b, b_type, ldb),
              beta, indirect(c, c_type, ldc), batches, compute);
}

WEFT_API cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t operation, int m, int n,
                                    const float* alpha, const float* a, int lda, const float* x, int x_step,
                                    const float* beta, float* y, int y_step) {
  return gemv(handle, operation, m, n, alpha, {a, CUDA_R_32F, lda}, x, x_step, beta, y, y_step, CUBLAS_COMPUTE_32F);
}

WEFT_API cublasStatus_t cublasDgemv(cublasHandle_t handle, cublasOperation_t operation, int m, int n,
                                    const double* alpha, const double* a, int lda, const double* x, int x_step,
                                    const double* beta, double* y, int y_step) {
  return gemv(handle, operation, m, n, alpha, {a, CUDA_R_64F, lda}, x, x_step, beta, y, y_step, CUBLAS_COMPUTE_64F);
}
