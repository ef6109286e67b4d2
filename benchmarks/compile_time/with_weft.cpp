// The same small kernel test as with_thrust.cu.
import weft;

int main() {
  const weft::Extent shape{67, 131};
  weft::Tensor<float, 2> input{shape};
  weft::Tensor<float, 2> actual{shape};
  weft::Tensor<float, 2> expected{shape};
  weft::fill_random(input, weft::Uniform{-1, 1}, weft::Seed{1});
  weft::tensor_foreach(shape, [in = input.view(), out = actual.view()](const auto& at) { out[at] = in[at] + in[at]; });
  weft::transform_tensor(input, expected, [](float x) { return 2 * x; });
  return weft::compare(actual, expected, weft::Tolerance{.absolute = 1e-6}).passed() ? 0 : 1;
}
