module weft.reference;
import weft.prelude.standard;
import weft.kernel;

namespace weft::detail {

void read_list(DynamicExecutor executor, const DynamicView& view, std::vector<double>& list) {
  const DynamicTensor doubles{packed_model(view.shape, DataType::float64), result_space(executor)};
  copy_view(executor, view, doubles.view());
  wait_for(executor);
  list.assign(doubles.view().data<const double>(), doubles.view().data<const double>() + view.numel());
}

void read_list(DynamicExecutor executor, const DynamicView& view, std::vector<Index>& list) {
  std::vector<double> values;
  read_list(executor, view, values);
  list = as_indices("a list of lengths or places", values);
}

void read_list(DynamicExecutor executor, const DynamicView& view, std::vector<std::vector<Index>>& list) {
  std::vector<Index> all;
  read_list(executor, view, all);
  list.clear();
  for (Index row = 0; row < view.shape[0]; ++row)
    list.emplace_back(all.begin() + row * view.shape[1], all.begin() + (row + 1) * view.shape[1]);
}

std::vector<Index> as_indices(const char* operation, std::span<const double> values) {
  std::vector<Index> numbers;
  numbers.reserve(values.size());
  for (const double value : values) {
    check(__builtin_fabs(value) <= 0x1p53 && value == static_cast<double>(static_cast<Index>(value)),
          "{}: {} is no index", operation, value);
    numbers.push_back(static_cast<Index>(value));
  }
  return numbers;
}

} // namespace weft::detail
