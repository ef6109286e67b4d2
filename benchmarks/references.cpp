// The time of each reference, from the call until its result is ready. references.py sets PyTorch's beside it.
#include "support/arguments.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <format>
#include <iostream>
#include <string>
import weft;

namespace {

using weft::BFloat16;
using weft::Extent;
using weft::Index;
using weft::Tensor;

std::string wanted;

template <class T = BFloat16, class Space = weft::DeviceSpace, class... Lengths>
auto normal(Lengths... lengths) {
  static std::uint64_t seed = 0;
  Tensor<T, sizeof...(lengths), Space> values{Extent{lengths...}};
  weft::fill_random(values, weft::Normal{}, weft::Seed{++seed});
  return values;
}

Tensor<int, 1> numbers(Index count, Index below) {
  Tensor<int, 1> values{Extent{count}};
  weft::fill_tensor(values, [below](const Extent<1>& at) { return at[0] * 7919 % below; });
  return values;
}

/// Prints the median of five calls, after one to warm up.
void time(const std::string& name, const auto& reference) {
  if (name.find(wanted) == std::string::npos)
    return;
  std::array<double, 6> milliseconds{};
  for (double& elapsed : milliseconds) {
    weft::synchronize();
    const auto start = std::chrono::steady_clock::now();
    static_cast<void>(reference());
    weft::synchronize();
    elapsed = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(milliseconds.begin() + 1, milliseconds.end());
  std::cout << std::format("{}\t{:.3f}\n", name, milliseconds[3]) << std::flush;
}

void time_products() {
  const auto a = normal(4096, 4096);
  const auto b = normal(4096, 4096);
  time("GEMM of 4,096 cubed", [&] { return weft::reference_gemm(a, b); });
  time("GEMM, B transposed", [&] { return weft::reference_gemm(a, weft::transpose(b)); });
  time("GEMM, A transposed", [&] { return weft::reference_gemm(weft::transpose(a), b); });
  time("GEMM of 1 x 4,096 x 4,096", [&] { return weft::reference_gemm(weft::slice(a, 0, 0, 1), b); });
  const auto wide = normal(64, 1 << 20);
  const auto tall = normal(1 << 20, 64);
  time("GEMM of 64 x 64, K = 2^20", [&] { return weft::reference_gemm(wide, tall); });
  const auto tokens = normal(16384, 2048);
  const auto experts = normal(16, 2048, 1024);
  weft::GroupedGemmOptions groups;
  for (Index group = 0; group <= 16; ++group)
    groups.row_starts.push_back(group * group * 64);
  time("Grouped GEMM", [&] { return weft::reference_grouped_gemm(tokens, experts, groups); });

  const auto x = normal(32, 64, 56, 56);
  const auto last = normal(32, 56, 56, 64);
  const auto w = normal(64, 64, 3, 3);
  const weft::ConvolutionOptions<2> same{.left_padding = {1, 1}, .right_padding = {1, 1}};
  time("Convolution", [&] { return weft::reference_convolution(x, w, same); });
  time("Convolution, NHWC", [&] { return weft::reference_convolution(weft::permute(last, {0, 3, 1, 2}), w, same); });
  time("Convolution's input gradient",
       [&] { return weft::reference_convolution_input_gradient(x, w, x.shape(), same); });
  time("Convolution's weight gradient",
       [&] { return weft::reference_convolution_weight_gradient(x, x, w.shape(), same); });
  const auto image = normal(32, 64, 112, 112);
  time("Pooling", [&] {
    return weft::reference_pooling(
        image, {.window = {3, 3}, .stride = {2, 2}, .left_padding = {1, 1}, .right_padding = {1, 1}});
  });
}

void time_attention() {
  const weft::AttentionOptions causal{.causal = weft::Causal::from_end};
  const auto q = normal(1, 32, 4096, 128);
  const auto k = normal(1, 32, 4096, 128);
  time("Causal attention, 32 heads of 4,096", [&] { return weft::reference_attention(q, k, k, causal); });
  const auto halves = normal<weft::Half>(1, 32, 4096, 128);
  const auto half_keys = normal<weft::Half>(1, 32, 4096, 128);
  time("Causal attention in Half", [&] { return weft::reference_attention(halves, half_keys, half_keys, causal); });
  time("Attention's gradients", [&] { return weft::reference_attention_gradients(q, q, k, k, causal); });
  const auto one = normal(1, 1, 32768, 128);
  const auto other = normal(1, 1, 32768, 128);
  time("Causal attention, one head of 32,768", [&] { return weft::reference_attention(one, other, other, causal); });
  const auto cache = normal(1, 32, 32768, 128);
  time("Decoding, 32,768 keys", [&] { return weft::reference_attention(weft::slice(q, 2, 0, 1), cache, cache); });
}

void time_rows() {
  const auto logits = normal(64, 131072);
  time("Softmax of 64 x 131,072", [&] { return weft::reference_softmax(logits); });
  const auto x = normal(8192, 4096);
  const auto y = normal(8192, 4096);
  const auto weight = normal(4096);
  const auto per_row = normal(8192);
  const auto targets = numbers(8192, 4096);
  time("Softmax", [&] { return weft::reference_softmax(x); });
  time("Softmax along axis 0", [&] { return weft::reference_softmax(x, {.axis = 0}); });
  time("Softmax's gradient", [&] { return weft::reference_softmax_gradient(x, y); });
  time("Log-softmax", [&] { return weft::reference_log_softmax(x); });
  time("Cross-entropy", [&] { return weft::reference_cross_entropy(x, targets); });
  time("Cross-entropy's gradient", [&] { return weft::reference_cross_entropy_gradient(per_row, x, targets); });
  time("Layer norm", [&] { return weft::reference_layer_norm(x, weight, weight); });
  time("Layer norm, transposed", [&] { return weft::reference_layer_norm(weft::transpose(x), per_row, per_row); });
  time("Layer norm's gradients", [&] { return weft::reference_layer_norm_gradients(y, x, weight); });
  time("Group norm", [&] {
    return weft::reference_group_norm(weft::reshape(x, Extent{2, 4096, 4096}), weight, weight, {.groups = 32});
  });
  time("RMS norm", [&] { return weft::reference_rms_norm(x, weight); });
  time("RMS norm with a residual", [&] { return weft::reference_rms_norm(x, y, weight); });
  time("RMS norm's gradients", [&] { return weft::reference_rms_norm_gradients(y, x, weight); });
  time("ReLU", [&] { return weft::reference_activation(x, {weft::Activation::relu}); });
  time("GELU", [&] { return weft::reference_activation(x, {weft::Activation::gelu}); });
  time("GELU's gradient, by tanh",
       [&] { return weft::reference_activation_gradient(y, x, {weft::Activation::gelu_tanh}); });
  time("Gated SiLU", [&] { return weft::reference_gated_activation(x, y, {}); });
  time("Gated SiLU's gradients", [&] { return weft::reference_gated_activation_gradients(x, x, y, {}); });
  time("RoPE", [&] { return weft::reference_rope(weft::reshape(x, Extent{32, 8192, 128}), targets); });
  time("Scatter-add", [&] { return weft::reference_scatter_add(x, targets, per_row, {.rows = 4096}); });
  time("Prefix sum", [&] { return weft::reference_prefix_sum(x); });
}

} // namespace

int main(int argc, char** argv) {
  return benchmarks::run(argc, argv, "Times the references, in milliseconds.",
                         {{"--only", &wanted, "A part of the names to time"}}, [] {
                           const auto square = normal<float, weft::HostSpace>(1024, 1024);
                           time("GEMM of 1,024 cubed on the Cpu", [&] { return weft::reference_gemm(square, square); });
                           if (weft::Gpu::is_emulated)
                             return;
                           time_products();
                           time_attention();
                           time_rows();
                         });
}
