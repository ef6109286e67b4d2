// The kernels that run.py times. `kernels NAME SIZE ROUNDS` prints the least seconds of one, the bytes that it touches,
// and the process's peak of memory. It needs nothing of weft, so nvcc builds it too.
#include <cuda_runtime.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

namespace {

constexpr int tile = 16, block_threads = 256;
#ifdef __HIP__
constexpr auto all_lanes = ~0ULL;
#else
constexpr auto all_lanes = ~0U;
#endif

__device__ unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ unsigned scattered(unsigned number) { return number * 2654435761U; }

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
  int sum = in[thread_number()];
  for (int distance = warpSize / 2; distance > 0; distance /= 2)
    sum += __shfl_down_sync(all_lanes, sum, distance);
  if (threadIdx.x % warpSize == 0)
    partial[threadIdx.x / warpSize] = sum;
  __syncthreads();
  if (threadIdx.x < blockDim.x / warpSize)
    atomicAdd(total, partial[threadIdx.x]);
}

/// Several threads read each input, and each output is read and written.
template <class T>
__global__ void add_neighbours(const T* in, T* out) {
  const unsigned at = thread_number();
  out[at] = out[at] + in[at] + in[at + 1] + in[at + 2];
}

__global__ void transpose(const float* in, float* out, int side) {
  const unsigned at = thread_number();
  out[at % side * side + at / side] = in[at];
}

/// A wave to a row, with the usual calls of the maths library.
__global__ void softmax(const float* in, float* out, int columns) {
  const std::size_t row = std::size_t{thread_number()} / 32 * columns;
  float sum = 0;
  for (int column = threadIdx.x % 32; column < columns; column += 32)
    sum += expf(in[row + column]);
  for (int distance = 16; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(all_lanes, sum, distance);
  for (int column = threadIdx.x % 32; column < columns; column += 32)
    out[row + column] = expf(in[row + column]) / sum;
}

__global__ void histogram(unsigned* bins) {
  __shared__ unsigned own[block_threads];
  own[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&own[scattered(thread_number()) >> 24], 1);
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

__global__ void last_block_sums(int* parts, unsigned* arrived, int* total) {
  parts[blockIdx.x] = 1;
  __threadfence();
  if (atomicAdd(arrived, 1) + 1 < gridDim.x)
    return;
  __threadfence();
  for (unsigned block = 0; block < gridDim.x; ++block)
    *total += parts[block];
}

__global__ void count_under_locks(int* locks, unsigned lock_count, int* counts, unsigned count_count) {
  const unsigned slot = scattered(thread_number()) % count_count;
  for (bool is_done = false; !is_done;)
    if (atomicCAS(&locks[slot % lock_count], 0, 1) == 0) {
      __threadfence();
      ++counts[slot];
      __threadfence();
      is_done = atomicExch(&locks[slot % lock_count], 0) != 0;
    }
}

/// Each block waits for the one before it, or for the one after it within runs of 64.
__global__ void relay(volatile int* flags, int* values, int step) {
  const int other = static_cast<int>(blockIdx.x) + step;
  const bool waits = step < 0 ? other >= 0 : other % 64 != 0 && other < static_cast<int>(gridDim.x);
  while (waits && flags[other] == 0) {
  }
  __threadfence();
  values[blockIdx.x] = waits ? values[other] + 1 : 0;
  __threadfence();
  flags[blockIdx.x] = 1;
}

__global__ void smooth_with_grid_barrier(float* values, unsigned* arrived) {
  const unsigned count = gridDim.x * blockDim.x;
  for (unsigned step = 0; step < 10; ++step) {
    values[(step + 1) % 2 * count + thread_number()] = values[step % 2 * count + (thread_number() + 1) % count];
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(arrived, 1);
      while (atomicAdd(arrived, 0) < (step + 1) * gridDim.x) {
      }
      __threadfence();
    }
    __syncthreads();
  }
}

__global__ void allocate(int** blocks) { *(blocks[thread_number()] = static_cast<int*>(malloc(16))) = 1; }

std::size_t touched_bytes = 0;

template <class T>
T* zeros(std::size_t count) {
  T* memory = nullptr;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemset(static_cast<void*>(memory), 0, count * sizeof(T));
  touched_bytes += count * sizeof(T);
  return memory;
}

using Work = std::function<void()>;

template <class T>
Work neighbours(int count, int threads) {
  return
      [=, in = zeros<T>(count + 2), out = zeros<T>(count)] { add_neighbours<<<count / threads, threads>>>(in, out); };
}

Work locks(int blocks, int threads, int lock_count, int count_count) {
  return [=, own = zeros<int>(lock_count), counts = zeros<int>(count_count)] {
    count_under_locks<<<blocks, threads>>>(own, lock_count, counts, count_count);
  };
}

const std::map<std::string, Work (*)(int)> cases = {
    {"gemm",
     [](int n) -> Work {
       return [=, a = zeros<float>(n * n), c = zeros<float>(n * n)] {
         tiled_gemm<<<dim3(n / tile, n / tile), dim3(tile, tile)>>>(a, a, c, n);
       };
     }},
    {"sum",
     [](int n) -> Work {
       return [=, in = zeros<int>(n), total = zeros<int>(1)] {
         shuffled_sum<<<n / block_threads, block_threads, 32>>>(in, total);
       };
     }},
    {"transpose",
     [](int n) -> Work {
       return [=, in = zeros<float>(n * n), out = zeros<float>(n * n)] {
         transpose<<<n * n / block_threads, block_threads>>>(in, out, n);
       };
     }},
    {"softmax",
     [](int n) -> Work {
       return
           [=, in = zeros<float>(n * 1000), out = zeros<float>(n * 1000)] { softmax<<<n / 4, 128>>>(in, out, 1000); };
     }},
    {"floats", [](int n) { return neighbours<float>(n, block_threads); }},
    {"shorts", [](int n) { return neighbours<short>(n, block_threads); }},
    {"bytes", [](int n) { return neighbours<char>(n, block_threads); }},
    {"lone_threads", [](int n) { return neighbours<float>(n, 1); }},
    {"histogram",
     [](int n) -> Work {
       return [=, bins = zeros<unsigned>(block_threads)] { histogram<<<n / block_threads, block_threads>>>(bins); };
     }},
    {"last_block",
     [](int n) -> Work {
       return [=] { last_block_sums<<<n, 1>>>(zeros<int>(n), zeros<unsigned>(1), zeros<int>(1)); };
     }},
    {"one_lock", [](int n) { return locks(n, 1, 1, n / 4); }},
    {"many_locks", [](int n) { return locks(n / block_threads, block_threads, 1021, 1021); }},
    {"relay", [](int n) -> Work { return [=] { relay<<<n, 1>>>(zeros<int>(n), zeros<int>(n), -1); }; }},
    {"backward_relay", [](int n) -> Work { return [=] { relay<<<n, 1>>>(zeros<int>(n), zeros<int>(n), 1); }; }},
    {"grid_barrier",
     [](int n) -> Work {
       return [=] { smooth_with_grid_barrier<<<n, 64>>>(zeros<float>(n * 128), zeros<unsigned>(1)); };
     }},
    {"malloc", [](int n) -> Work { return [=] { allocate<<<n / 100, 100>>>(zeros<int*>(n)); }; }},
    {"allocations",
     [](int n) -> Work {
       return [=] {
         for (int turn = 0; turn < n; ++turn)
           neighbours<float>(32, 32)();
       };
     }},
    {"launches", [](int n) -> Work {
       return [=, launch = neighbours<float>(32, 32)] {
         for (int turn = 0; turn < n; ++turn)
           launch();
       };
     }}};

} // namespace

int main(int argc, char** argv) {
  if (argc != 4 || cases.count(argv[1]) == 0)
    return std::fputs("usage: kernels NAME SIZE ROUNDS\n", stderr), 2;
  const Work work = cases.at(argv[1])(std::stoi(argv[2]));
  double least = 1e9;
  for (int round = 0; round < std::stoi(argv[3]); ++round) {
    cudaDeviceSynchronize();
    const auto start = std::chrono::steady_clock::now();
    work();
    if (cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess)
      return 1;
    least = std::min(least, std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%g %zu %ld\n", least, touched_bytes, usage.ru_maxrss * 1024);
}
