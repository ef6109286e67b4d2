// The C++ side of test_narrow_types.py. Arguments: a folder, with values.npy and in.safetensors.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>
import weft;

namespace {

/// Saves the values in each type of one byte, and each code of that type as a `float`.
void convert_all(const std::filesystem::path& folder) {
  const auto values = weft::to_device(weft::load_npy<float, 1>(folder / "values.npy"));
  for (std::size_t number = 0; number < weft::detail::data_type_count; ++number)
    weft::detail::visit_data_type(static_cast<weft::DataType>(number), [&]<class T>(T) {
      if constexpr (sizeof(T) == 1 && !std::integral<T>) {
        const std::string name = to_string(weft::data_type_of<T>);
        weft::Tensor<T, 1> narrow{values.shape()};
        weft::copy_tensor(values, narrow);
        weft::save_npy(folder / (name + ".npy"), narrow);
        const auto codes = weft::load_npy<T, 1>(folder / (name + ".codes.npy"));
        weft::Tensor<float, 1> wide{codes.shape()};
        weft::copy_tensor(codes, wide);
        weft::save_npy(folder / (name + ".floats.npy"), wide);
      }
    });
}

void save_again(const std::filesystem::path& from, const std::filesystem::path& to) {
  const weft::SafetensorsInfo info = weft::inspect_safetensors(from);
  std::vector<std::shared_ptr<void>> owners;
  std::vector<weft::NamedTensor> tensors;
  for (const weft::SafetensorInfo& tensor : info.tensors)
    weft::detail::visit_data_type(tensor.type.value(), [&]<class T>(T) {
      const auto loaded =
          std::make_shared<weft::Tensor<T, 2, weft::HostSpace>>(weft::load_safetensor<T, 2>(from, tensor.name));
      owners.push_back(loaded);
      tensors.emplace_back(tensor.name, *loaded);
    });
  weft::save_safetensors(to, tensors, info.metadata);
}

} // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argv[argc - 1];
  convert_all(folder);
  save_again(folder / "in.safetensors", folder / "out.safetensors");
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
