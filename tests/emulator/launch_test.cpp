// The forms of a launch, and the host's calls in CUDA's spelling.
#include "catch.hpp"
#include <cuda_runtime.h>

#include <atomic>
#include <string>
#include <vector>
import tests.support;
import weft;

#include "findings.hpp"

using Catch::Matchers::ContainsSubstring;

int hip_kernels_result(int wave);
cudaError_t sum_with_cub(void* scratch, std::size_t& scratch_bytes, const int* values, int count, int* sum,
                         cudaStream_t stream);

namespace kernels {

template <class T, int Factor = 1>
__global__ void add(T* to, T value) {
  atomicAdd(to, value * Factor);
}

struct Split {
  float a, b, c;
};
struct Large {
  int values[40];
};
struct Empty {};
struct Counted {
  explicit Counted(int first) : value{first} {}
  Counted(const Counted& other) : value{other.value} {}
  int value;
};

__global__ void take_all(bool flag, Split split, Large large, char letter, Counted counted, int* to) {
  counted.value += static_cast<int>(threadIdx.x); // each thread has its own
  large.values[threadIdx.x] += 1;
  atomicAdd(to,
            flag + static_cast<int>(split.a + split.c) + large.values[0] + large.values[39] + letter + counted.value);
}

__global__ void take_empty(Empty /*unused*/, int* to) { *to = 1; }

__global__ void __launch_bounds__(64, 2) bounded() {}

__global__ void use_shared(int* to) {
  extern __shared__ int dynamic[];
  dynamic[20'000] = 5;
  *to = dynamic[20'000];
}

__device__ int table[3] = {1, 2, 3};
__device__ __noinline__ int twice(int value) { return 2 * value; }
__global__ void double_table() { table[threadIdx.x] = twice(table[threadIdx.x]); }

__global__ void wait_for_host(volatile int* flags) {
  flags[0] = 1;
  while (flags[1] == 0) {
  }
}

} // namespace kernels

namespace {

/// A number in managed memory.
class Counter {
public:
  Counter() {
    weft::check_hip(cudaMallocManaged(&data, sizeof(int)));
    *data = 0;
  }
  Counter(const Counter&) = delete;
  Counter& operator=(const Counter&) = delete;
  ~Counter() { cudaFree(data); }

  [[nodiscard]] int take() const {
    weft::check_hip(cudaGetLastError());
    weft::check_hip(cudaDeviceSynchronize());
    return std::exchange(*data, 0);
  }

  int* data = nullptr;
};

#define CONFIGURATION(threads) <<<1, threads>>>

} // namespace

TEST_CASE("a launch may name its kernel in any way", "[emulator]") {
  const Counter counter;
  int* const to = counter.data;
  void (*const pointers[])(int*, int) = {kernels::add<int>};
  const struct {
    void (*kernel)(int*, int);
  } holder{pointers[0]};
  kernels::add<<<2, 3>>>(to, 1);
  ::kernels::add<int, (4 > 3) * 10><<<dim3(1, 2), (8 >> 2)>>>(to, 1);
  pointers[0]<<<1, std::vector<int>{1, 2}.size()>>>(to, 100);
  if (to != nullptr)
    (*holder.kernel)<<<1, 1>>>(to, 1000);
  (&holder)->kernel CONFIGURATION(1)(to, 10'000);
  CHECK(counter.take() == 11'246);
}

TEST_CASE("arguments of every kind are copied at the launch", "[emulator]") {
  const Counter counter;
  bool flag = true;
  kernels::Split split{10, 0, 20};
  kernels::Large large{{100}};
  large.values[39] = 1000;
  char letter = 2;
  kernels::Counted counted{10'000};
  int* to = counter.data;
  {
    const tests::Gate gate{weft::current_stream()};
    kernels::take_all<<<1, 2>>>(flag, split, large, letter, counted, to);
    void* arguments[] = {&flag, &split, &large, &letter, &counted, static_cast<void*>(&to)};
    CHECK(cudaLaunchKernel(kernels::take_all, 1, 2, arguments) == cudaSuccess);
    CHECK(cudaLaunchKernel(reinterpret_cast<const void*>(kernels::take_all), 1, 2, arguments) == cudaSuccess);
    CHECK(cudaStreamQuery(nullptr) == cudaErrorNotReady);
    large = {};
    counted.value = 0;
  }
  CHECK(counter.take() == 3 * (2 * 11'133 + 2));

  kernels::Empty empty;
  void* arguments[] = {&empty, static_cast<void*>(&to)};
  CHECK(cudaLaunchKernel(kernels::take_empty, 1, 1, arguments) == cudaSuccess);
  CHECK(counter.take() == 1);
  CHECK(cudaLaunchKernel(reinterpret_cast<void*>(kernels::take_empty), 1, 1, arguments) == cudaSuccess);
  CHECK(counter.take() == 1);
}

TEST_CASE("a launch past the vendor's limits is refused, with the reason", "[emulator]") {
  const Counter counter;
  const auto refusal = [] { return tests::error_of([] { weft::check_hip(cudaGetLastError()); }); };
  kernels::add<<<1, 2048>>>(counter.data, 1);
  CHECK_THAT(refusal(), ContainsSubstring("InvalidConfiguration") && ContainsSubstring("more than 1024 threads"));
  kernels::add<<<1, dim3(1, 1, 65)>>>(counter.data, 1);
  CHECK(cudaGetLastError() == cudaErrorInvalidConfiguration);
  kernels::add<<<0, 1>>>(counter.data, 1);
  CHECK_THAT(refusal(), ContainsSubstring("the grid 0 is empty"));
  kernels::add<<<dim3(1, 65536), 1>>>(counter.data, 1);
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidConfiguration);
  CHECK_REFUSED("nobody read its error", weft::compare(tests::on_device<int>({1}), tests::on_device<int>({1})));
  kernels::bounded<<<1, 65>>>();
  CHECK_THAT(refusal(), ContainsSubstring("more than 64 threads"));
  CHECK(counter.take() == 0);

  kernels::use_shared<<<1, 1, 100'000>>>(counter.data);
  CHECK(cudaGetLastError() == cudaErrorInvalidValue);
  CHECK(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernels::use_shared),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, 100'000) == cudaSuccess);
  kernels::use_shared<<<1, 1, 100'000>>>(counter.data);
  CHECK(counter.take() == 5);
}

TEST_CASE("the host reaches a variable by its symbol", "[emulator]") {
  const int seven = 7;
  int values[3]{};
  CHECK(cudaMemcpyToSymbol(kernels::table, &seven, sizeof seven, sizeof(int)) == cudaSuccess);
  kernels::double_table<<<1, 3>>>();
  CHECK(cudaMemcpyFromSymbol(values, kernels::table, sizeof values) == cudaSuccess);
  CHECK(std::vector(values, values + 3) == std::vector{2, 14, 6});
  CHECK_REFUSED("longer than the variable",
                weft::check_hip(cudaMemcpyToSymbol(kernels::table, values, sizeof values, 4)));
}

TEST_CASE("a copy or a free that a GPU would refuse or suffer from is refused", "[emulator]") {
  std::vector<int> host(11);
  int* device = nullptr;
  const auto checked = [](cudaError_t result) { weft::check_hip(result); };
  REQUIRE(cudaMalloc(&device, 40) == cudaSuccess);
  CHECK_REFUSED("fewer than the 44 bytes", checked(cudaMemcpy(device, host.data(), 44, cudaMemcpyHostToDevice)));
  CHECK_REFUSED("is not device memory", checked(cudaMemcpy(device, host.data(), 40, cudaMemcpyDeviceToHost)));
  CHECK_REFUSED("not from the matching allocation", checked(cudaFree(device + 1)));
  CHECK(cudaFree(device) == cudaSuccess);
  CHECK_REFUSED("has been freed", checked(cudaFree(device)));
  CHECK_REFUSED("has been freed", checked(cudaMemset(device, 0, 4)));
  CHECK(cudaMalloc(&device, std::size_t{1} << 50) == cudaErrorMemoryAllocation);
  CHECK(cudaSetDevice(99) == cudaErrorInvalidDevice);
  CHECK(std::string{cudaGetErrorName(cudaGetLastError())} == "cudaErrorInvalidDevice");
}

TEST_CASE("rows are copied by their pitches, and ordinary memory at once", "[emulator]") {
  char* device = nullptr;
  std::size_t pitch = 0;
  std::string text = "abcdef";
  REQUIRE(cudaMallocPitch(&device, &pitch, 3, 2) == cudaSuccess);
  {
    const tests::Gate gate{weft::current_stream()};
    cudaMemcpy2DAsync(device, pitch, text.data(), 3, 3, 2, cudaMemcpyHostToDevice);
    text = "......";
  }
  cudaMemcpy2DAsync(text.data(), 4, device + 1, pitch, 2, 2, cudaMemcpyDeviceToHost);
  CHECK(text == "bc..ef");
  CHECK(cudaFree(device) == cudaSuccess);
}

TEST_CASE("only a blocking stream is ordered with the default stream", "[emulator]") {
  const Counter counter;
  cudaStream_t blocking = nullptr;
  cudaStream_t apart = nullptr;
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  cudaStreamCreate(&blocking);
  cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  float milliseconds = -1;
  {
    const tests::Gate gate{weft::current_stream()};
    cudaEventRecord(start, blocking);
    kernels::add<<<1, 1, 0, blocking>>>(counter.data, 1);
    kernels::add<<<1, 1, 0, apart>>>(counter.data, 10);
    cudaEventRecord(stop, blocking);
    CHECK(cudaStreamSynchronize(apart) == cudaSuccess);
    CHECK(*counter.data == 10);
    CHECK(cudaEventElapsedTime(&milliseconds, start, stop) == cudaErrorNotReady);
  }
  cudaLaunchHostFunc(nullptr, [](void* data) { *static_cast<int*>(data) *= 2; }, counter.data);
  CHECK(counter.take() == 22);
  CHECK(cudaEventElapsedTime(&milliseconds, start, stop) == cudaSuccess);
  CHECK(milliseconds > 0);

  cudaStreamDestroy(blocking);
  cudaStreamDestroy(apart);
  cudaEventDestroy(start);
  cudaEventDestroy(stop);
  CHECK(cudaStreamSynchronize(blocking) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventQuery(stop) == cudaErrorInvalidResourceHandle);
  cudaGetLastError();
}

TEST_CASE("a kernel may wait for the host", "[emulator]") {
  int* flags = nullptr;
  REQUIRE(cudaMallocHost(&flags, 2 * sizeof(int)) == cudaSuccess);
  flags[0] = flags[1] = 0;
  kernels::wait_for_host<<<1, 1>>>(flags);
  while (std::atomic_ref{flags[0]} == 0) {
  }
  std::atomic_ref{flags[1]} = 1;
  CHECK(tests::findings() == "");
  CHECK(cudaFreeHost(flags) == cudaSuccess);
}

TEST_CASE("a .hip file runs at both widths", "[emulator]") {
  for (const int wave : {32, 64}) {
    const tests::ScopedEmulation scope{{.wave = wave}};
    CAPTURE(wave);
    CHECK(hip_kernels_result(wave) == 0);
  }
}

TEST_CASE("CUB takes weft's memory and stream, and is refused with waves of 64", "[emulator]") {
  const weft::Stream side;
  const weft::ScopedStream on_side{side};
  const auto values = tests::on_device(std::vector<int>(5000, 2));
  const Counter sum;
  std::size_t bytes = 0;
  weft::check_hip(sum_with_cub(nullptr, bytes, values.data(), 5000, sum.data, side.native_handle()));
  weft::Array<char> scratch{bytes};
  const auto run = [&] {
    weft::check_hip(sum_with_cub(scratch.data(), bytes, values.data(), 5000, sum.data, side.native_handle()));
  };
  run();
  CHECK(sum.take() == 10'000);

  const tests::ScopedEmulation scope{{.wave = 64}};
  CHECK_REFUSED("does not compile for gfx942", run());
  CHECK_THAT(tests::findings(), ContainsSubstring("'cub/device/device_reduce.cuh' file not found"));
}

TEST_CASE("a kernel races with weft's copy on another stream, unless that waits", "[emulator]") {
  auto values = tests::on_device(std::vector<int>(4));
  weft::Array<int> copied{4};
  const weft::Stream side;
  for (const bool waits : {true, false}) {
    weft::synchronize();
    kernels::add<<<1, 1, 0, side.native_handle()>>>(values.data(), 1);
    weft::Event done;
    side.record(done);
    if (waits)
      weft::current_stream().wait(done);
    const std::string report = tests::error_of([&] { weft::copy(weft::Span{values.data(), 4}, copied); });
    CHECK(report.starts_with("race in global memory") == !waits);
  }
}
