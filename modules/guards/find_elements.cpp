module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.guards;
import weft.prelude.standard;
import weft.kernel;

namespace weft {

using detail::Bits, detail::DynamicTensor, detail::Finding, detail::joined;

namespace {

using detail::Block;
using detail::block_threads;

/// The two views and the flat position.
using Place = detail::PacketPlace<3>;

/// Matches elements of one word, 16 bytes at a time.
template <class Word>
struct WordMatcher {
  static constexpr std::size_t width = detail::packet_width<Word>;
  static constexpr std::uint32_t bits = 8 * sizeof(Word);
  static constexpr std::uint32_t ones = ~0U / std::numeric_limits<Word>::max();
  static constexpr std::uint32_t tops = ones << (bits - 1);

  bool is_repeated = false;   ///< Then the other side is not read,
  std::uint32_t repeated = 0; ///< and each lane of this holds its element.

  [[nodiscard]] WEFT_INLINE std::uint32_t equal_lanes(const Place& place, const Index* strides) const {
    const auto own = detail::load_packet<Word, width>(place.addresses[0], strides[0], place.count);
    std::array<std::uint32_t, 4> other{repeated, repeated, repeated, repeated};
    if (!is_repeated)
      other = detail::words_of(detail::load_packet<Word, width>(place.addresses[1], strides[1], place.count));

    // The top bit of each lane that is equal, for all the lanes of a word at once.
    std::array<std::uint32_t, 4> marks;
    for (std::size_t at = 0; at < 4; ++at) {
      const std::uint32_t difference = detail::words_of(own)[at] ^ other[at];
      marks[at] = ~(((difference & ~tops) + ~tops) | difference) & tops;
    }
    if ((marks[0] | marks[1] | marks[2] | marks[3]) == 0)
      return 0;
    if ((marks[0] & marks[1] & marks[2] & marks[3]) == tops)
      return ~0U;
    std::uint32_t lanes = 0;
    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
      lanes |= (marks[lane * bits / 32] >> (lane * bits % 32 + bits - 1) & 1) << lane;
    });
    return lanes;
  }
};

/// Matches elements of any size.
struct AnyMatcher {
  static constexpr std::size_t width = 4;
  detail::BitMatcher bits;

  [[nodiscard]] WEFT_INLINE std::uint32_t equal_lanes(const Place& place, const Index* strides) const {
    return bits.equal_lanes<width>(place.addresses, strides, place.count);
  }
};

/// Each block leaves its own finding, so that a tensor with nothing but findings costs no atomics.
template <class Matcher>
struct FindKernel {
  static constexpr std::uint32_t resident_blocks = std::same_as<Matcher, AnyMatcher> ? 0 : 6;
  Matcher matcher;
  Bits wanted;
  Finding* of_blocks;
  detail::PacketMap<3> map;

  WEFT_INLINE void operator()(const Block& block) const {
    detail::PerThread<detail::Slot<Finding>> found;
    Block::each_thread([&](std::uint32_t thread) {
      found[thread].value = {};
      const Index threads = Index{block.count()} * block_threads;
#pragma nounroll
      for (Index packet = Index{block.index()} * block_threads + thread; packet < map.packets; packet += threads) {
        const Place place = map(packet);
        if (map.flat && packet + threads + 1 < map.packets)
          for (const std::size_t side : {0, 1})
            if (map.x.strides[side] != 0)
              detail::prefetch(
                  reinterpret_cast<const void*>(place.addresses[side] + threads * map.width * map.x.strides[side]));
        search(place, found[thread].value);
      }
    });
    detail::combine_in_block(block, found, block_threads, joined);
    Block::each_thread([&](std::uint32_t thread) {
      if (thread == 0)
        of_blocks[block.index()] = found[thread].value;
    });
  }

  WEFT_INLINE void search(const Place& place, Finding& found) const {
    if (place.count == 0)
      return;
    const std::uint32_t equal = matcher.equal_lanes(place, map.x.strides);
    const std::uint32_t lanes = (wanted == Bits::equal ? equal : ~equal) & ((1U << place.count) - 1);
    if (lanes == 0) [[likely]]
      return;
    const Index one_end = place.addresses[2] + std::countr_zero(lanes) * map.x.strides[2];
    const Index other_end = place.addresses[2] + (std::bit_width(lanes) - 1) * map.x.strides[2];
    found = joined(found, {std::popcount(lanes), std::min(one_end, other_end), std::max(one_end, other_end)});
  }
};

template <class Matcher>
DynamicTensor find_with(const Matcher& matcher, detail::DynamicExecutor executor, const detail::Loop& loop,
                        Bits wanted) {
  constexpr Index most_blocks = 2048;
  const auto map = detail::map_packets<3>(loop, detail::gpu_packet_shape(Matcher::width));
  const Index blocks =
      std::min({ceil_div(map.packets, Index{8} * block_threads), most_blocks, detail::plan_limits().launch_blocks});
  const DynamicTensor memory{blocks * sizeof(Finding), detail::result_space(executor)};
  detail::with_executor(executor, [&](const auto& on) {
    detail::launch(on, {blocks, block_threads * sizeof(Finding)},
                   FindKernel<Matcher>{matcher, wanted, memory.view().data<Finding>(), map});
  });
  return memory;
}

} // namespace

detail::ElementSearch::ElementSearch(DynamicExecutor executor, const DynamicView& view, Bits wanted,
                                     const DynamicView& other, const std::optional<DynamicView>& positions)
    : executor_{executor} {
  if (view.numel() == 0)
    return;
  const std::vector<Index> flat = packed_strides(view.shape);
  const auto find = [&](const auto& matcher, const DynamicView& read) {
    const Operand operands[] = {operand_of(view), operand_of(read),
                                positions ? Operand{positions->address, 1, positions->strides.data()}
                                          : Operand{.strides = flat.data()}};
    of_blocks_ = find_with(matcher, executor, make_loop(view.shape, operands), wanted);
  };
  const auto find_words = [&]<class Word>(Word) {
    const bool is_repeated = other.space == SpaceKind::host && other.without_repeats().numel() == 1;
    find(WordMatcher<Word>{is_repeated, is_repeated ? *other.data<const Word>() * WordMatcher<Word>::ones : 0}, other);
  };
  switch (view.element_bytes) {
  case 1: find_words(std::uint8_t{}); break;
  case 2: find_words(std::uint16_t{}); break;
  case 4: find_words(std::uint32_t{}); break;
  default: find(AnyMatcher{{view.element_bytes, view.element_bytes}}, upload_.emplace(executor, other).view());
  }
}

Finding detail::ElementSearch::finding() const {
  if (!of_blocks_)
    return {};
  wait_for(executor_);
  Finding all;
  for (const Finding& part :
       std::span{of_blocks_->view().data<Finding>(), of_blocks_->view().numel() / sizeof(Finding)})
    all = joined(all, part);
  return all;
}

Finding detail::find_elements(DynamicExecutor executor, const DynamicView& view, Bits wanted,
                              const DynamicView& other) {
  return ElementSearch{executor, view, wanted, other}.finding();
}

} // namespace weft
