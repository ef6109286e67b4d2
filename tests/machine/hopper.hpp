// Hopper's asynchronous instructions, and a way to run the kernels that use them.
#pragma once
#include "cases.hpp"

#include <cuda.h>

using Word = std::uint32_t;

__device__ inline Word in_shared(const void* pointer) { return static_cast<Word>(__cvta_generic_to_shared(pointer)); }

__device__ inline void copy_chunk(Word* to, const Word* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(in_shared(to)), "l"(from) : "memory");
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Kept>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Kept) : "memory");
}

__device__ inline void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }
__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ inline Word in_block(const void* pointer, Word rank) {
  Word address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(in_shared(pointer)), "r"(rank));
  return address;
}

struct Mbarrier {
  std::uint64_t state;

  __device__ void init(int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(in_shared(this)), "r"(count) : "memory");
  }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(in_shared(this)) : "memory"); }
  __device__ void arrive_in(Word rank) {
    asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_block(this, rank)) : "memory");
  }
  __device__ void expect(Word bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(in_shared(this)), "r"(bytes) : "memory");
  }
  __device__ void await(Word parity) {
    asm volatile(
        "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; @!p bra AGAIN; }" ::
            "r"(in_shared(this)),
        "r"(parity)
        : "memory");
  }
  __device__ void copy(Word* to, const Word* from, Word bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(in_shared(to)),
        "l"(from), "r"(bytes), "r"(in_shared(this))
        : "memory");
  }
  __device__ void load(Word* to, const Word* from, Word bytes) {
    expect(bytes);
    copy(to, from, bytes);
  }
  __device__ void copy_to_both(Word* to, const Word* from, Word bytes) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
                 "[%3], 3;" ::"r"(in_shared(to)),
                 "l"(from), "r"(bytes), "r"(in_shared(this))
                 : "memory");
  }
  __device__ void copy_box(Word* to, const CUtensorMap& map, int column, int row) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
            in_shared(to)),
        "l"(&map), "r"(column), "r"(row), "r"(in_shared(this))
        : "memory");
  }
};

/// Thread 0 initialises them, and the block waits for that.
template <int Count>
__device__ void init_all(Mbarrier (&barriers)[Count], int arrivals) {
  for (Mbarrier& barrier : barriers)
    if (threadIdx.x == 0)
      barrier.init(arrivals);
  fence_proxy();
  __syncthreads();
}

__device__ inline void store_bulk(Word* to, const Word* from, Word bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;" ::"l"(to),
               "r"(in_shared(from)), "r"(bytes)
               : "memory");
}
template <int Kept>
__device__ void await_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Kept) : "memory");
}
__device__ inline void await_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

/// 64 rows of 16 halves, in the swizzle of 32 bytes.
inline constexpr int tile_words = 512;

/// A warpgroup's product of a tile with the first 8 rows of it.
struct Sums {
  float values[4] = {};

  __device__ void pin() {
    asm volatile("" : "+f"(values[0]), "+f"(values[1]), "+f"(values[2]), "+f"(values[3])::"memory");
  }
  __device__ void fence() {
    pin();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
  __device__ void add(const Word* tile) {
    const std::uint64_t descriptor = 3ULL << 62 | 16ULL << 32 | (in_shared(tile) >> 4 & 0x3fff);
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(values[0]), "+f"(values[1]), "+f"(values[2]), "+f"(values[3])
                 : "l"(descriptor)
                 : "memory");
  }
  __device__ static void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  template <int Kept>
  __device__ void await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Kept) : "memory");
    pin();
  }
  __device__ void store(Word* out) const {
    for (int index = 0; index < 4; ++index)
      out[4 * (threadIdx.x % 128) + index] = __float_as_uint(values[index]);
  }
};

/// Gives `launch` an input of pairs of halves and an output of zeros, and prints a hash of that.
inline void run_pipeline(void (*launch)(const Word* in, Word* out)) {
  constexpr int words = 8192;
  std::vector<Word> values(words);
  for (Word at = 0; at < words; ++at)
    values[at] = (at * 2654435761U & 0x8fff8fff) | 0x30003000;
  Word* const in = unwritten<Word>(words);
  Word* const out = zeros<Word>(words);
  cudaMemcpy(in, values.data(), sizeof(Word) * words, cudaMemcpyHostToDevice);
  launch(in, out);
  cudaMemcpy(values.data(), out, sizeof(Word) * words, cudaMemcpyDeviceToHost);
  std::printf("%016llx\n", digest_of(values));
}

// NOLINTBEGIN(bugprone-macro-parentheses): it is the name of a template
/// For `template <bool Bug> void name(const Word* in, Word* out)`. The report has `advice` in it.
#define PIPELINE_PROGRAM(name, finding, advice)                                                                        \
  const bool name##_added =                                                                                            \
      cases()                                                                                                          \
          .emplace(#name, Case{[] { run_pipeline(name<false>); }, [] { run_pipeline(name<true>); }, finding, advice})  \
          .second

/// The same for a kernel, with its launch's configuration.
#define PIPELINE(name, finding, advice, ...)                                                                           \
  const bool name##_added =                                                                                            \
      cases()                                                                                                          \
          .emplace(                                                                                                    \
              #name,                                                                                                   \
              Case{[] { run_pipeline([](const Word* in, Word* out) { name<false><<<__VA_ARGS__>>>(in, out); }); },     \
                   [] { run_pipeline([](const Word* in, Word* out) { name<true><<<__VA_ARGS__>>>(in, out); }); },      \
                   finding, advice})                                                                                   \
          .second

/// For a function `body` whose template takes a flaw, of which the first is none.
#define FLAWED(name, body, flaw, ...)                                                                                  \
  template <bool Bug>                                                                                                  \
  __global__ void name(const Word* in, Word* out) {                                                                    \
    body<Bug ? flaw : decltype(flaw){}>(in, out);                                                                      \
  }                                                                                                                    \
  PIPELINE(name, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

inline constexpr const char* race_in_shared = "race in shared memory";
