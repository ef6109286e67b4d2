// Blocks that use each other's shared memory, and kernels that overlap.
#include "hopper.hpp"

namespace {

constexpr int parts = 4, row = 64, row_bytes = row * sizeof(Word);
constexpr const char* has_exited = "shared memory of a block that may have exited";

enum class Swap : std::uint8_t { right, no_first_barrier, no_middle_barrier, no_last_barrier };

template <Swap flaw>
__device__ void swap_rows(const Word* in, Word* out) {
  using enum Swap;
  __shared__ Word gift[row];
  const Word theirs = in_block(&gift[threadIdx.x], blockIdx.x ^ 1);
  if (flaw != no_first_barrier)
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(theirs), "r"(in[blockIdx.x * row + threadIdx.x]) : "memory");
  if (flaw != no_middle_barrier)
    sync_cluster();
  Word given = 0;
  asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(given) : "r"(theirs) : "memory");
  out[blockIdx.x * row + threadIdx.x] = 3 * given + gift[threadIdx.x];
  if (flaw != no_last_barrier)
    sync_cluster();
}

// NOLINTBEGIN(bugprone-macro-parentheses): they are names of templates
#define IN_PAIRS(name, body, flaw, ...)                                                                                \
  template <bool Bug>                                                                                                  \
  __global__ void __cluster_dims__(2) name(const Word* in, Word* out) {                                                \
    body<Bug ? flaw : decltype(flaw){}>(in, out);                                                                      \
  }                                                                                                                    \
  PIPELINE(name, __VA_ARGS__, 2, row)
// NOLINTEND(bugprone-macro-parentheses)

IN_PAIRS(peer_has_not_started, swap_rows, Swap::no_first_barrier, "shared memory of a block that may not have started",
         "a cluster barrier before");
IN_PAIRS(peer_has_not_written, swap_rows, Swap::no_middle_barrier, race_in_shared, "of block 1");
IN_PAIRS(peer_has_exited, swap_rows, Swap::no_last_barrier, has_exited, "a cluster barrier");

enum class Multicast : std::uint8_t { right, frees_only_its_own, no_last_wait };

/// Each block copies half of each row into both.
template <Multicast flaw>
__device__ void share_rows(const Word* in, Word* out) {
  using enum Multicast;
  __shared__ alignas(16) Word stage[row];
  __shared__ Mbarrier full[1], empty[1];
  init_all(full, 1);
  init_all(empty, flaw == frees_only_its_own ? 1 : 2);
  sync_cluster();
  Word sum = 0;
  for (int part = 0; part < parts; ++part) {
    if (const Word first = blockIdx.x * row / 2; threadIdx.x == 0) {
      empty[0].await(part % 2 ^ 1);
      full[0].expect(row_bytes);
      full[0].copy_to_both(stage + first, in + part * row + first, row_bytes / 2);
    }
    full[0].await(part % 2);
    sum = 3 * sum + stage[threadIdx.x];
    __syncthreads();
    if (threadIdx.x < 2 && (flaw != frees_only_its_own || threadIdx.x == blockIdx.x))
      empty[0].arrive_in(threadIdx.x);
  }
  out[blockIdx.x * row + threadIdx.x] = sum;
  if (threadIdx.x == 0 && flaw != no_last_wait)
    empty[0].await(parts % 2 ^ 1);
}

IN_PAIRS(multicast_overwrites_the_peer, share_rows, Multicast::frees_only_its_own, race_in_shared, "by cp.async.bulk");
IN_PAIRS(arrival_comes_after_the_exit, share_rows, Multicast::no_last_wait, has_exited, "by mbarrier.arrive");

template <bool WaitsFirst>
__global__ void triple(const Word* in, Word* out) {
  if (!WaitsFirst)
    cudaTriggerProgrammaticLaunchCompletion();
  if (threadIdx.x == 0)
    cudaGridDependencySynchronize();
  __syncthreads();
  cudaTriggerProgrammaticLaunchCompletion();
  out[threadIdx.x] = 3 * in[threadIdx.x];
}

__global__ void prefetch_and_add(const Word* early, const Word* late, Word* out) {
  const Word prefetched = early[threadIdx.x];
  cudaGridDependencySynchronize();
  out[threadIdx.x] = prefetched + late[threadIdx.x];
}

template <class... Parameters, class... Arguments>
void launch_early(void (*kernel)(Parameters...), Arguments... arguments) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{1, row, 0, nullptr, &attribute, 1};
  cudaLaunchKernelEx(&configuration, kernel, arguments...);
}

template <bool Bug>
void dependent_reads_before_its_wait(const Word* in, Word* out) {
  launch_early(triple<false>, in, out);
  launch_early(prefetch_and_add, Bug ? out : in, out, out + row);
}
PIPELINE_PROGRAM(dependent_reads_before_its_wait, "race in global memory", "a griddepcontrol.wait");

/// The third kernel overlaps the first too, unless the second waits before it frees it.
template <bool Bug>
void dependent_overlaps_two_kernels(const Word* in, Word* out) {
  launch_early(triple<true>, in, out);
  launch_early(triple<!Bug>, out, out + row);
  launch_early(prefetch_and_add, out, out + row, out + 2 * row);
}
PIPELINE_PROGRAM(dependent_overlaps_two_kernels, "race in global memory", "a griddepcontrol.wait");

} // namespace
