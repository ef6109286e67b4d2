// A small residual network on host tensors, with the application's hooks making every allocation.
// Given a folder, it saves its image, weights and output there.
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <format>
#include <iostream>
#include <map>
#include <string>
#include <vector>
import weft;

namespace {

using weft::Extent;
using Activations = weft::Tensor<double, 4, weft::HostSpace>;

class Network {
public:
  explicit Network(std::filesystem::path folder) : folder_{std::move(folder)} {}

  std::vector<double, weft::Allocator<double>> classify() {
    constexpr auto relu = [](double value, const auto&) { return value < 0 ? 0 : value; };
    constexpr weft::ConvolutionOptions<2> same{.left_padding = {1, 1}, .right_padding = {1, 1}};
    weft::ConvolutionOptions<2> halving = same;
    halving.stride = {2, 2};

    const Activations image = drawn("image", Extent{1, 3, 32, 32});
    Activations x = weft::reference_convolution(image, drawn("stem", Extent{8, 3, 3, 3}), halving, relu).values;
    x = weft::reference_pooling(x, {}).values;
    for (const std::string block : {"0", "1"}) {
      const auto inner = weft::reference_convolution(x, drawn("first" + block, Extent{8, 8, 3, 3}), same, relu);
      const auto add_shortcut = [shortcut = x.view(), relu](double value, const auto& at) {
        return relu(value + shortcut[at], at);
      };
      x = weft::reference_convolution(inner.values, drawn("second" + block, Extent{8, 8, 3, 3}), same, add_shortcut)
              .values;
    }
    x = weft::reference_pooling(x, {.kind = weft::Pooling::average, .window = {8, 8}}).values;
    const auto scores = weft::reference_gemm(weft::reshape(x, Extent{1, 8}), drawn("classes", Extent{8, 10}));
    const auto output = weft::reference_softmax(scores.values).values;
    save("output", output);
    return {output.buffer().begin(), output.buffer().end()};
  }

private:
  template <std::size_t Rank>
  weft::Tensor<double, Rank, weft::HostSpace> drawn(const std::string& name, const Extent<Rank>& shape) {
    weft::Tensor<double, Rank, weft::HostSpace> tensor{shape};
    weft::fill_random(tensor, weft::Normal{0, 0.25}, weft::Seed{1, sequence_++});
    save(name, tensor);
    return tensor;
  }

  void save(const std::string& name, const auto& tensor) const {
    if (!folder_.empty())
      weft::save_npy(folder_ / ("net_" + name + ".npy"), tensor);
  }

  std::filesystem::path folder_;
  std::uint64_t sequence_ = 0;
};

} // namespace

int main(int argc, char** argv) try {
  std::map<void*, std::size_t> live;
  int mallocs = 0;
  int memaligns = 0;
  int frees = 0;
  const auto noted = [&](void* block, std::size_t bytes, int& calls) {
    ++calls;
    return live.emplace(block, bytes).first->first;
  };
  weft::set_host_hooks({.malloc = [&](std::size_t bytes) { return noted(std::malloc(bytes), bytes, mallocs); },
                        .free = [&](void* block) { frees += static_cast<int>(live.erase(block)), std::free(block); },
                        .memalign =
                            [&](std::size_t alignment, std::size_t bytes) {
                              return noted(std::aligned_alloc(alignment, weft::round_up(bytes, alignment)), bytes,
                                           memaligns);
                            }});
  for (const double probability : Network{argc > 1 ? argv[1] : ""}.classify())
    std::cout << std::format("{:.4f} ", probability);
  weft::clear_host_hooks();

  std::cout << std::format("\n{} malloc, {} memalign, {} free; {} blocks not returned\n", mallocs, memaligns, frees,
                           live.size());
  return mallocs > 0 && memaligns > 0 && frees > 0 && live.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
