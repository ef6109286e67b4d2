// Cooperative groups: the grid, a block, and the lanes of a wave.
#pragma once
#include "bits.hpp"
#include "waves.hpp"

namespace cooperative_groups {

/// A group of any kind. The others derive from it.
class thread_group {
public:
  void sync() const {
    if (operation_ == Operation::sync_wave)
      __syncwarp(lanes_);
    else
      weft_emulator_wait(operation_);
  }
  unsigned long long thread_rank() const { return rank_; }
  unsigned long long size() const { return size_; }
  unsigned long long num_threads() const { return size_; }

protected:
  using Operation = weft::emulator::Operation;
  using Lanes = weft::emulator::Lanes;

  thread_group(Operation operation, unsigned long long rank, unsigned long long size, Lanes lanes = 0)
      : operation_{operation}, rank_{rank}, size_{size}, lanes_{lanes} {}

  Operation operation_;
  unsigned long long rank_;
  unsigned long long size_;
  Lanes lanes_;

  friend class coalesced_group;
};

class grid_group : public thread_group {
public:
  grid_group()
      : thread_group{Operation::grid_barrier,
                     block_rank() * weft::emulator::block_threads() + weft::emulator::thread_number(),
                     num_blocks() * weft::emulator::block_threads()} {}

  static void sync() { weft_emulator_wait(Operation::grid_barrier); }
  static bool is_valid() { return true; }
  static dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
            blockIdx.z * blockDim.z + threadIdx.z};
  }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static unsigned long long num_blocks() { return 1ULL * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + 1ULL * gridDim.y * blockIdx.z);
  }
};

class thread_block : public thread_group {
public:
  thread_block() : thread_group{Operation::barrier, thread_rank(), size()} {}

  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return weft::emulator::thread_number(); }
  static unsigned size() { return weft::emulator::block_threads(); }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

/// Some lanes of one wave. Its ranks and masks count only those.
class coalesced_group : public thread_group {
public:
  explicit coalesced_group(Lanes lanes, unsigned meta_rank = 0, unsigned meta_size = 1)
      : thread_group{Operation::sync_wave, static_cast<unsigned>(__popcll(lanes & ((Lanes{1} << __lane_id()) - 1))),
                     static_cast<unsigned>(__popcll(lanes)), lanes},
        meta_rank_{meta_rank}, meta_size_{meta_size} {}

  /// This thread's tile of `width` threads of the parent.
  coalesced_group(const thread_group& parent, unsigned width)
      : coalesced_group{tile_of(parent, width), static_cast<unsigned>(parent.rank_ / width),
                        static_cast<unsigned>((parent.size_ + width - 1) / width)} {}

  void sync() const { __syncwarp(lanes_); }
  unsigned thread_rank() const { return rank_; }
  unsigned size() const { return size_; }
  unsigned num_threads() const { return size_; }
  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }
  Lanes lanes() const { return lanes_; }

  template <class T>
  T shfl(T value, unsigned rank) const {
    return weft::emulator::shuffle(lanes_, value, __builtin_ctzll(from_rank(lanes_, rank % size_)));
  }
  template <class T>
  T shfl_up(T value, unsigned distance) const {
    return shfl(value, rank_ >= distance ? rank_ - distance : rank_);
  }
  template <class T>
  T shfl_down(T value, unsigned distance) const {
    return shfl(value, rank_ + distance < size_ ? rank_ + distance : rank_);
  }
  template <class T>
  T shfl_xor(T value, unsigned bits) const {
    return shfl(value, (rank_ ^ bits) < size_ ? rank_ ^ bits : rank_);
  }

  int any(int vote) const { return __any_sync(lanes_, vote); }
  int all(int vote) const { return __all_sync(lanes_, vote); }
  weft::emulator::VendorMask ballot(int vote) const { return by_rank(__ballot_sync(lanes_, vote)); }
  weft::emulator::VendorMask match_any(auto value) const { return by_rank(__match_any_sync(lanes_, value)); }
  weft::emulator::VendorMask match_all(auto value, int& all_match) const {
    return by_rank(__match_all_sync(lanes_, value, &all_match));
  }

private:
  /// Drops the lanes of a lower rank.
  static Lanes from_rank(Lanes lanes, unsigned rank) {
    for (; rank > 0; --rank)
      lanes &= lanes - 1;
    return lanes;
  }

  static Lanes tile_of(const thread_group& parent, unsigned width) {
    if (width > static_cast<unsigned>(warpSize) || __popc(width) != 1)
      __assert_fail("a tile's size is a power of two, and at most the wave's width", __FILE__, __LINE__, __func__);
    const bool is_in_wave = parent.operation_ == Operation::sync_wave;
    const unsigned first = (is_in_wave ? parent.rank_ : __lane_id()) & -width;
    const Lanes rest = from_rank(is_in_wave ? parent.lanes_ : ~Lanes{0}, first);
    return rest & ~from_rank(rest, width);
  }

  Lanes by_rank(Lanes chosen) const {
    Lanes packed = 0;
    for (unsigned rank = 0; rank < size_; ++rank)
      packed |= (chosen >> __builtin_ctzll(from_rank(lanes_, rank)) & 1) << rank;
    return packed;
  }

  unsigned meta_rank_;
  unsigned meta_size_;
};

template <unsigned Size, class Parent = void>
class thread_block_tile : public coalesced_group {
public:
  static_assert(Size <= 8 * sizeof(weft::emulator::VendorMask), "weft does not emulate a tile of several waves");

  explicit thread_block_tile(const thread_group& parent) : coalesced_group{parent, Size} {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
};

template <unsigned Size, class Parent>
  requires(!std::is_void_v<Parent>)
class thread_block_tile<Size, Parent> : public thread_block_tile<Size> {
  using thread_block_tile<Size>::thread_block_tile;
};

inline grid_group this_grid() { return {}; }
inline thread_block this_thread_block() { return {}; }
inline coalesced_group coalesced_threads() { return coalesced_group{__ballot(true)}; }
inline thread_block_tile<1> this_thread() { return thread_block_tile<1>{this_thread_block()}; }
inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) { return {parent, size}; }
template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size, Parent>{parent};
}
inline coalesced_group labeled_partition(const coalesced_group& parent, auto label) {
  return coalesced_group{__match_any_sync(parent.lanes(), label)};
}
inline coalesced_group binary_partition(const coalesced_group& parent, bool label) {
  return labeled_partition(parent, label);
}

void sync(const auto& group) { group.sync(); }
void synchronize(const auto& group) { group.sync(); }

void invoke_one(const auto& group, auto&& function, auto&&... arguments) {
  if (group.thread_rank() == 0)
    function(arguments...);
}

#define WEFT_EMULATOR_COMBINER(name, combined)                                                                         \
  template <class T>                                                                                                   \
  struct name {                                                                                                        \
    T operator()(T a, T b) const { return combined; }                                                                  \
  };
WEFT_EMULATOR_COMBINER(plus, a + b)
WEFT_EMULATOR_COMBINER(less, b < a ? b : a)
WEFT_EMULATOR_COMBINER(greater, a < b ? b : a)
WEFT_EMULATOR_COMBINER(bit_and, (a & b))
WEFT_EMULATOR_COMBINER(bit_or, a | b)
WEFT_EMULATOR_COMBINER(bit_xor, a ^ b)
#undef WEFT_EMULATOR_COMBINER

template <class T, class Combine = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    const T earlier = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance)
      value = combine(earlier, value);
  }
  return value;
}

template <class T, class Combine = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() == 0 ? T{} : earlier;
}

/// The last tile of a block may lack lanes.
template <class T>
T reduce(const coalesced_group& group, T value, auto combine) {
  const coalesced_group present{__ballot_sync(group.lanes(), true)};
  return present.shfl(inclusive_scan(present, value, combine), present.size() - 1);
}

} // namespace cooperative_groups
