// Runs references for verdicts.py and for the Python tests. Each argument is a folder that is named for a reference and
// holds its operands and options as .npy files of doubles. The values and the bounds are saved beside them, and so is
// the verdict on each result in `actuals`.
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>
import weft;

namespace {

using weft::DataType;
using weft::Extent;
using weft::Index;

class Case {
public:
  explicit Case(const char* folder) : folder_{folder} {}

  [[nodiscard]] bool has(const std::string& name) const { return std::filesystem::exists(path_of(name)); }

  /// It stands for a tensor of `operand_type`, so that one kernel serves every type.
  template <std::size_t Rank>
  [[nodiscard]] auto operand(const std::string& name) const {
    const auto tensor =
        std::make_shared<weft::Tensor<double, Rank>>(weft::to_device(weft::load_npy<double, Rank>(path_of(name))));
    operands_.push_back(tensor);
    weft::detail::Widened<weft::TensorView<double, Rank>> widened{tensor->view(), DataType::float64};
    read("operand_type", widened.original);
    return widened;
  }

  /// Leaves the option at weft's default if the case does not give it.
  template <class T>
  void read(const std::string& name, T& option) const {
    if (has(name))
      assign(weft::load_npy<double, 1>(path_of(name)), option);
  }

  template <std::size_t Rank>
  [[nodiscard]] Extent<Rank> shape(const std::string& name) const {
    Extent<Rank> lengths;
    read(name, lengths);
    return lengths;
  }

  /// Computes `reference(options[, epilogue])` and saves it.
  template <class Options>
  void run(Options options, const auto& reference) const {
    read("input_type", options.precision.input);
    read("accumulator_type", options.precision.accumulator);
    read("output_type", options.precision.output);
    read("rounding", options.precision.accumulator.rounding);
    read("block", options.precision.block);
    const auto save = [&](const auto& result) {
      weft::save_npy(path_of("values"), result.values);
      weft::save_npy(path_of("bounds"), result.bounds);
      if (has("actuals"))
        judge(result);
    };
    if (has("epilogue"))
      save(reference(options, [](double value, const auto& index) {
        return (value > 0 ? 3 * value : value) + static_cast<double>(index[1]);
      }));
    else
      save(reference(options));
  }

private:
  using Numbers = weft::Tensor<double, 1, weft::HostSpace>;

  /// Saves a row for each actual result: whether it passed, whether that is conclusive, and its share of the bound.
  template <std::size_t Rank>
  void judge(const weft::Reference<Rank>& reference) const {
    const auto actuals = weft::load_npy<double, Rank + 1>(path_of("actuals"));
    weft::Tensor<double, 2, weft::HostSpace> verdicts{Extent{actuals.shape()[0], 3}};
    DataType type = DataType::float32;
    read("actual_type", type);
    const auto judge_as = [&]<class T>(T) {
      if (type != weft::data_type_of<T>)
        return false;
      weft::Tensor<T, Rank> actual{reference.values.shape()};
      for (Index row = 0; row < actuals.shape()[0]; ++row) {
        weft::copy_tensor(weft::select(actuals, 0, row), actual);
        const auto result = weft::compare(actual, reference);
        verdicts[{row, 0}] = result.passed();
        verdicts[{row, 1}] = result.conclusive();
        verdicts[{row, 2}] = result.share_of_allowance();
      }
      return true;
    };
    weft::check(judge_as(float{}) || judge_as(weft::Half{}) || judge_as(weft::BFloat16{}) || judge_as(std::int32_t{}),
                "cannot judge {}", to_string(type));
    weft::save_npy(path_of("verdicts"), verdicts);
  }

  /// The formats that have a name, and no `DataType`, are -1 and -2.
  static void assign(const Numbers& numbers, weft::NumberFormat& option) {
    const auto code = static_cast<int>(numbers[0]);
    option = code == -1   ? weft::tf32
             : code == -2 ? weft::hopper_fp8_accumulator
                          : weft::NumberFormat{static_cast<DataType>(code)};
  }
  template <class T>
  static void assign(const Numbers& numbers, T& option) {
    option = static_cast<T>(numbers[0]);
  }
  static void assign(const Numbers& numbers, std::optional<double>& option) { option = numbers[0]; }
  static void assign(const Numbers& numbers, std::vector<Index>& option) {
    option.assign(numbers.data(), numbers.data() + numbers.numel());
  }
  template <std::size_t Rank>
  static void assign(const Numbers& numbers, Extent<Rank>& option) {
    for (std::size_t axis = 0; axis < Rank; ++axis)
      option[axis] = static_cast<Index>(numbers[axis]);
  }

  [[nodiscard]] std::filesystem::path path_of(const std::string& name) const { return folder_ / (name + ".npy"); }

  std::filesystem::path folder_;
  mutable std::vector<std::shared_ptr<void>> operands_;
};

void read_window(const Case& given, auto& options) {
  given.read("stride", options.stride);
  given.read("left_padding", options.left_padding);
  given.read("right_padding", options.right_padding);
  given.read("dilation", options.dilation);
}

template <std::size_t Axes>
weft::ConvolutionOptions<Axes> convolution_options(const Case& given) {
  weft::ConvolutionOptions<Axes> options;
  read_window(given, options);
  given.read("groups", options.groups);
  return options;
}

void gemm(const Case& given) {
  weft::GemmOptions options;
  given.read("alpha", options.alpha);
  given.read("beta", options.beta);
  const auto a = given.operand<3>("a");
  const auto b = given.operand<3>("b");
  if (given.has("c"))
    given.run(options, [&](const auto&... rest) { return weft::reference_gemm(a, b, given.operand<3>("c"), rest...); });
  else
    given.run(options, [&](const auto& chosen, const auto&...) { return weft::reference_gemm(a, b, chosen); });
}

void pooling(const Case& given) {
  weft::PoolingOptions<2> options{.window = given.shape<2>("window")};
  given.read("kind", options.kind);
  given.read("ceil_mode", options.ceil_mode);
  read_window(given, options);
  given.run(options, [&](const auto&... rest) { return weft::reference_pooling(given.operand<4>("x"), rest...); });
}

void softmax(const Case& given) {
  weft::SoftmaxOptions options;
  given.read("axis", options.axis);
  given.run(options, [&](const auto&... rest) { return weft::reference_softmax(given.operand<3>("x"), rest...); });
}

template <std::size_t Axes>
void layer_norm(const Case& given) {
  weft::LayerNormOptions options;
  given.read("epsilon", options.epsilon);
  given.run(options, [&](const auto&... rest) {
    return weft::reference_layer_norm(given.operand<3>("x"), given.operand<Axes>("scale"), given.operand<Axes>("shift"),
                                      rest...);
  });
}

void attention(const Case& given) {
  weft::AttentionOptions options;
  given.read("scale", options.scale);
  given.read("causal", options.causal);
  given.read("query_lengths", options.query_lengths);
  given.read("key_lengths", options.key_lengths);
  const auto q = given.operand<4>("q");
  const auto k = given.operand<4>("k");
  const auto v = given.operand<4>("v");
  if (given.has("bias"))
    given.run(options, [&](const auto&... rest) {
      return weft::reference_attention(q, k, v, given.operand<4>("bias"), rest...);
    });
  else
    given.run(options, [&](const auto& chosen, const auto&...) { return weft::reference_attention(q, k, v, chosen); });
}

void run(const std::string& name, const Case& given) {
  const auto x = [&] { return given.operand<4>("x"); };
  const auto w = [&] { return given.operand<4>("w"); };
  const auto dy = [&] { return given.operand<4>("dy"); };
  if (name == "gemm")
    gemm(given);
  else if (name == "convolution")
    given.run(convolution_options<2>(given),
              [&](const auto&... rest) { return weft::reference_convolution(x(), w(), rest...); });
  else if (name == "convolution_1d")
    given.run(convolution_options<1>(given), [&](const auto& chosen, const auto&...) {
      return weft::reference_convolution(given.operand<3>("x"), given.operand<3>("w"), chosen);
    });
  else if (name == "input_gradient")
    given.run(convolution_options<2>(given), [&](const auto&... rest) {
      return weft::reference_convolution_input_gradient(dy(), w(), given.shape<4>("shape"), rest...);
    });
  else if (name == "weight_gradient")
    given.run(convolution_options<2>(given), [&](const auto&... rest) {
      return weft::reference_convolution_weight_gradient(dy(), x(), given.shape<4>("shape"), rest...);
    });
  else if (name == "pooling")
    pooling(given);
  else if (name == "softmax")
    softmax(given);
  else if (name == "layer_norm")
    layer_norm<1>(given);
  else if (name == "layer_norm_2d")
    layer_norm<2>(given);
  else if (name == "attention")
    attention(given);
  else
    weft::check(false, "there is no reference {}", name);
}

} // namespace

int main(int argc, char** argv) try {
  for (int at = 1; at < argc; ++at)
    run(std::filesystem::path{argv[at]}.filename(), Case{argv[at]});
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
