// The checker on weft's own tensors, its options, and its verdicts on random programs.
#include "catch.hpp"
#include <cuda_runtime.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>
import tests.support;
import weft;

#include "findings.hpp"

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using tests::findings;
using tests::ScopedEmulation;
using weft::Extent;
using weft::Tensor;

namespace {

__global__ void store(float* data, long at) { data[at] = 1; }
__global__ void move(const float* from, long at, float* to) { *to = from[at]; }
__global__ void store_thread(float* data) { *data = static_cast<float>(threadIdx.x); }

__global__ void store_words_then_byte(int* words, int byte) {
  words[threadIdx.x] = 1;
  if (threadIdx.x == 63)
    ++reinterpret_cast<char*>(words)[byte];
}

__global__ void copy_twice(const int* in, int* out) {
  for (int next = 0; next <= 1; ++next)
    out[threadIdx.x + next] = in[threadIdx.x];
}

__global__ void insert_after_a_look(int* slots) {
  const int key = static_cast<int>(blockIdx.x * 64 + threadIdx.x + 1);
  for (int at = key * key % 512; slots[at] != 0 || atomicCAS(&slots[at], 0, key) != 0;)
    at = (at + 1) % 512;
}

__global__ void return_early() {
  if (threadIdx.x > 3)
    return;
  __syncthreads();
}

__global__ void fill_view(weft::TensorView<float, 2> view) { view[{blockIdx.x, threadIdx.x}] = 2; }

__global__ void fail(bool traps) {
  if (threadIdx.x == 2 && traps)
    __trap();
  if (threadIdx.x == 3)
    __assert_fail("it holds", "own.cu", 7, "");
}

/// One access of a random program. After each round of them, threads meet as `Meeting` says.
struct Step {
  int cell;
  bool writes;
};
enum class Meeting : std::uint8_t { none, wave, block };

constexpr int random_threads = 6;
constexpr int random_blocks = 2;
constexpr int random_rounds = 3;

struct RandomProgram {
  Step steps[random_blocks][random_threads][random_rounds];
  Meeting meetings[random_rounds];
};

/// The first thread of each half wave takes part. Every store is of a new value.
template <bool InShared, class T>
__global__ void interpret(RandomProgram program, T* global) {
  __shared__ T shared[64];
  shared[threadIdx.x % 64] = 0;
  __syncthreads();
  T* const cells = InShared ? shared : global;
  for (int round = 0; round < random_rounds; ++round) {
    const Step step = program.steps[blockIdx.x][threadIdx.x / 16][round];
    if (threadIdx.x % 16 == 0 && step.writes)
      cells[step.cell] = static_cast<T>(1 + round + 4 * (threadIdx.x / 16 + 8 * blockIdx.x));
    else if (threadIdx.x % 16 == 0)
      global[64 + 8 * blockIdx.x + threadIdx.x / 16] = cells[step.cell];
    if (program.meetings[round] == Meeting::wave)
      __syncwarp();
    else if (program.meetings[round] == Meeting::block)
      __syncthreads();
  }
}

bool has_race(const RandomProgram& program, bool in_shared, int wave) {
  struct Event {
    int block, thread, round;
  };
  std::vector<Event> events;
  for (const auto [block, thread, round] : weft::NdIter{Extent{random_blocks, random_threads, random_rounds}})
    events.push_back({static_cast<int>(block), static_cast<int>(thread), static_cast<int>(round)});
  const auto race = [&](Event a, Event b) {
    const Step first = program.steps[a.block][a.thread][a.round];
    const Step second = program.steps[b.block][b.thread][b.round];
    if (first.cell != second.cell || (!first.writes && !second.writes))
      return false;
    if (a.block != b.block)
      return !in_shared;
    const Meeting needed = a.thread * 16 / wave == b.thread * 16 / wave ? Meeting::wave : Meeting::block;
    if (needed == Meeting::wave && wave == 64) // in lock step, only the lanes of one instruction can meet
      return a.thread != b.thread && a.round == b.round && first.writes && second.writes;
    return a.thread != b.thread &&
           std::none_of(program.meetings + std::min(a.round, b.round), program.meetings + std::max(a.round, b.round),
                        [&](Meeting meeting) { return meeting >= needed; });
  };
  return std::ranges::any_of(events,
                             [&](Event a) { return std::ranges::any_of(events, [&](Event b) { return race(a, b); }); });
}

} // namespace

TEST_CASE("a random program is reported exactly if two of its accesses race", "[emulator]") {
  int racy = 0;
  constexpr int programs = 1500;
  for (std::uint64_t seed = 0; seed < programs; ++seed) {
    tests::Random random{seed};
    const bool in_shared = random.one_in(2);
    const int wave = random.pick({32, 64});
    const weft::Index cells = random.pick({2, 8, 64});
    RandomProgram program{};
    for (const auto [block, thread, round] : weft::NdIter{Extent{random_blocks, random_threads, random_rounds}})
      program.steps[block][thread][round] = {static_cast<int>(random.between(0, cells - 1)),
                                             random.one_in(128 / cells + 6)};
    for (Meeting& meeting : program.meetings)
      meeting = static_cast<Meeting>(random.between(0, 2));

    const ScopedEmulation scope{{.wave = wave}};
    const auto launch = [&]<class T>(T) {
      Tensor<T, 1> memory{Extent{128}};
      weft::clear_tensor_buffer(memory);
      const auto kernel = in_shared ? interpret<true, T> : interpret<false, T>;
      kernel<<<random_blocks, 16 * random_threads>>>(program, memory.data());
    };
    seed % 2 == 0 ? launch(short{}) : launch(char{}); // the checker keeps the stamps of bytes as codes
    const std::string report = findings();
    CAPTURE(seed, report);
    REQUIRE(report.starts_with("race") == has_race(program, in_shared, wave));
    racy += report.empty() ? 0 : 1;
  }
  CHECK(racy > programs / 4);
  CHECK(racy < programs * 3 / 4);
}

TEST_CASE("a pool hides no access outside a tensor, nor after its end of life", "[emulator]") {
  Tensor<float, 1> before{Extent{1024}};
  Tensor<float, 1> tensor{Extent{1024}};
  const Tensor<float, 1> after{Extent{1024}};
  for (const long at : {-1L, 1024L, 1100L, -1000L}) {
    store<<<1, 1>>>(tensor.data(), at);
    CHECK_THAT(findings(),
               StartsWith("out of bounds: element " + std::to_string(at) + " of the memory allocated at " __FILE__));
  }
  store<<<1, 1>>>(tensor.data() + 1024, -1); // from its end
  CHECK(findings() == "");

  float* const stale = before.data();
  store<<<1, 1>>>(stale, 5);
  before = Tensor<float, 1>{Extent{0}}; // in stream order, so after that kernel
  CHECK(findings() == "");
  store<<<1, 1>>>(stale, 5);
  CHECK_THAT(findings(), StartsWith("use after free: element 5"));
}

TEST_CASE("a host pointer is never taken for a stale one, wherever the heap puts it", "[emulator]") {
  Tensor<float, 1> result{Extent{1}};
  for (const std::size_t count : {300, 5000, 100'000, 20'000'000, 20'000'000, 20'000'000}) {
    float* stale = nullptr;
    REQUIRE(cudaMalloc(&stale, count * sizeof(float)) == cudaSuccess);
    REQUIRE(cudaFree(stale) == cudaSuccess);
    const auto on_host = std::make_unique_for_overwrite<float[]>(count);
    move<<<1, 1>>>(on_host.get() + count / 2, 0, result.data());
    CHECK_THAT(findings(), StartsWith("out of bounds: an address that is not in device memory"));
    move<<<1, 1>>>(stale, 5, result.data());
    CHECK_THAT(findings(), StartsWith("use after free"));
  }
}

TEST_CASE("a race is found between a word and a byte of it", "[emulator]") {
  Tensor<int, 1> words{Extent{64}};
  weft::clear_tensor_buffer(words);
  store_words_then_byte<<<1, 64>>>(words.data(), 4 * 63 + 1);
  CHECK(findings() == "");
  store_words_then_byte<<<1, 64>>>(words.data(), 4 * 7 + 1);
  CHECK_THAT(findings(), StartsWith("race in global memory") && ContainsSubstring("thread 7 of block 0"));
}

TEST_CASE("a finding names a guarded tensor and its element, and the access does no harm", "[emulator]") {
  weft::GuardedTensor<float, 2> guarded{"c", weft::Layout{Extent{3, 5}, weft::PaddedRowsLayout{8}}};
  store<<<1, 1>>>(guarded.data(), -1);
  CHECK_THAT(findings(), StartsWith("out of bounds: element (-1, 7) of c, whose shape is (3, 5)"));
  store_thread<<<1, 2>>>(guarded.data() + 10);
  CHECK_THAT(findings(),
             StartsWith("race in global memory: element (1, 2) of c") && ContainsSubstring("store_thread(float*)"));
  CHECK(guarded.check_guards().writes_before == 0);

  const weft::ScopedGuards guards;
  Tensor<float, 1> between_zones{Extent{10}};
  store<<<1, 1>>>(between_zones.data(), 10);
  CHECK_THAT(findings(), StartsWith("out of bounds: element 10"));
}

TEST_CASE("what weft's own calls write counts as written", "[emulator]") {
  Tensor<float, 1> result{Extent{1}};
  const auto findings_after = [&](const auto& write) {
    Tensor<float, 1> tensor{Extent{100}};
    write(tensor);
    move<<<1, 1>>>(tensor.data(), 99, result.data());
    return findings();
  };
  const std::vector<float> values(100);
  CHECK_THAT(findings_after([](auto&) {}), StartsWith("uninitialised read: element 99 of the memory allocated at"));
  CHECK_THAT(findings_after([&](auto& x) { weft::fill_bytes(x.buffer().first(99), 0); }), StartsWith("uninitialised"));
  CHECK(findings_after([&](auto& x) { weft::copy(values, x.buffer()); }) == "");
  CHECK(findings_after([](auto& x) { weft::fill_tensor(x, 1); }) == "");
  CHECK(findings_after([](auto& x) { weft::fill_random(x, weft::Normal{}, weft::Seed{1}); }) == "");
  CHECK(findings_after([](auto& x) { weft::copy_tensor(tests::on_device(std::vector<double>(100)), x); }) == "");
  CHECK(findings_after([](auto& x) {
          const auto table = tests::on_device(std::vector{x.data()});
          weft::tensor_foreach(x.shape(), [rows = table.data()](const auto& index) { rows[0][index[0]] = 1; });
        }) == "");

  weft::GuardedTensor<float, 1> output{"output", Extent{4}};
  weft::fill_tensor(output, 1);
  output.rearm();
  move<<<1, 1>>>(output.data(), 2, result.data());
  CHECK_THAT(findings(), StartsWith("uninitialised read: element 2 of output"));
}

TEST_CASE("equal stores and early returns are reported only under the strict option", "[emulator]") {
  Tensor<float, 1> flag{Extent{1}};
  for (const bool strict : {false, true}) {
    const ScopedEmulation scope{{.checks = {.strict = strict}}};
    store<<<2, 64>>>(flag.data(), 0);
    CHECK(findings().starts_with("race in global memory") == strict);
    return_early<<<1, 64>>>();
    CHECK(findings().starts_with("divergent barrier") == strict);
  }
}

TEST_CASE("unoptimised code gets the verdicts on equal stores and first looks that nvcc's gets", "[emulator]") {
  const auto zeros = tests::on_device(std::vector<int>(64));
  auto slots = tests::on_device(std::vector<int>(512));
  copy_twice<<<1, 64>>>(zeros.data(), slots.data());
  CHECK_THAT(findings(), StartsWith("race in global memory") && ContainsSubstring("their values are equal"));
  insert_after_a_look<<<4, 64>>>(slots.data());
  CHECK(findings() == "");
}

TEST_CASE("a kind that is switched off leaves the others on", "[emulator]") {
  const ScopedEmulation scope{{.checks = {.races = false}}};
  Tensor<float, 1> data{Extent{1}};
  store_thread<<<1, 2>>>(data.data());
  CHECK(findings() == "");
  store<<<1, 1>>>(data.data(), 1);
  CHECK_THAT(findings(), StartsWith("out of bounds"));
}

TEST_CASE("a finding appears once, at the next synchronize of any stream", "[emulator]") {
  Tensor<float, 1> data{Extent{1}};
  store_thread<<<3, 64>>>(data.data());
  const std::string once = findings();
  CHECK(std::ranges::count(once, '\n') == 4);

  const weft::Stream side;
  weft::Event done;
  for (int launch = 0; launch < 3; ++launch)
    store_thread<<<3, 64, 0, side.native_handle()>>>(data.data());
  side.record(done);
  done.synchronize();
  CHECK(weft::try_call(weft::synchronize).status().code() == weft::ErrorCode::kernel_fault);
  CHECK_NOTHROW(side.synchronize());
}

TEST_CASE("a trap and a failed assertion stop their kernel, and the next one runs", "[emulator]") {
  for (const weft::KernelChecks checks : {weft::KernelChecks{}, weft::KernelChecks::none()}) {
    const ScopedEmulation scope{{.checks = checks}};
    fail<<<1, 8>>>(true);
    CHECK_THAT(findings(), StartsWith("trap\n  thread 2 of block 0 stops the kernel at " __FILE__));
    fail<<<1, 8>>>(false);
    CHECK_THAT(findings(), StartsWith("failed assertion: it holds\n  thread 3 of block 0 asserts it at " __FILE__));

    Tensor<float, 2> tensor{Extent{3, 4}};
    fill_view<<<3, 4>>>(tensor.view());
    CHECK(weft::sum(tensor) == 24);
  }
}
