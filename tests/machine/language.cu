// What a kernel may do besides arithmetic. It passes on a card too.
#include "expect.hpp"

#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <array>
#include <cstring>

namespace {

__managed__ int results[128];
__device__ int primes[] = {2, 3, 5, 7};
__device__ int* third_prime = primes + 2;

void finish() { EXPECT(cudaDeviceSynchronize() == cudaSuccess && cudaGetLastError() == cudaSuccess); }

__device__ __noinline__ int2 fibonacci(int n) {
  if (n == 0)
    return {0, 1};
  volatile int scratch[2] = {n, 0};
  const int2 before = fibonacci(n - 1);
  return {before.y, before.x + before.y + scratch[n > 100 ? 0 : 1]};
}

struct Shape {
  __device__ virtual int corners() const = 0;
};
struct Triangle : Shape {
  __device__ int corners() const override { return 3; }
};
struct Square : Shape {
  __device__ int corners() const override { return 4; }
};

__device__ __noinline__ int corners_of(const Shape& shape) { return shape.corners(); }
__device__ __noinline__ int read_through(const int* anywhere) { return *anywhere; }

__global__ void calls(const __grid_constant__ int argument) {
  __shared__ int in_shared;
  const int lane = static_cast<int>(threadIdx.x);
  in_shared = 20;
  __syncthreads();
  const int in_local = 30 + argument;
  const int* const places[] = {third_prime, &in_shared, &in_local, &argument};
  results[lane] = fibonacci(lane % 12).x;
  results[32 + lane] = lane % 2 == 0 ? corners_of(Triangle{}) : corners_of(Square{});
  results[64 + lane] = read_through(places[lane % 4]);
}

__device__ __noinline__ int exchange(int value) { return __shfl_xor_sync(~0U, value, 1); }

/// The lanes meet at two different instructions, and in two calls.
__global__ void meet_apart() {
  const int lane = static_cast<int>(threadIdx.x);
  if (lane % 2 == 0)
    results[lane] = __shfl_xor_sync(~0U, lane * 2, 1);
  else
    results[32 + lane] = exchange(lane * 3);
}

__global__ void use_heap(int** blocks, bool frees) {
  if (frees) {
    results[threadIdx.x] = blocks[31 - threadIdx.x][3];
    __syncthreads();
    free(blocks[threadIdx.x]);
  } else {
    blocks[threadIdx.x] = static_cast<int*>(malloc(4 * sizeof(int)));
    blocks[threadIdx.x][3] = static_cast<int>(threadIdx.x);
  }
}

__global__ void print() { results[0] = printf("%5.2f|%-4d|%s|%llx|%c|%%\n", 1.5F, -7, "text", 1ULL << 40, 'x'); }

__global__ void __cluster_dims__(4) pass_round_a_cluster() {
  __shared__ int received;
  const cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  cluster.sync();
  *cluster.map_shared_rank(&received, (cluster.block_rank() + 1) % 4) = static_cast<int>(blockIdx.x);
  cluster.sync();
  results[blockIdx.x] = received;
}

__global__ void sample(cudaTextureObject_t texture, cudaSurfaceObject_t surface) {
  const float places[][2] = {{0.125F, 0.25F}, {0.25F, 0.25F}, {0.3F, 0.6F}, {1.125F, 7.0F}};
  results[threadIdx.x] = static_cast<int>(1024 * tex2D<float>(texture, places[threadIdx.x][0], places[threadIdx.x][1]));
  results[4 + threadIdx.x] =
      static_cast<int>(surf2Dread<float>(surface, static_cast<int>(threadIdx.x) * 8, 1, cudaBoundaryModeZero));
}

void test_textures() {
  const float texels[2][4] = {{0, 1, 2, 3}, {4, 5, 6, 7}};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource{};
  cudaMallocArray(&resource.res.array.array, &format, 4, 2, cudaArraySurfaceLoadStore);
  cudaMemcpy2DToArray(resource.res.array.array, 0, 0, texels, sizeof texels[0], sizeof texels[0], 2,
                      cudaMemcpyHostToDevice);
  cudaTextureDesc options{};
  options.addressMode[1] = cudaAddressModeClamp;
  options.filterMode = cudaFilterModeLinear;
  options.normalizedCoords = 1;
  cudaTextureObject_t texture = 0;
  cudaSurfaceObject_t surface = 0;
  cudaCreateTextureObject(&texture, &resource, &options, nullptr);
  cudaCreateSurfaceObject(&surface, &resource);
  sample<<<1, 4>>>(texture, surface);
  finish();
  const std::array expected{0, 512, 3580, 4096, 4, 6, 0, 0};
  EXPECT(std::memcmp(results, expected.data(), sizeof expected) == 0);
}

} // namespace

int main() {
  calls<<<1, 32>>>(9);
  finish();
  EXPECT(results[11] == 89 && results[13] == 1 && results[32] == 3 && results[33] == 4);
  EXPECT(results[64] == 5 && results[65] == 20 && results[66] == 39 && results[67] == 9);

  meet_apart<<<1, 32>>>();
  finish();
  EXPECT(results[4] == 15 && results[32 + 5] == 8);

  int** blocks = nullptr;
  cudaMalloc(&blocks, 32 * sizeof(int*));
  use_heap<<<1, 32>>>(blocks, false);
  use_heap<<<1, 32>>>(blocks, true);
  finish();
  EXPECT(results[1] == 30);

  print<<<1, 1>>>();
  finish();
  EXPECT(results[0] == 5);

  pass_round_a_cluster<<<8, 1>>>();
  finish();
  EXPECT(results[0] == 3 && results[1] == 0 && results[4] == 7);
  test_textures();
}
