// cuBLASLt's product. A descriptor lies in the opaque structure that the headers declare, which the program may own.
#include "host/cublas/gemm.hpp"

#include <cstring>
#include <format>

using namespace weft::machine;

namespace {

struct Layout {
  cudaDataType type;
  cublasLtOrder_t order;
  std::uint64_t rows, columns;
  std::int64_t leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  [[nodiscard]] MatrixView view(const void* pointer, cublasOperation_t operation = CUBLAS_OP_N) const {
    if (order > CUBLASLT_ORDER_ROW)
      refuse("a cuBLASLt matrix that lies neither by columns nor by rows");
    const bool is_by_rows = order == CUBLASLT_ORDER_ROW;
    require(std::cmp_greater_equal(leading, is_by_rows ? columns : rows));
    const MatrixView stored{address_of(pointer),
                            type,
                            static_cast<std::int64_t>(rows),
                            static_cast<std::int64_t>(columns),
                            is_by_rows ? leading : 1,
                            is_by_rows ? 1 : leading,
                            batch_stride};
    return operation == CUBLAS_OP_N ? stored : stored.transposed();
  }
};

struct Description {
  cublasComputeType_t compute;
  cudaDataType scale_type;
  cublasLtPointerMode_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  cublasOperation_t a_operation = CUBLAS_OP_N, b_operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  std::int32_t bias_type = -1, auxiliary_type = -1;
  cublasLtMatmulMatrixScale_t a_scale_mode = {}, b_scale_mode = {};
  const void *bias = nullptr, *auxiliary = nullptr, *a_scale = nullptr, *b_scale = nullptr, *c_scale = nullptr,
             *d_scale = nullptr, *largest = nullptr;
  std::int64_t bias_batch_stride = 0, auxiliary_leading = 0, auxiliary_batch_stride = 0;
  std::int32_t processor_count = 0; ///< It and the next only tune cuBLAS's choice of a kernel.
  std::int8_t accumulates_fast = 0;
};

template <class Own, class Opaque>
Own& inside(Opaque* opaque) {
  static_assert(sizeof(Own) <= sizeof(Opaque), "a descriptor must fit where the program keeps it");
  return output(reinterpret_cast<Own*>(opaque));
}

template <class T>
std::span<std::byte> bytes_of_field(T& field) {
  return std::as_writable_bytes(std::span{&field, 1});
}

std::span<std::byte> field_of(cublasLtMatrixLayout_t opaque, cublasLtMatrixLayoutAttribute_t attribute) {
  Layout& layout = inside<Layout>(opaque);
  switch (attribute) {
  case CUBLASLT_MATRIX_LAYOUT_TYPE: return bytes_of_field(layout.type);
  case CUBLASLT_MATRIX_LAYOUT_ORDER: return bytes_of_field(layout.order);
  case CUBLASLT_MATRIX_LAYOUT_ROWS: return bytes_of_field(layout.rows);
  case CUBLASLT_MATRIX_LAYOUT_COLS: return bytes_of_field(layout.columns);
  case CUBLASLT_MATRIX_LAYOUT_LD: return bytes_of_field(layout.leading);
  case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return bytes_of_field(layout.batches);
  case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return bytes_of_field(layout.batch_stride);
  default: refuse(std::format("the attribute {} of a cuBLASLt layout", static_cast<int>(attribute)));
  }
}

std::span<std::byte> field_of(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t attribute) {
  Description& own = inside<Description>(opaque);
  switch (attribute) {
  case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return bytes_of_field(own.compute);
  case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return bytes_of_field(own.scale_type);
  case CUBLASLT_MATMUL_DESC_POINTER_MODE: return bytes_of_field(own.pointer_mode);
  case CUBLASLT_MATMUL_DESC_TRANSA: return bytes_of_field(own.a_operation);
  case CUBLASLT_MATMUL_DESC_TRANSB: return bytes_of_field(own.b_operation);
  case CUBLASLT_MATMUL_DESC_EPILOGUE: return bytes_of_field(own.epilogue);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return bytes_of_field(own.bias);
  case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return bytes_of_field(own.bias_type);
  case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE: return bytes_of_field(own.bias_batch_stride);
  case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER: return bytes_of_field(own.auxiliary);
  case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD: return bytes_of_field(own.auxiliary_leading);
  case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE: return bytes_of_field(own.auxiliary_batch_stride);
  case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE: return bytes_of_field(own.auxiliary_type);
  case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return bytes_of_field(own.a_scale);
  case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return bytes_of_field(own.b_scale);
  case CUBLASLT_MATMUL_DESC_C_SCALE_POINTER: return bytes_of_field(own.c_scale);
  case CUBLASLT_MATMUL_DESC_D_SCALE_POINTER: return bytes_of_field(own.d_scale);
  case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return bytes_of_field(own.a_scale_mode);
  case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return bytes_of_field(own.b_scale_mode);
  case CUBLASLT_MATMUL_DESC_AMAX_D_POINTER: return bytes_of_field(own.largest);
  case CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET: return bytes_of_field(own.processor_count);
  case CUBLASLT_MATMUL_DESC_FAST_ACCUM: return bytes_of_field(own.accumulates_fast);
  default: refuse(std::format("the attribute {} of a cuBLASLt product", static_cast<int>(attribute)));
  }
}

cublasStatus_t set_field(auto descriptor, auto attribute, const void* value, std::size_t bytes) {
  return cublas_api([&](Runtime&) {
    require(value != nullptr && field_of(descriptor, attribute).size() == bytes);
    std::memcpy(field_of(descriptor, attribute).data(), value, bytes);
  });
}

cublasStatus_t get_field(auto descriptor, auto attribute, void* value, std::size_t bytes, std::size_t* written) {
  return cublas_api([&](Runtime&) {
    const std::span<std::byte> field = field_of(descriptor, attribute);
    require(bytes == 0 || (value != nullptr && bytes == field.size()));
    std::copy_n(field.data(), bytes, static_cast<std::byte*>(value));
    if (written != nullptr)
      *written = field.size();
  });
}

template <class Opaque>
cublasStatus_t create(Opaque** descriptor) {
  return cublas_api([&](Runtime&) { output(descriptor) = new Opaque{}; });
}

template <class Opaque>
cublasStatus_t destroy(Opaque* descriptor) {
  delete descriptor;
  return CUBLAS_STATUS_SUCCESS;
}

Factor scale_at(const void* pointer, cublasLtMatmulMatrixScale_t mode = {}, std::int64_t rows = 1,
                std::int64_t columns = 1) {
  if (mode != CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F && mode != CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F)
    refuse("a cuBLASLt product with scales for blocks");
  if (pointer == nullptr)
    return {};
  return mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F
             ? factor_at(pointer, CUDA_R_32F, true)
             : Factor{1, MatrixView{address_of(pointer), CUDA_R_32F, rows, columns}};
}

void set_epilogue(Gemm& gemm, const Description& own) {
  const cudaDataType usual_type =
      gemm.d.type == CUDA_R_8F_E4M3 || gemm.d.type == CUDA_R_8F_E5M2 ? gemm.c.type : gemm.d.type;
  const auto vector = [&](std::int64_t length) {
    return MatrixView{
        address_of(own.bias), own.bias_type < 0 ? usual_type : cudaDataType(own.bias_type), length, 1, 1, 1,
        own.bias_batch_stride};
  };
  const MatrixView auxiliary{address_of(own.auxiliary),
                             own.auxiliary_type < 0 ? usual_type : cudaDataType(own.auxiliary_type),
                             gemm.d.rows,
                             gemm.d.columns,
                             1,
                             own.auxiliary_leading,
                             own.auxiliary_batch_stride};
  if ((own.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0)
    gemm.bias = vector(gemm.d.rows);
  switch (own.epilogue & ~CUBLASLT_EPILOGUE_BIAS) {
  case 0:
  case CUBLASLT_EPILOGUE_DEFAULT: break;
  case CUBLASLT_EPILOGUE_RELU: gemm.activation = Gemm::Activation::relu; break;
  case CUBLASLT_EPILOGUE_GELU_AUX: gemm.before_activation = auxiliary; [[fallthrough]];
  case CUBLASLT_EPILOGUE_GELU: gemm.activation = Gemm::Activation::gelu; break;
  case CUBLASLT_EPILOGUE_DGELU_BGRAD: gemm.sums_of_d = vector(gemm.d.rows); [[fallthrough]];
  case CUBLASLT_EPILOGUE_DGELU:
    gemm.before_activation = auxiliary;
    gemm.activation = Gemm::Activation::gelu_gradient;
    break;
  case CUBLASLT_EPILOGUE_BGRADA: gemm.sums_of_a = vector(gemm.d.rows); break;
  case CUBLASLT_EPILOGUE_BGRADB: gemm.sums_of_b = vector(gemm.d.columns); break;
  default: refuse(std::format("the cuBLASLt epilogue {}", static_cast<int>(own.epilogue)));
  }
}

} // namespace

WEFT_API cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return cublas_api(
      [&](Runtime& runtime) { output(handle) = reinterpret_cast<cublasLtHandle_t>(&runtime); }); // it has no state
}

WEFT_API cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
WEFT_API std::size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

WEFT_API cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, std::size_t /*bytes*/,
                                                          cudaDataType type, std::uint64_t rows, std::uint64_t columns,
                                                          std::int64_t leading) {
  return cublas_api([&](Runtime&) { inside<Layout>(layout) = {type, CUBLASLT_ORDER_COL, rows, columns, leading}; });
}

WEFT_API cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                   std::uint64_t rows, std::uint64_t columns, std::int64_t leading) {
  const cublasStatus_t status = create(layout);
  return status != CUBLAS_STATUS_SUCCESS ? status : cublasLtMatrixLayoutInit(*layout, type, rows, columns, leading);
}

WEFT_API cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }

WEFT_API cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                         cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                         std::size_t bytes) {
  return set_field(layout, attribute, value, bytes);
}

WEFT_API cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t layout,
                                                         cublasLtMatrixLayoutAttribute_t attribute, void* value,
                                                         std::size_t bytes, std::size_t* written) {
  return get_field(layout, attribute, value, bytes, written);
}

WEFT_API cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t description, std::size_t /*bytes*/,
                                                        cublasComputeType_t compute, cudaDataType scale_type) {
  return cublas_api([&](Runtime&) { inside<Description>(description) = {compute, scale_type}; });
}

WEFT_API cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t compute,
                                                 cudaDataType scale_type) {
  const cublasStatus_t status = create(description);
  return status != CUBLAS_STATUS_SUCCESS ? status : cublasLtMatmulDescInit(*description, compute, scale_type);
}

WEFT_API cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) { return destroy(description); }

WEFT_API cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                                       cublasLtMatmulDescAttributes_t attribute, const void* value,
                                                       std::size_t bytes) {
  return set_field(description, attribute, value, bytes);
}

WEFT_API cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t description,
                                                       cublasLtMatmulDescAttributes_t attribute, void* value,
                                                       std::size_t bytes, std::size_t* written) {
  return get_field(description, attribute, value, bytes, written);
}

// There is one algorithm, which needs no workspace, so no preference matters.
WEFT_API cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference);
}
WEFT_API cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t /*preference*/,
                                                              std::size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}
WEFT_API cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

WEFT_API cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t /*preference*/,
                                                             cublasLtMatmulPreferenceAttributes_t /*attribute*/,
                                                             const void* /*value*/, std::size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}

WEFT_API cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                                       cublasLtMatmulDesc_t /*description*/,
                                                       cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                                       cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                                       cublasLtMatmulPreference_t /*preference*/, int wanted,
                                                       cublasLtMatmulHeuristicResult_t results[], int* count) {
  return cublas_api([&](Runtime&) {
    require(wanted > 0);
    output(results) = {};
    output(count) = 1;
  });
}

WEFT_API cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                                       const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                                       cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                                       cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                                       const cublasLtMatmulAlgo_t* /*algorithm*/, void* /*workspace*/,
                                       std::size_t /*workspace_bytes*/, cudaStream_t stream) {
  return cublas_api([&](Runtime& runtime) {
    const Description& own = inside<Description>(description);
    if (own.pointer_mode > CUBLASLT_POINTER_MODE_DEVICE)
      refuse("a cuBLASLt product whose alpha is a vector");
    const bool are_on_device = own.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE;
    Gemm gemm{inside<Layout>(a_layout).view(a, own.a_operation),
              inside<Layout>(b_layout).view(b, own.b_operation),
              inside<Layout>(c_layout != nullptr ? c_layout : d_layout).view(c),
              inside<Layout>(d_layout).view(d),
              inside<Layout>(d_layout).batches,
              own.compute,
              factor_at(alpha, own.scale_type, are_on_device),
              factor_at(beta, own.scale_type, are_on_device)};
    gemm.a_scale = scale_at(own.a_scale, own.a_scale_mode, gemm.d.rows, 1);
    gemm.b_scale = scale_at(own.b_scale, own.b_scale_mode, 1, gemm.d.columns);
    gemm.c_scale = scale_at(own.c_scale);
    gemm.d_scale = scale_at(own.d_scale);
    gemm.largest = scale_at(own.largest).stored;
    set_epilogue(gemm, own);
    submit_gemm(runtime, stream, gemm, "cublasLtMatmul");
  });
}
