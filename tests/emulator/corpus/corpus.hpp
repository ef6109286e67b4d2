// Small CUDA kernels, each right and with a planted bug. They need nothing of weft, so nvcc builds them too.
#pragma once
#include <cuda_runtime.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace corpus {

/// Of both arrays that a kernel gets. The input is 0 to 99, and the output starts as zeros.
inline constexpr int length = 4096;

#ifndef __HIP__
inline constexpr unsigned all_lanes = ~0U;
#else
inline constexpr unsigned long long all_lanes = ~0ULL;
#endif

using Run = void (*)(const int* in, int* out);

struct Entry {
  const char* name;
  Run right;
  Run buggy;           ///< Null for a kernel that only shows what the language computes.
  const char* finding; ///< How the report of the bug begins.
  int wave;            ///< The width at which it is a bug, or 0 for both.
  const char* file;
  int last_line; ///< The kernel lies between the entry before and this line.
};

inline std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

inline bool add(const Entry& entry) {
  entries().push_back(entry);
  return true;
}

inline void* block_to_free = nullptr;

/// Frees the block after the run. `cudaFree` waits, and would take the findings that a test is after.
inline void free_later(void* block) { block_to_free = block; }

/// Returns a hash of the output, after `wait()`.
inline std::uint64_t digest_of(Run run, void (*wait)()) {
  std::vector<int> values(length);
  for (std::uint32_t at = 0; at < length; ++at)
    values[at] = static_cast<int>((at * 2654435761U >> 8) % 100);
  struct Array {
    Array() { cudaMalloc(&data, length * sizeof(int)); }
    ~Array() {
      cudaFree(data);
      cudaFree(std::exchange(block_to_free, nullptr));
    }
    int* data = nullptr;
  } const in, out;
  cudaMemcpy(in.data, values.data(), length * sizeof(int), cudaMemcpyHostToDevice);
  cudaMemset(out.data, 0, length * sizeof(int));
  run(in.data, out.data);
  wait();
  cudaMemcpy(values.data(), out.data, length * sizeof(int), cudaMemcpyDeviceToHost);
  std::uint64_t digest = 0;
  for (const int value : values)
    digest = (digest ^ static_cast<std::uint32_t>(value)) * 0x100000001b3 + 1;
  return digest;
}

} // namespace corpus

#define CORPUS_ENTRY(name, right, buggy, finding, wave)                                                                \
  const bool name##_added = corpus::add({#name, right, buggy, finding, wave, __FILE__, __LINE__})
#define CORPUS_LAUNCH(kernel, ...) [](const int* in, int* out) { kernel<<<__VA_ARGS__>>>(in, out); }

/// For `template <bool Bug> __global__ void name(const int* in, int* out)`, with its launch's configuration.
#define KERNEL_AT(wave, name, finding, ...)                                                                            \
  CORPUS_ENTRY(name, CORPUS_LAUNCH(name<false>, __VA_ARGS__), CORPUS_LAUNCH(name<true>, __VA_ARGS__), finding, wave)
#define KERNEL(name, finding, ...) KERNEL_AT(0, name, finding, __VA_ARGS__)

/// For a host function of that form.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name of a template
#define PROGRAM(name, finding) CORPUS_ENTRY(name, name<false>, name<true>, finding, 0)

/// For a kernel with no bug.
#define SAMPLE(name, ...) CORPUS_ENTRY(name, CORPUS_LAUNCH(name, __VA_ARGS__), nullptr, "", 0)
