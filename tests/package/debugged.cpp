#include <array>
import weft;

// Compiled without optimisation, where std::array checks its index.
bool debugged_kernel_works() {
  weft::Tensor<int, 1> values{weft::Extent{3}};
  weft::fill_tensor(values, [table = std::array{2, 3, 5}](const auto& index) { return table[index[0]]; });
  return weft::sum(values) == 10;
}
