// The same small kernel test as with_weft.cpp.
#include <thrust/device_vector.h>
#include <thrust/equal.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/random.h>
#include <thrust/tabulate.h>
#include <thrust/transform.h>

int main() {
  constexpr int count = 67 * 131;
  thrust::device_vector<float> input(count);
  thrust::device_vector<float> actual(count);
  thrust::device_vector<float> expected(count);
  thrust::tabulate(input.begin(), input.end(), [] __host__ __device__(int at) {
    thrust::default_random_engine engine{1};
    engine.discard(at);
    return thrust::uniform_real_distribution<float>{-1, 1}(engine);
  });
  thrust::for_each_n(
      thrust::counting_iterator<int>{0}, count,
      [in = input.data().get(), out = actual.data().get()] __device__(int at) { out[at] = in[at] + in[at]; });
  thrust::transform(input.begin(), input.end(), expected.begin(), [] __host__ __device__(float x) { return 2 * x; });
  const auto close = [] __host__ __device__(float a, float e) { return fabsf(a - e) <= 1e-6F; };
  return thrust::equal(actual.begin(), actual.end(), expected.begin(), close) ? 0 : 1;
}
