// Pipelines of asynchronous copies.
#include "hopper.hpp"

namespace {

constexpr int parts = 6, row = 128, row_bytes = row * sizeof(Word);

enum Flaw : std::uint8_t { none, no_commit, no_wait, loose_wait, no_barrier, early_refill };

/// Three stages of `cp.async`, of which each thread reads what another has copied.
template <Flaw flaw>
__device__ void add_by_stages(const Word* in, Word* out) {
  __shared__ alignas(16) Word stages[3][4 * 64];
  const auto start = [&](int part) {
    if (part < parts)
      copy_chunk(&stages[part % 3][4 * threadIdx.x], in + 256 * part + 4 * threadIdx.x);
    if (flaw != no_commit)
      commit_copies();
  };
  start(0);
  start(1);
  Word sum = 0;
  for (int part = 0; part < parts; ++part) {
    if (flaw == early_refill)
      start(part + 2);
    if (flaw == no_barrier)
      __syncthreads();
    if (flaw != no_wait)
      await_copies<flaw == loose_wait || flaw == early_refill ? 2 : 1>();
    if (flaw != no_barrier)
      __syncthreads();
    if (flaw != early_refill)
      start(part + 2);
    sum = 3 * sum + stages[part % 3][255 - threadIdx.x];
  }
  out[threadIdx.x] = sum;
}

FLAWED(copy_is_not_committed, add_by_stages, no_commit, race_in_shared, "a cp.async.commit_group", 1, 64);
FLAWED(copy_is_not_awaited, add_by_stages, no_wait, race_in_shared, "a cp.async.wait_group 2 or less", 1, 64);
FLAWED(wait_is_one_group_too_loose, add_by_stages, loose_wait, race_in_shared, "a cp.async.wait_group 2 or less", 1,
       64);
FLAWED(barrier_comes_before_the_wait, add_by_stages, no_barrier, race_in_shared, "a barrier after that thread's wait",
       1, 64);
FLAWED(stage_is_refilled_while_read, add_by_stages, early_refill, race_in_shared, "missing: a ", 1, 64);

enum class Ring : std::uint8_t {
  right,
  skips_full,
  skips_empty,
  fixed_parity,
  low_count,
  high_count,
  few_bytes,
  many_bytes,
  frees_early,
  overfills
};

/// One wave fills two stages by bulk copies, each in two halves. Two others read them.
template <Ring flaw>
__device__ void add_by_ring(const Word* in, Word* out) {
  using enum Ring;
  __shared__ alignas(16) Word stages[2][row];
  __shared__ Mbarrier full[2], empty[2];
  init_all(full, 1);
  init_all(empty, flaw == low_count ? 32 : flaw == high_count ? 96 : 64);
  for (int part = 0; threadIdx.x == 64 && part < parts + (flaw == overfills ? 1 : 0); ++part) {
    const int stage = part % 2;
    if (flaw != skips_empty)
      empty[stage].await(part / 2 % 2 ^ 1);
    full[stage].expect(flaw == few_bytes ? row_bytes / 2 : flaw == many_bytes ? 2 * row_bytes : row_bytes);
    for (const int first : {0, row / 2})
      full[stage].copy(&stages[stage][first], in + part * row + first, row_bytes / 2);
  }
  Word sum = 0;
  for (int part = 0; threadIdx.x < 64 && part < parts; ++part) {
    const int stage = part % 2;
    if (flaw != skips_full)
      full[stage].await(flaw == fixed_parity ? 0 : part / 2 % 2);
    if (flaw == frees_early)
      empty[stage].arrive();
    sum = 3 * sum + stages[stage][2 * threadIdx.x];
    out[threadIdx.x] = sum;
    if (flaw != frees_early)
      empty[stage].arrive();
  }
}

FLAWED(stage_is_read_before_it_is_full, add_by_ring, Ring::skips_full, race_in_shared, "parity", 1, 96);
FLAWED(stage_is_filled_before_it_is_empty, add_by_ring, Ring::skips_empty, race_in_shared, "parity", 1, 96);
FLAWED(stage_is_freed_before_it_is_read, add_by_ring, Ring::frees_early, race_in_shared, "between the two", 1, 96);
FLAWED(parity_never_changes, add_by_ring, Ring::fixed_parity, "deadlock", "waits with parity 1 on the mbarrier", 1, 96);
FLAWED(count_is_too_low, add_by_ring, Ring::low_count, "deadlock", "a parity or a count is wrong", 1, 96);
FLAWED(count_is_too_high, add_by_ring, Ring::high_count, "deadlock", "lacks 32 of 96 arrivals", 1, 96);
FLAWED(too_few_bytes_are_expected, add_by_ring, Ring::few_bytes, race_in_shared, "for phase 1 of the mbarrier", 1, 96);
FLAWED(too_many_bytes_are_expected, add_by_ring, Ring::many_bytes, "deadlock", "and 512 bytes", 1, 96);
FLAWED(load_is_in_flight_at_the_exit, add_by_ring, Ring::overfills, "copy in flight at the exit", "the copy's mbarrier",
       1, 96);

/// Two waves take turns at one mbarrier. The second never sees the first's phases, unless a barrier tells it.
template <bool Bug>
__global__ void wave_skips_a_phase(const Word* in, Word* out) {
  __shared__ alignas(16) Word stages[2][row];
  __shared__ Mbarrier full[1];
  init_all(full, 1);
  if (threadIdx.x == 0) {
    full[0].load(stages[0], in, row_bytes);
    full[0].await(0);
    full[0].load(stages[1], in + row, row_bytes);
  }
  if (!Bug)
    __syncthreads();
  if (threadIdx.x >= 32) {
    while (Bug && threadIdx.x == 32 && atomicAdd(out + row, 0) == 0) { // it waits, but learns nothing
    }
    __syncwarp();
    full[0].await(1);
    out[threadIdx.x] = stages[1][threadIdx.x];
  } else if (threadIdx.x == 0) {
    atomicExch(out + row, 1);
  }
}
PIPELINE(wave_skips_a_phase, "wrong parity", "while phase 0 is in flight", 1, 64);

template <bool Bug>
__global__ void mbarrier_is_used_as_it_is_made(const Word* in, Word* out) {
  __shared__ alignas(16) Word stage[row];
  __shared__ Mbarrier full;
  if (threadIdx.x == 0) {
    full.init(1);
    fence_proxy();
    full.load(stage, in, row_bytes);
  }
  if (!Bug)
    __syncthreads();
  full.await(0);
  out[threadIdx.x] = stage[threadIdx.x];
}
PIPELINE(mbarrier_is_used_as_it_is_made, race_in_shared, "by mbarrier.init", 1, 64);

/// One wave, which copies into the stage that it has just read.
template <bool Bug>
__global__ void refill_has_no_proxy_fence(const Word* in, Word* out) {
  __shared__ alignas(16) Word stages[2][row];
  __shared__ Mbarrier full[2];
  init_all(full, 1);
  Word sum = 0;
  for (int part = -1; part < parts; ++part) {
    if (const int next = part + 1; threadIdx.x == 0 && next < parts)
      full[next % 2].load(stages[next % 2], in + next * row, row_bytes);
    if (part < 0)
      continue;
    full[part % 2].await(part / 2 % 2);
    sum += stages[part % 2][threadIdx.x];
    if (!Bug)
      fence_proxy();
    __syncwarp();
  }
  out[threadIdx.x] = sum;
}
PIPELINE(refill_has_no_proxy_fence, race_in_shared, "a fence.proxy.async", 1, 32);

enum class Staging : std::uint8_t { right, no_fence, one_fence, loose_wait, no_last_wait };

template <Staging flaw>
__device__ void store_by_stages(const Word* in, Word* out) {
  using enum Staging;
  __shared__ alignas(16) Word stages[2][row];
  for (int part = 0; part < parts; ++part) {
    if (threadIdx.x == 0)
      await_store_reads<flaw == loose_wait ? 2 : 1>();
    __syncthreads();
    stages[part % 2][threadIdx.x] = 3 * in[part * row + threadIdx.x];
    if (flaw != no_fence && (flaw != one_fence || threadIdx.x == 0))
      fence_proxy();
    __syncthreads();
    if (threadIdx.x == 0)
      store_bulk(out + part * row, stages[part % 2], row_bytes);
  }
  if (flaw != no_last_wait)
    await_store_reads<0>();
}

FLAWED(store_has_no_proxy_fence, store_by_stages, Staging::no_fence, race_in_shared, "a fence.proxy.async", 1, row);
FLAWED(one_writer_fences_for_all, store_by_stages, Staging::one_fence, race_in_shared, "a fence.proxy.async", 1, row);
FLAWED(stage_is_refilled_while_stored, store_by_stages, Staging::loose_wait, race_in_shared,
       "wait_group.read 1 or less", 1, row);
FLAWED(store_is_in_flight_at_the_exit, store_by_stages, Staging::no_last_wait, "copy in flight at the exit",
       "wait_group.read 0", 1, row);

/// The thread that copies may fence for all, after the barrier.
template <bool Bug>
__global__ void global_writes_have_no_proxy_fence(const Word* in, Word* out) {
  __shared__ alignas(16) Word stage[row];
  __shared__ Mbarrier full[1];
  init_all(full, 1);
  out[row + threadIdx.x] = 3 * in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) {
    Bug ? ({ asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }) : fence_proxy();
    full[0].load(stage, out + row, row_bytes);
  }
  full[0].await(0);
  out[threadIdx.x] = stage[row - 1 - threadIdx.x];
}
PIPELINE(global_writes_have_no_proxy_fence, "race in global memory", "a fence.proxy.async.global", 1, row);

template <bool Bug>
__global__ void flag_is_raised_before_the_store_lands(const Word* in, Word* out) {
  __shared__ alignas(16) Word stage[row];
  Word* const flag = out + 2 * row;
  stage[threadIdx.x] = in[threadIdx.x];
  fence_proxy();
  __syncthreads();
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    store_bulk(out, stage, row_bytes);
    Bug ? await_store_reads<0>() : await_stores();
    __threadfence();
    atomicExch(flag, 1);
  } else if (blockIdx.x == 1) {
    while (atomicAdd(flag, 0) == 0) {
    }
    __threadfence();
    out[row + threadIdx.x] = out[threadIdx.x] + 1;
  }
}
PIPELINE(flag_is_raised_before_the_store_lands, "race in global memory", "without .read", 2, row);

template <bool Bug>
__global__ void named_barrier_has_a_wrong_count(const Word* in, Word* out) {
  __shared__ Word stage[32];
  if (threadIdx.x < 32) {
    stage[threadIdx.x] = in[threadIdx.x];
    asm volatile("bar.arrive 1, %0;" ::"n"(Bug ? 96 : 64) : "memory");
  } else if (threadIdx.x < 64) {
    asm volatile("bar.sync 1, %0;" ::"n"(Bug ? 96 : 64) : "memory");
    out[threadIdx.x] = stage[63 - threadIdx.x];
  }
  __syncthreads();
}
PIPELINE(named_barrier_has_a_wrong_count, "deadlock", "barrier 1, which has 64 of its 96 threads", 1, 96);

} // namespace
