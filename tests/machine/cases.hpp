// Small programs, each right and with a planted bug, for what the emulator's corpus does not have.
#pragma once
#include "expect.hpp"

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

struct Case {
  void (*right)();
  void (*buggy)();
  const char* finding;
  const char* advice = "";
};

inline std::map<std::string, Case>& cases() {
  static std::map<std::string, Case> all;
  return all;
}

/// For `template <bool Bug> __global__ void name(...)`, with what follows its name in a launch.
// NOLINTBEGIN(bugprone-macro-parentheses): it is the name of a template
#define KERNEL(name, finding, grid, block, ...)                                                                        \
  const bool name##_added = cases()                                                                                    \
                                .emplace(#name, Case{[] { name<false><<<grid, block>>>(__VA_ARGS__); },                \
                                                     [] { name<true><<<grid, block>>>(__VA_ARGS__); }, finding})       \
                                .second

/// For a host function of that form.
#define PROGRAM(name, finding)                                                                                         \
  const bool name##_added = cases().emplace(#name, Case{name<false>, name<true>, finding}).second
// NOLINTEND(bugprone-macro-parentheses)

template <class T = int>
T* unwritten(std::size_t count) {
  T* memory = nullptr;
  cudaMalloc(&memory, count * sizeof(T));
  return memory;
}

template <class T = int>
T* zeros(std::size_t count) {
  T* const memory = unwritten<T>(count);
  cudaMemset(memory, 0, count * sizeof(T));
  cudaDeviceSynchronize();
  return memory;
}

template <class T>
unsigned long long digest_of(const std::vector<T>& words) {
  unsigned long long digest = 0;
  for (const T word : words)
    digest = (digest ^ std::bit_cast<std::uint32_t>(word)) * 0x100000001b3 + 1;
  return digest;
}
