// Makes each kernel that weft has as a template once, so that a GPU build that runs nothing still compiles them all.
// Those that the library compiles itself come with it.
#include <cstdint>
#include <functional>
import tests.support;
import weft;

using weft::Extent;
using weft::Tensor;

bool debugged_kernel_works();

int main() {
  Tensor<float, 4> x{Extent{2, 2, 4, 4}};
  Tensor<weft::Half, 4> narrow{x.shape()};
  Tensor<tests::Own<float>, 4> own{x.shape()};
  weft::fill_tensor(x, [](const auto& index) { return index[3]; });
  weft::tensor_foreach(x.shape(), [view = x.view()](const auto& index) { weft::atomic_add(&view[index], 1); });
  weft::transform_tensor(x, x, narrow, std::plus{});
  const auto sums = weft::sum(narrow, Extent{1});
  const bool reduces = weft::max_index(narrow) == Extent{0, 0, 0, 3} && weft::norm(sums) > 0 &&
                       weft::count_if(x, [](float value) { return value > 3; }) == 16 &&
                       weft::reduce_tensor(x, 0, std::plus{}) == 160;

  const auto row = weft::select(weft::select(weft::select(x, 0, 0), 0, 0), 0, 0);
  const auto same = [](const auto& reference) { return weft::compare(reference.values, reference).passed(); };
  const bool has_references =
      same(weft::reference_gemm(x, x)) && same(weft::reference_convolution(x, x)) &&
      same(weft::reference_convolution_input_gradient(x, weft::slice(weft::slice(x, 2, 0, 1), 3, 0, 1), x.shape())) &&
      same(weft::reference_convolution_weight_gradient(x, x, Extent{2, 2, 1, 1})) &&
      same(weft::reference_pooling(x, {})) && same(weft::reference_softmax(x)) &&
      same(weft::reference_layer_norm(x, row, row)) && same(weft::reference_attention(x, x, x)) &&
      same(weft::reference_transform([](double value) { return value; }, x));

  weft::fill_random(own, weft::Normal{}, weft::Seed{1});
  weft::copy_tensor(own, x);
  const weft::GuardedTensor<std::uint8_t, 1> guarded{"guarded", Extent{3}};
  return reduces && has_references && weft::compare(own, x).passed() && guarded.check_guards().passed() &&
                 debugged_kernel_works()
             ? 0
             : 1;
}
