// What only a real GPU has: failed launches, graphs, and shared memory that outlives its block.
#include "catch.hpp"

#include <algorithm>
#include <thread>
#include <vector>
import tests.support;
import weft.catch2;
import weft.kernel;

#ifndef WEFT_PLATFORM_NVIDIA

TEST_CASE("a failed launch is named", "[testing]") { SKIP("needs CUDA"); }
TEST_CASE("a graph holds calls without scratch memory, and no others", "[testing]") { SKIP("needs CUDA"); }
TEST_CASE("work on a per-thread default stream comes before weft's on the default one", "[testing]") {
  SKIP("needs CUDA");
}
TEST_CASE("poisoned shared memory shows a read of what nothing wrote", "[testing]") { SKIP("needs CUDA"); }
TEST_CASE("the timer refuses a graph that is empty, and warns of a stream that is", "[testing]") { SKIP("needs CUDA"); }

#else

using weft::Extent;

namespace {
__global__ void do_nothing() {}

__global__ void store_late(int* target, int value) {
  for (const long long start = clock64(); clock64() - start < 20'000'000;)
    continue;
  *target = value;
}

/// Counts the words of shared memory that have a value, and leaves zeros.
__global__ void count_leftovers(unsigned value, int words, int* count) {
  extern __shared__ unsigned leftovers[];
  volatile unsigned* const memory = leftovers;
  for (int word = static_cast<int>(threadIdx.x); word < words; word += static_cast<int>(blockDim.x)) {
    if (memory[word] == value)
      atomicAdd(count, 1);
    memory[word] = 0;
  }
}
} // namespace

TEST_CASE("a failed launch is named", "[testing]") {
  weft::GuardedTensor<float, 1> out{"out", Extent{3}};
  weft::fill_tensor(out, 1);
  const auto host = weft::to_host(out);
  const auto launch = [] { do_nothing<<<1, 2048>>>(); };
  const auto after_launch = [&](const auto& call) {
    launch();
    static_cast<void>(call());
  };
  CHECK_REFUSED("cudaErrorInvalid", after_launch([&] { return weft::compare(out, out); }));
  CHECK_REFUSED("cudaErrorInvalid", after_launch([&] { return weft::IsCloseTo(host).match(host); }));
  CHECK_REFUSED("cudaErrorInvalid", after_launch([&] { return out.check_guards(); }));
  CHECK_REFUSED("cudaErrorInvalid", weft::measure({}, launch));
  CHECK_REFUSED("cudaErrorInvalid", weft::launch_on({}, launch));
  CHECK(weft::compare(out, out).passed());
}

TEST_CASE("a graph holds calls without scratch memory, and no others", "[testing]") {
  const weft::Stream stream;
  const Extent shape{64, 64};
  static_cast<void>(
      weft::Tensor<int, 2>{shape}); // warms the pool, and leaves work of an earlier owner on another stream
  weft::Tensor<int, 2> a{shape};
  weft::Tensor<float, 2> b{shape};
  weft::Tensor<int, 2, weft::HostSpace> host{shape};
  weft::Tensor<std::int8_t, 2> bytes{shape};
  weft::Tensor<std::int8_t, 2> turned{shape};

  weft::check_hip(cudaStreamBeginCapture(stream.native_handle(), cudaStreamCaptureModeGlobal));
  {
    const weft::ScopedStream scope{stream};
    weft::fill_random(a, weft::UniformInteger{0, 9}, weft::Seed{1});
    weft::fill_tensor(a, [](const auto& index) { return index[0]; });
    weft::copy_tensor(weft::transpose(a), b);
    weft::transform_tensor(b, b, [](float value) { return 2 * value; });
    weft::copy_tensor(a, bytes);
    weft::detail::plan_limits().reordered_bytes = 1024; // outside a capture, this would take scratch memory
    weft::transform_tensor(weft::transpose(bytes), turned, [](int value) { return -value; });
    weft::detail::plan_limits() = {};

    CHECK_REFUSED("captured into a graph", weft::copy_tensor(weft::transpose(a), a));
    CHECK_REFUSED("captured into a graph", weft::copy_tensor(a, host));
    CHECK_REFUSED("captured into a graph", weft::sum(a));
    CHECK_REFUSED("captured into a graph", weft::compare(a, b));
    CHECK_REFUSED("captured into a graph", weft::fill_bytes(a.buffer(), 1));
    CHECK_REFUSED("captured into a graph", weft::Tensor<int, 2>{shape});
    CHECK_REFUSED("captured into a graph", weft::measure({}, [] {}));
    CHECK_REFUSED("captured into a graph", stream.synchronize());
    CHECK_REFUSED("captured into a graph", stream.add_callback([](const weft::Status&) {}));
  }
  // Work beside the capture grows the pool and waits, and spoils nothing.
  weft::Tensor<int, 1> sevens{Extent{1 << 24}};
  weft::fill_tensor(sevens, 7);
  weft::synchronize();

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  weft::check_hip(cudaStreamEndCapture(stream.native_handle(), &graph));
  weft::check_hip(cudaGraphInstantiate(&runnable, graph));
  for (int replay = 0; replay < 2; ++replay)
    weft::check_hip(cudaGraphLaunch(runnable, stream.native_handle()));
  stream.synchronize();
  CHECK(weft::to_host(b)[{3, 5}] == 10);
  CHECK(weft::to_host(turned)[{3, 5}] == -5);
  CHECK(weft::sum(sevens) == 7 << 24);
  weft::check_hip(cudaGraphExecDestroy(runnable));
  weft::check_hip(cudaGraphDestroy(graph));
}

TEST_CASE("work on a per-thread default stream comes before weft's on the default one", "[testing]") {
  std::vector<weft::Index> seen(4);
  {
    std::vector<std::jthread> threads;
    for (int number = 0; number < 4; ++number)
      threads.emplace_back([&seen, number] {
        weft::Tensor<int, 1> value{Extent{1}};
        weft::fill_tensor(value, -1);
        store_late<<<1, 1, 0, cudaStreamPerThread>>>(value.data(), number);
        seen[number] = weft::sum(value);
      });
  }
  CHECK(seen == std::vector<weft::Index>{0, 1, 2, 3});
}

TEST_CASE("poisoned shared memory shows a read of what nothing wrote", "[testing]") {
  const int blocks = weft::device_info().multiprocessors;
  weft::Tensor<int, 1> count{Extent{1}};
  const auto poisoned_words = [&](int words) {
    count_leftovers<<<blocks, 256, words * sizeof(unsigned)>>>(~0U, words, count.data());
    return weft::sum(count);
  };
  for (const int words : {256, 12'000}) {
    weft::Index most = 0;
    for (int attempt = 0; attempt < 20; ++attempt) { // another process's turn on the GPU wipes the poison
      weft::clear_tensor_buffer(count);
      weft::poison_shared_memory();
      most = std::max(most, poisoned_words(words));
    }
    CHECK(most == blocks * words);
  }
}

TEST_CASE("the timer refuses a graph that is empty, and warns of a stream that is", "[testing]") {
  CHECK_REFUSED("put nothing into the graph", weft::measure({.graph = true}, [] { do_nothing<<<1, 1>>>(); }));
  CHECK(weft::measure({}, [] {}).warnings.size() == 1);
}

#endif
