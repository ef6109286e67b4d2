// The one matrix product behind all of cuBLAS's calls. It runs on the CPU, and sums in float, double or integers. So it
// is as accurate as cuBLAS, with other bits.
#pragma once
#include "host/runtime.hpp"

#include <cublasLt.h>

namespace weft::machine {

struct MatrixView {
  std::uint64_t address = 0; ///< With `is_indirect`, that of a pointer for each matrix of the batch.
  cudaDataType type = CUDA_R_32F;
  std::int64_t rows = 1, columns = 1;
  std::int64_t row_stride = 1, column_stride = 1, batch_stride = 0; ///< In elements.
  bool is_indirect = false;

  [[nodiscard]] MatrixView transposed() const {
    return {address, type, columns, rows, column_stride, row_stride, batch_stride, is_indirect};
  }
};

/// A value of the host's, which is read at the call, or values in device memory.
struct Factor {
  double value = 1;
  std::optional<MatrixView> stored = {};
};

/// `d = activation(alpha * (a_scale * a) * (b * b_scale) + beta * c_scale * c + bias) * d_scale`.
struct Gemm {
  enum class Activation : std::uint8_t { none, relu, gelu, gelu_gradient };

  MatrixView a, b, c, d;
  std::int64_t batches = 1;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  Factor alpha, beta;
  Factor a_scale = {}, b_scale = {}, c_scale = {},
         d_scale = {}; ///< Those of a may vary by row, and those of b by column.
  Activation activation = Activation::none;
  std::optional<MatrixView> bias = {}, before_activation = {};
  /// Outputs: the sums of the rows of a or d, or of the columns of b, and the largest magnitude before `d_scale`.
  std::optional<MatrixView> sums_of_a = {}, sums_of_b = {}, sums_of_d = {}, largest = {};
};

[[nodiscard]] Factor factor_at(const void* pointer, cudaDataType type, bool is_on_device);
/// The type of alpha and beta in the calls that do not name it.
[[nodiscard]] cudaDataType scale_type_of(cublasComputeType_t compute);

/// Runs the body as a call of the runtime, and gives cuBLAS's status for its error.
cublasStatus_t cublas_api(const std::function<void(Runtime&)>& body);
void submit_gemm(Runtime& runtime, cudaStream_t stream, const Gemm& gemm, const std::string& name);

} // namespace weft::machine
