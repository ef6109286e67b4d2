// A test of several layers, whose compile time is that of the references' and the sums' templates.
import weft;

int main() {
  weft::Tensor<weft::Half, 2> x{weft::Extent{64, 64}};
  weft::Tensor<float, 2> y{x.shape()};
  weft::Tensor<weft::BFloat16, 4> image{weft::Extent{2, 2, 8, 8}};
  weft::Tensor<float, 1> weight{weft::Extent{64}};
  weft::fill_random(x, weft::Normal{}, weft::Seed{1});
  weft::fill_random(image, weft::Normal{}, weft::Seed{2});

  const bool are_right =
      weft::compare(y, weft::reference_gemm(x, x)).passed() && weft::compare(x, weft::reference_softmax(x)).passed() &&
      weft::compare(y, weft::reference_layer_norm(y, weight, weight)).passed() &&
      weft::compare(image, weft::reference_attention(image, image, image)).passed() &&
      weft::compare(image, weft::reference_convolution(image, image, weft::ConvolutionOptions<2>{})).passed();
  const auto rows = weft::sum(y, weft::Extent{1});
  const auto channels = weft::sum(image, weft::Extent{0, 2, 3});
  const auto columns = weft::sum(x, weft::Extent{0});
  return are_right && weft::sum(x) + weft::sum(rows) + weft::sum(channels) + weft::sum(columns) > 0 ? 0 : 1;
}
