#include "host/cublas/gemm.hpp"

#include "isa/formats.hpp"
#include "isa/lanewise.hpp"

#include <format>
#include <numbers>

namespace weft::machine {
namespace {

Type type_of(cudaDataType type) {
  switch (type) {
  case CUDA_R_16F: return Type::f16;
  case CUDA_R_16BF: return Type::bf16;
  case CUDA_R_32F: return Type::f32;
  case CUDA_R_64F: return Type::f64;
  case CUDA_R_8F_E4M3: return Type::e4m3;
  case CUDA_R_8F_E5M2: return Type::e5m2;
  case CUDA_R_8I: return Type::s8;
  case CUDA_R_32I: return Type::s32;
  default: refuse(std::format("a product of cuBLAS's on the data type {}", static_cast<int>(type)));
  }
}

double value_at(const std::byte* data, Type type) {
  uint64_t bits = 0;
  std::memcpy(&bits, data, bytes_of(type));
  if (type == Type::f32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return is_floating(type) ? to_double(format_of(type), bits)
                           : static_cast<double>(extended(bits, bits_of(type), true));
}

uint64_t bits_for(double value, Type type) {
  if (is_floating(type))
    return pack(format_of(type), unpack(format_of(Type::f64), std::bit_cast<uint64_t>(value)), Rounding::nearest_even,
                bits_of(type) == 8);
  const double limit = std::ldexp(1, bits_of(type) - 1);
  return static_cast<int64_t>(std::clamp(std::nearbyint(value == value ? value : 0), -limit, limit - 1));
}

/// Row after row. One row or column stands for any number of them.
struct Values {
  int64_t rows, columns;
  std::vector<double> all = std::vector<double>(rows * columns);

  double& operator()(int64_t row, int64_t column) {
    return all[(rows > 1 ? row : 0) * columns + (columns > 1 ? column : 0)];
  }
};

/// Ends a product whose memory is wrong. The finding has been told.
struct Abandoned {};

double gelu_tanh(double x) { return std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }

template <class Sum>
Values product_of(const Values& a, const Values& b) {
  constexpr int64_t panel = 256; // of b's columns, which then stay in the cache
  const std::vector<Sum> right(b.all.begin(), b.all.end());
  Values product{a.rows, b.columns};
  for (int64_t first = 0; first < b.columns; first += panel)
    for (int64_t row = 0, width = std::min(panel, b.columns - first); row < a.rows; ++row) {
      std::array<Sum, panel> sums{};
      for (int64_t term = 0; term < a.columns; ++term) {
        const auto factor = static_cast<Sum>(a.all[row * a.columns + term]);
        for (int64_t column = 0; column < width; ++column)
          sums[column] = std::fma(factor, right[term * b.columns + first + column], sums[column]);
      }
      std::copy_n(sums.begin(), width, &product.all[row * b.columns + first]);
    }
  return product;
}

class GemmRun {
public:
  GemmRun(Runtime& runtime, const Gemm& gemm, const std::string& name, std::vector<Touch>& touches)
      : runtime_{runtime}, gemm_{gemm}, name_{name}, touches_{touches} {}

  void run() try {
    for (batch_ = 0; batch_ < gemm_.batches; ++batch_)
      run_batch();
    if (gemm_.largest)
      write(*gemm_.largest, {1, 1, {largest_}});
  } catch (const Abandoned&) {
    return;
  }

private:
  /// Calls `visit(row, column, data)` for each element, by the lines that are consecutive in memory.
  template <class Visit>
  void for_each_element(const MatrixView& view, bool writes, Visit visit) {
    const int64_t bytes = bytes_of(type_of(view.type));
    uint64_t first = view.address + batch_ * view.batch_stride * bytes;
    if (view.is_indirect)
      std::memcpy(&first, reach(view.address + batch_ * sizeof first, sizeof first, false), sizeof first);
    const bool is_by_columns = view.row_stride == 1 && view.rows > 1;
    const MatrixView lines = is_by_columns ? view.transposed() : view;
    const int64_t length = lines.column_stride == 1 ? lines.columns : 1;
    for (int64_t line = 0; line < lines.rows; ++line)
      for (int64_t start = 0; start < lines.columns; start += length) {
        std::byte* const data =
            reach(first + (line * lines.row_stride + start * lines.column_stride) * bytes, length * bytes, writes);
        for (int64_t index = 0; index < length; ++index)
          is_by_columns ? visit(start + index, line, data + index * bytes)
                        : visit(line, start + index, data + index * bytes);
      }
  }

  std::byte* reach(uint64_t address, uint64_t bytes, bool writes) {
    Allocation* const allocation = runtime_.memory.find(address);
    if (allocation == nullptr || !allocation->contains(address, bytes)) {
      const Allocation* const near = runtime_.memory.nearest(address);
      report("out of bounds", near != nullptr ? near->describe(address) : "an address that is not in device memory",
             std::format("{} {} {} bytes from there", name_, writes ? "writes" : "reads", bytes));
      throw Abandoned{};
    }
    const uint64_t offset = address - allocation->address;
    if (writes)
      allocation->define(offset, bytes);
    else if (runtime_.settings.checks.uninitialised && allocation->read_undefined(offset, bytes, nullptr))
      report("uninitialised read", allocation->describe(address),
             std::format("nothing has written some of the {} bytes from there, and {} reads them", bytes, name_));
    touches_.push_back({address, bytes, writes});
    return allocation->data + offset;
  }

  void report(std::string_view kind, const std::string& subject, const std::string& deed) {
    if (!std::exchange(has_finding_, true))
      tell(kind, 0, 0, [&] { return std::format(": {}\n  {}", subject, deed); }, name_);
  }

  Values read(const MatrixView& view) {
    Values values{view.rows, view.columns};
    for_each_element(view, false, [&, type = type_of(view.type)](int64_t row, int64_t column, const std::byte* data) {
      values(row, column) = value_at(data, type);
    });
    return values;
  }

  Values read(const Factor& factor) { return factor.stored ? read(*factor.stored) : Values{1, 1, {factor.value}}; }

  void write(const MatrixView& view, Values values) {
    for_each_element(view, true, [&, type = type_of(view.type)](int64_t row, int64_t column, std::byte* data) {
      const uint64_t bits = bits_for(values(row, column), type);
      std::memcpy(data, &bits, bytes_of(type));
    });
  }

  /// The fast modes round floats before they multiply them.
  Values read_operand(const MatrixView& view) {
    Values values = read(view);
    const cublasComputeType_t compute = gemm_.compute;
    const Type narrow = compute == CUBLAS_COMPUTE_32F_FAST_TF32  ? Type::tf32
                        : compute == CUBLAS_COMPUTE_32F_FAST_16F ? Type::f16
                                                                 : Type::bf16;
    if (view.type == CUDA_R_32F && compute >= CUBLAS_COMPUTE_32F_FAST_16F && compute <= CUBLAS_COMPUTE_32F_FAST_TF32)
      for (double& value : values.all)
        value = to_double(format_of(narrow), from_double(format_of(narrow), value));
    return values;
  }

  void write_sums(const std::optional<MatrixView>& view, Values& values, bool are_of_columns) {
    if (!view)
      return;
    Values sums{view->rows, 1};
    for (int64_t row = 0; row < values.rows; ++row)
      for (int64_t column = 0; column < values.columns; ++column)
        sums(are_of_columns ? column : row, 0) += values(row, column);
    write(*view, sums);
  }

  void activate(Values& d) {
    using enum Gemm::Activation;
    Values inputs = gemm_.activation == gelu_gradient ? read(*gemm_.before_activation) : Values{0, 0};
    if (gemm_.activation == gelu && gemm_.before_activation)
      write(*gemm_.before_activation, d);
    for (std::size_t at = 0; at < d.all.size() && gemm_.activation != none; ++at) {
      const double x = gemm_.activation == gelu_gradient ? inputs.all[at] : d.all[at];
      const double t = gelu_tanh(x);
      const double slope =
          (1 + t) / 2 + x * (1 - t * t) * std::sqrt(2 / std::numbers::pi) * (1 + 3 * 0.044715 * x * x) / 2;
      d.all[at] = gemm_.activation == relu   ? std::max(x, 0.0)
                  : gemm_.activation == gelu ? x * (1 + t) / 2
                                             : d.all[at] * slope;
    }
  }

  void run_batch() {
    Values a = read_operand(gemm_.a);
    Values b = read_operand(gemm_.b);
    const cudaDataType sum_type = scale_type_of(gemm_.compute);
    Values d = sum_type == CUDA_R_64F || sum_type == CUDA_R_32I ? product_of<double>(a, b) : product_of<float>(a, b);
    Values alpha = read(gemm_.alpha);
    Values a_scale = read(gemm_.a_scale);
    Values b_scale = read(gemm_.b_scale);
    const double beta = read(gemm_.beta)(0, 0) * read(gemm_.c_scale)(0, 0);
    Values c = beta != 0 ? read(gemm_.c) : Values{1, 1};
    Values bias = gemm_.bias ? read(*gemm_.bias) : Values{1, 1};
    for (int64_t row = 0; row < d.rows; ++row)
      for (int64_t column = 0; column < d.columns; ++column)
        d(row, column) = alpha(row, 0) * a_scale(row, 0) * b_scale(0, column) * d(row, column) + beta * c(row, column) +
                         bias(row, 0);
    activate(d);
    write_sums(gemm_.sums_of_a, a, false);
    write_sums(gemm_.sums_of_b, b, true);
    write_sums(gemm_.sums_of_d, d, false);
    for (const double scale = read(gemm_.d_scale)(0, 0); double& value : d.all) {
      largest_ = std::max(largest_, std::abs(value));
      value *= scale;
    }
    write(gemm_.d, std::move(d));
  }

  Runtime& runtime_;
  const Gemm& gemm_;
  const std::string& name_;
  std::vector<Touch>& touches_;
  int64_t batch_ = 0;
  double largest_ = 0;
  bool has_finding_ = false;
};

} // namespace

Factor factor_at(const void* pointer, cudaDataType type, bool is_on_device) {
  require(pointer != nullptr);
  return is_on_device ? Factor{1, MatrixView{address_of(pointer), type}}
                      : Factor{value_at(static_cast<const std::byte*>(pointer), type_of(type))};
}

cudaDataType scale_type_of(cublasComputeType_t compute) {
  switch (compute) {
  case CUBLAS_COMPUTE_16F:
  case CUBLAS_COMPUTE_16F_PEDANTIC: return CUDA_R_16F;
  case CUBLAS_COMPUTE_64F:
  case CUBLAS_COMPUTE_64F_PEDANTIC: return CUDA_R_64F;
  case CUBLAS_COMPUTE_32I:
  case CUBLAS_COMPUTE_32I_PEDANTIC: return CUDA_R_32I;
  default: return CUDA_R_32F;
  }
}

cublasStatus_t cublas_api(const std::function<void(Runtime&)>& body) {
  const cudaError_t last_error = Runtime::last_error;
  const cudaError_t error = api(body);
  Runtime::last_error = last_error;
  switch (error) {
  case cudaSuccess: return CUBLAS_STATUS_SUCCESS;
  case cudaErrorInvalidValue: return CUBLAS_STATUS_INVALID_VALUE;
  case cudaErrorNotSupported: return CUBLAS_STATUS_NOT_SUPPORTED;
  case cudaErrorNoDevice:
  case cudaErrorInitializationError: return CUBLAS_STATUS_NOT_INITIALIZED;
  default: return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

void submit_gemm(Runtime& runtime, cudaStream_t stream, const Gemm& gemm, const std::string& name) {
  require(std::min({gemm.d.rows, gemm.d.columns, gemm.a.columns, gemm.batches}) >= 0);
  require(gemm.a.rows == gemm.d.rows && gemm.b.columns == gemm.d.columns && gemm.a.columns == gemm.b.rows &&
          gemm.c.rows == gemm.d.rows && gemm.c.columns == gemm.d.columns);
  for (const MatrixView& view :
       {gemm.a, gemm.b, gemm.c, gemm.d, gemm.bias.value_or(gemm.d), gemm.before_activation.value_or(gemm.d)})
    type_of(view.type);
  if (gemm.d.rows > 0 && gemm.d.columns > 0)
    runtime.streams.submit(runtime.stream(stream), {name, [=, &runtime](std::vector<Touch>& touches) {
                                                      GemmRun{runtime, gemm, name, touches}.run();
                                                    }});
}

} // namespace weft::machine
