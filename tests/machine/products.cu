// Pipelines of a warpgroup's products.
#include "hopper.hpp"

namespace {

constexpr int parts = 6;

enum class Plain : std::uint8_t { right, no_proxy_fence, no_commit, no_wait, no_fence, no_first_fence, early_refill };

/// The threads themselves fill the tile, and scale the sums between products.
template <Plain flaw>
__device__ void multiply_in_turn(const Word* in, Word* out) {
  using enum Plain;
  __shared__ alignas(256) Word tile[tile_words];
  Sums sums;
  for (int part = 0; part < parts; ++part) {
    for (Word at = threadIdx.x; at < tile_words; at += blockDim.x)
      tile[at] = in[part * tile_words + at];
    if (flaw != no_proxy_fence)
      fence_proxy();
    __syncthreads();
    if (flaw != no_first_fence && (flaw != no_fence || part == 0))
      sums.fence();
    sums.add(tile);
    if (flaw != no_commit)
      Sums::commit();
    if (flaw == early_refill) {
      __syncthreads();
      tile[threadIdx.x] = 0;
    }
    if (flaw != no_wait)
      sums.await<0>();
    for (float& sum : sums.values)
      sum *= 0.75F;
    __syncthreads();
  }
  sums.store(out);
}

FLAWED(product_has_no_proxy_fence, multiply_in_turn, Plain::no_proxy_fence, race_in_shared, "a fence.proxy.async", 1,
       128);
FLAWED(product_is_not_committed, multiply_in_turn, Plain::no_commit, "race in registers", "a wgmma.commit_group", 1,
       128);
FLAWED(sums_are_used_before_the_wait, multiply_in_turn, Plain::no_wait, "race in registers", "a wgmma.wait_group 0", 1,
       128);
FLAWED(scaled_sums_have_no_fence, multiply_in_turn, Plain::no_fence, "race in registers", "a wgmma.fence", 1, 128);
FLAWED(first_product_has_no_fence, multiply_in_turn, Plain::no_first_fence, "race in registers", "a wgmma.fence", 1,
       128);
FLAWED(tile_is_written_under_a_product, multiply_in_turn, Plain::early_refill, race_in_shared, "a wgmma.wait_group 0",
       1, 128);

/// One wave copies boxes of a tensor. One thread of the warpgroup frees each stage, while the next product runs.
template <bool Bug>
__global__ void multiply_specialised(const __grid_constant__ CUtensorMap map, Word* out) {
  __shared__ alignas(256) Word stages[3][tile_words];
  __shared__ Mbarrier full[3], empty[3];
  init_all(full, 1);
  init_all(empty, 1);
  for (int part = 0; threadIdx.x == 128 && part < parts; ++part) {
    empty[part % 3].await(part / 3 % 2 ^ 1);
    full[part % 3].expect(sizeof stages[0]);
    full[part % 3].copy_box(stages[part % 3], map, 16 * part, 0);
  }
  if (threadIdx.x >= 128)
    return;
  Sums sums;
  for (int part = 0; part < parts; ++part) {
    full[part % 3].await(part / 3 % 2);
    sums.fence();
    sums.add(stages[part % 3]);
    Sums::commit();
    sums.await<Bug ? 2 : 1>();
    if (threadIdx.x == 0 && part > 0)
      empty[(part - 1) % 3].arrive();
  }
  sums.await<0>();
  sums.store(out);
}

template <bool Bug>
void stage_is_freed_under_a_product(const Word* in, Word* out) {
  const cuuint64_t lengths[] = {90, 60};
  const cuuint64_t stride = 256;
  const cuuint32_t box[] = {16, 64};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<Word*>(in), lengths, &stride, box, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  multiply_specialised<Bug><<<1, 160>>>(map, out);
}
PIPELINE_PROGRAM(stage_is_freed_under_a_product, race_in_shared, "wgmma.wait_group");

/// Each warpgroup waits only for its own products.
template <bool Bug>
__global__ void tile_is_refilled_under_another_warpgroup(const Word* in, Word* out) {
  __shared__ alignas(256) Word tile[tile_words];
  Sums sums;
  for (int part = 0; part < parts; ++part) {
    if (threadIdx.x < 128)
      copy_chunk(tile + 4 * threadIdx.x, in + part * tile_words + 4 * threadIdx.x);
    commit_copies();
    await_copies<0>();
    __syncthreads();
    sums.fence();
    sums.add(tile);
    Sums::commit();
    sums.await<0>();
    if (!Bug)
      __syncthreads();
  }
  sums.store(out + threadIdx.x / 128 * 512);
}
PIPELINE(tile_is_refilled_under_another_warpgroup, race_in_shared, "by wgmma.mma_async", 1, 256);

/// The four waves of a warpgroup need no barrier between their own waits and a product, as in CuTe's tutorial.
template <bool Bug>
__global__ void warpgroup_meets_at_its_fence(const Word* in, Word* out) {
  __shared__ alignas(256) Word tile[tile_words];
  Sums sums;
  if (threadIdx.x < 128)
    copy_chunk(tile + 4 * threadIdx.x, in + 4 * threadIdx.x);
  commit_copies();
  await_copies<0>();
  if (threadIdx.x / 128 != (Bug ? 1 : 0))
    return;
  sums.fence();
  sums.add(tile);
  Sums::commit();
  sums.await<0>();
  sums.store(out);
}
PIPELINE(warpgroup_meets_at_its_fence, race_in_shared, "a barrier after that thread's wait", 1, 256);

template <bool Bug>
__global__ void product_reads_an_unwritten_row(const Word* in, Word* out) {
  __shared__ alignas(256) Word tile[tile_words];
  for (Word at = threadIdx.x; at < tile_words - (Bug ? 8 : 0); at += blockDim.x)
    tile[at] = in[at];
  fence_proxy();
  __syncthreads();
  Sums sums;
  sums.fence();
  sums.add(tile);
  Sums::commit();
  sums.await<0>();
  sums.store(out);
}
PIPELINE(product_reads_an_unwritten_row, "uninitialised read", "of tile", 1, 128);

} // namespace
