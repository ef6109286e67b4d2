// Moves ResNet-50's activations from NCHW to padded NHWC, and verifies every element and all padding on the device.
#include <chrono>
#include <exception>
#include <format>
#include <iostream>
import weft;

namespace {

constexpr float padding_mark = -1;

/// Returns the number of wrong elements and changed padding.
weft::Index run(const weft::Extent<4>& shape, weft::TimingTable& table) {
  weft::Tensor<float, 4> nchw{shape};
  weft::Tensor<float, 4> nhwc{weft::Layout{shape, weft::NamedLayout{"NCHW", "NHWC", /*row_multiple=*/24}}};
  const auto value_at = [packed = nchw.layout()](const auto& index) {
    return static_cast<float>(packed(index) & 0xff'ffff);
  };
  weft::fill_tensor_buffer(nhwc, [](weft::Index) { return padding_mark; });

  const std::size_t bytes = nchw.buffer().size_bytes();
  const auto time = [](std::size_t moved, const auto& call) {
    return weft::measure({.bytes = moved, .min_repeats = 3, .time_limit = std::chrono::milliseconds{50}}, call);
  };
  const weft::Timing memset = time(bytes, [&] { weft::clear_tensor_buffer(nchw); });
  table.add(std::format("{} fill", shape), time(bytes, [&] { weft::fill_tensor(nchw, value_at); }), memset);
  weft::Tensor<float, 4> plain{shape};
  const weft::Timing memcpy = time(2 * bytes, [&] { weft::copy_tensor(nchw, plain); });
  table.add(std::format("{} to NHWC", shape), time(2 * bytes, [&] { weft::copy_tensor(nchw, nhwc); }), memcpy);

  weft::Tensor<int, 1> wrong{weft::Extent{1}};
  weft::clear_tensor_buffer(wrong);
  weft::tensor_foreach(shape, [moved = nhwc.view(), value_at, count = wrong.data()](const auto& index) {
    if (moved[index] != value_at(index))
      weft::atomic_add(count, 1);
  });
  const auto whole = weft::device_view(nhwc.data(), weft::Layout{weft::Extent{nhwc.buffer().size()}});
  const weft::Index marks = weft::count_if(whole, [](float value) { return value == padding_mark; });
  return weft::sum(wrong) + (whole.numel() - nhwc.numel() - marks);
}

} // namespace

int main() try {
  std::cout << std::format("weft on {}: {}\n", weft::Gpu::name, weft::device_info().name);
  weft::TimingTable table;
  weft::Index wrong = 0;
  for (const weft::Extent<4>& shape :
       {weft::Extent{32, 64, 112, 112}, {32, 256, 56, 56}, {32, 512, 28, 28}, {32, 1024, 14, 14}, {32, 2048, 7, 7}})
    wrong += run(shape, table);
  std::cout << table.text() << "The ceiling is memset for a fill, and memcpy for a move.\n"
            << (wrong == 0 ? "Every element and all padding are right.\n" : "Some elements are WRONG.\n");
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
