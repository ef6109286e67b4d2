// One call of a reference: a folder that holds its operands and options as .npy files of doubles. The values and the
// bounds are saved beside them, and so is the verdict on each result in `actuals`.
#pragma once
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>
import weft;

namespace verdicts {

using weft::DataType;
using weft::Extent;
using weft::Index;

class Case {
public:
  explicit Case(const char* folder) : folder_{folder} {}

  [[nodiscard]] std::string name() const { return folder_.filename(); }
  [[nodiscard]] bool has(const std::string& name) const { return std::filesystem::exists(path_of(name)); }

  /// It stands for a tensor of `<name>_type`, or else of `operand_type`.
  template <std::size_t Rank>
  [[nodiscard]] auto operand(const std::string& name) const {
    const auto tensor =
        std::make_shared<weft::Tensor<double, Rank>>(weft::to_device(weft::load_npy<double, Rank>(path_of(name))));
    operands_.push_back(tensor);
    weft::detail::Widened<weft::TensorView<double, Rank>> widened{tensor->view(), DataType::float64};
    read(has(name + "_type") ? name + "_type" : "operand_type", widened.original);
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

  /// Saves `reference(options)`, or the `part` of it if that is a tuple.
  template <class Options>
  void run(Options options, const auto& reference) const {
    read("input_type", options.precision.input);
    read("accumulator_type", options.precision.accumulator);
    read("output_type", options.precision.output);
    read("rounding", options.precision.accumulator.rounding);
    read("block", options.precision.block);
    save(reference(options));
  }

  /// The same, and also passes an epilogue if the case asks for it.
  void run_with_epilogue(const auto& options, const auto& reference) const {
    run(options, [&](const auto& chosen) {
      return !has("epilogue") ? reference(chosen) : reference(chosen, [](double value, const auto& index) {
        return (value > 0 ? 3 * value : value) + static_cast<double>(index[1]);
      });
    });
  }

private:
  using Numbers = weft::Tensor<double, 1, weft::HostSpace>;

  template <std::size_t Rank>
  void save(const weft::Reference<Rank>& result) const {
    weft::save_npy(path_of("values"), result.values);
    weft::save_npy(path_of("bounds"), result.bounds);
    if (has("actuals"))
      judge(result);
  }

  template <class... Parts>
  void save(const std::tuple<Parts...>& results) const {
    int part = 0;
    read("part", part);
    std::apply([&](const auto&... each) { ((part-- == 0 ? save(each) : void()), ...); }, results);
  }

  /// Saves a row for each actual result: whether it passed, and its share of the bound.
  template <std::size_t Rank>
  void judge(const weft::Reference<Rank>& reference) const {
    const auto actuals = weft::load_npy<double, Rank + 1>(path_of("actuals"));
    weft::Tensor<double, 2, weft::HostSpace> verdicts{Extent{actuals.shape()[0], 2}};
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
        verdicts[{row, 1}] = result.share_of_allowance();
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
  template <class T>
  static void assign(const Numbers& numbers, std::optional<T>& option) {
    option = static_cast<T>(numbers[0]);
  }
  template <class T>
  static void assign(const Numbers& numbers, weft::List<T>& option) {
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

} // namespace verdicts
