// The C++ side of the Python tests: loads their .npy files, and saves weft's answers beside them.
#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>
import weft;

namespace {

/// Saves a file again, with whatever type it holds.
template <std::size_t Rank>
void round_trip(const std::filesystem::path& path) {
  weft::detail::visit_data_type(weft::inspect_npy(path).type,
                                [&]<class T>(T) { weft::save_npy(path, weft::load_npy<T, Rank>(path)); });
}

void run_references(const std::filesystem::path& folder) {
  const auto load = [&](const std::string& name) {
    return weft::to_device(weft::load_npy<double, 4>(folder / (name + ".npy")));
  };
  const auto save = [&](const std::string& name, const auto& result) {
    weft::save_npy(folder / (name + ".values.npy"), result.values);
    weft::save_npy(folder / (name + ".bounds.npy"), result.bounds);
  };
  const auto x = load("x");
  const auto w = load("w");
  const auto dy = load("dy");
  const auto q = load("q");
  const auto k = load("k");
  const auto v = load("v");
  const auto bias = load("bias");

  save("gemm", weft::reference_gemm(k, weft::transpose(v, 2, 3), load("c"), {.alpha = 0.5, .beta = -2}));
  const weft::ConvolutionOptions<2> options{
      .stride = {2, 1}, .left_padding = {1, 2}, .right_padding = {0, 3}, .dilation = {1, 2}, .groups = 2};
  save("convolution", weft::reference_convolution(x, w, options));
  save("input_gradient", weft::reference_convolution_input_gradient(dy, w, x.shape(), options));
  save("weight_gradient", weft::reference_convolution_weight_gradient(dy, x, w.shape(), options));
  save("convolution_1d", weft::reference_convolution(weft::select(x, 2, 0), weft::select(w, 2, 0), {.groups = 2}));
  for (const auto kind : {weft::Pooling::max, weft::Pooling::average, weft::Pooling::average_with_padding})
    save("pooling_" + std::to_string(static_cast<int>(kind)),
         weft::reference_pooling(
             x, {.kind = kind, .window = {3, 2}, .stride = {2, 2}, .left_padding = {1, 1}, .right_padding = {1, 1}}));
  save("softmax", weft::reference_softmax(x, {.axis = 2}));
  const auto plane = [&](weft::Index channel) { return weft::select(weft::select(x, 0, 0), 0, channel); };
  save("layer_norm", weft::reference_layer_norm(x, plane(0), plane(1), {.epsilon = 1e-3}));
  save("attention", weft::reference_attention(q, k, v, bias, {.causal = weft::Causal::from_start}));
  save("attention_ragged", weft::reference_attention(q, k, v, bias, {0.3, weft::Causal::from_end, {5, 2}, {11, 4}}));
}

} // namespace

int main(int argc, char** argv) try {
  for (int at = 1; at < argc; ++at) {
    if (std::filesystem::is_directory(argv[at]))
      run_references(argv[at]);
    else if (weft::inspect_npy(argv[at]).shape.empty())
      round_trip<0>(argv[at]);
    else
      round_trip<2>(argv[at]);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
