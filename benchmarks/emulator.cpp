// Times __global__ functions on the emulator, unchecked and checked, beside a plain loop that does the same work.
// It also measures the checker's memory. Run it under `taskset -c 0` for the figures of one core.
#include "support/arguments.hpp"

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>
import weft;

namespace {

constexpr int tile = 16;

__global__ void tiled_gemm(const float* a, const float* b, float* c, int side) {
  __shared__ float left[tile][tile];
  __shared__ float right[tile][tile];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * tile + y;
  const int column = blockIdx.x * tile + x;
  float sum = 0;
  for (int first = 0; first < side; first += tile) {
    left[y][x] = a[row * side + first + x];
    right[y][x] = b[(first + y) * side + column];
    __syncthreads();
    for (int step = 0; step < tile; ++step)
      sum += left[y][step] * right[step][x];
    __syncthreads();
  }
  c[row * side + column] = sum;
}

__global__ void shuffled_sum(const int* in, int* total) {
  extern __shared__ int partial[];
  int sum = in[blockIdx.x * blockDim.x + threadIdx.x];
  for (int distance = warpSize / 2; distance > 0; distance /= 2)
    sum += __shfl_down(sum, distance);
  if (threadIdx.x % warpSize == 0)
    partial[threadIdx.x / warpSize] = sum;
  __syncthreads();
  if (threadIdx.x < blockDim.x / warpSize)
    atomicAdd(total, partial[threadIdx.x]);
}

/// Several threads read each input, and each output is read and written.
template <class T>
__global__ void add_neighbours(const T* in, T* out) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  out[at] = out[at] + in[at] + in[at + 1] + in[at + 2];
}

/// Returns the best of five.
double seconds_of(const auto& work) {
  double best = 1e9;
  for (int round = 0; round < 5; ++round) {
    weft::synchronize();
    const auto start = std::chrono::steady_clock::now();
    work();
    weft::synchronize();
    best = std::min(best, std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
  }
  return best;
}

void print_times(const char* name, int wave, const auto& launch, const auto& loop) {
  weft::set_emulation_options({.wave = wave, .checks = weft::KernelChecks::none()});
  const double unchecked = seconds_of(launch);
  weft::set_emulation_options({.wave = wave});
  const double checked = seconds_of(launch);
  const double plain = seconds_of(loop);
  std::printf("%-32s %9.3f %9.3f %9.3f %9.1f %9.1f\n", name, unchecked, checked, plain, unchecked / plain,
              checked / plain);
}

void time_gemm(const char* name, int side) {
  weft::Tensor<float, 2> a{weft::Extent{side, side}};
  weft::Tensor<float, 2> c{a.shape()};
  weft::Tensor<float, 2> expected{a.shape()};
  weft::fill_random(a, weft::UniformInteger{-4, 4}, weft::Seed{1});
  const auto product = [in = a.data(), side](const auto& index) {
    float sum = 0;
    for (int step = 0; step < side; ++step)
      sum += in[index[0] * side + step] * in[step * side + index[1]];
    return sum;
  };
  const dim3 grid(side / tile, side / tile);
  print_times(
      name, 32, [&] { tiled_gemm<<<grid, dim3(tile, tile)>>>(a.data(), a.data(), c.data(), side); },
      [&] { weft::fill_tensor(expected, product); });
  weft::check(weft::compare(c, expected).passed(), "the product is wrong");
}

void time_sum(const char* name, int wave) {
  constexpr int count = 1 << 22;
  weft::Tensor<int, 1> values{weft::Extent{count}};
  weft::Tensor<int, 1> total{weft::Extent{1}};
  weft::fill_tensor(values, 1);
  const auto launch = [&] {
    weft::clear_tensor_buffer(total);
    shuffled_sum<<<count / 256, 256, 256 / wave * sizeof(int)>>>(values.data(), total.data());
  };
  print_times(name, wave, launch, [&] { return weft::sum(values); });
  weft::check(weft::sum(total) == count, "the sum is wrong");
}

long peak_kilobytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/// In a process of its own, whose peak nothing else has raised. No stream may have started.
template <class T>
void print_memory(const char* name) {
  constexpr int count = 1 << 23;
  if (const pid_t child = fork(); child != 0) {
    waitpid(child, nullptr, 0);
    return;
  }
  weft::Tensor<T, 1> in{weft::Extent{count + 2}};
  weft::Tensor<T, 1> out{weft::Extent{count}};
  weft::clear_tensor_buffer(in);
  weft::clear_tensor_buffer(out);
  weft::synchronize();
  const long before = peak_kilobytes();
  add_neighbours<<<count / 256, 256>>>(in.data(), out.data());
  weft::synchronize();
  const auto added = static_cast<double>(peak_kilobytes() - before) * 1024;
  std::printf("The checker's memory for %s: %.1f times that touched\n", name, added / (2.0 * count * sizeof(T)));
  std::fflush(stdout);
  _exit(0);
}

} // namespace

int main(int argc, char** argv) {
  return benchmarks::run(argc, argv, "Times __global__ functions on the emulator, beside plain loops.", {}, [] {
    print_memory<float>("float");
    print_memory<__half>("half");
    print_memory<char>("bytes");
    std::printf("\nSeconds on %d cores %22s %9s %9s %19s\n", weft::detail::cpu_thread_count(), "unchecked", "checked",
                "loop", "each / loop");
    time_gemm("tiled GEMM, 256 cubed", 256);
    time_gemm("tiled GEMM, 512 cubed", 512);
    time_sum("sum of 2^22, waves of 32", 32);
    time_sum("sum of 2^22, waves of 64", 64);
  });
}
