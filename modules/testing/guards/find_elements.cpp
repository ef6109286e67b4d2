module;
#include <weft/attributes.hpp>
#include <weft/hip.hpp>
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :find_elements;

namespace weft {
namespace {

/// Its operands are the two views and the flat position.
struct ElementFinder {
  static constexpr std::size_t width = 4;
  static constexpr std::uint32_t packets_per_thread = 4;
  detail::BitMatcher matcher;
  Bits wanted;
  Finding* found;

  WEFT_INLINE void operator()(const detail::PacketPlace<3>& place, const Index* strides) const {
    const std::uint32_t equal = matcher.equal_lanes<width>(place.addresses, strides, place.count);
    const std::uint32_t lanes = wanted == Bits::equal ? equal : equal ^ ((1U << place.count) - 1);
    if (lanes == 0) [[likely]]
      return;
    const Index one_end = place.addresses[2] + std::countr_zero(lanes) * strides[2];
    const Index other_end = place.addresses[2] + (std::bit_width(lanes) - 1) * strides[2];
    atomic_add(&found->count, std::popcount(lanes));
    detail::atomic_min(&found->first, std::min(one_end, other_end));
    detail::atomic_max(&found->last, std::max(one_end, other_end));
  }
};

} // namespace

Finding find_elements(const StreamRef* stream, const detail::DynamicView& view, Bits wanted,
                      const detail::DynamicView& other) {
  Finding finding;
  if (view.numel() == 0)
    return finding;
  const std::vector<Index> position_strides = detail::packed_strides(view.shape);
  const detail::Operand operands[] = {
      detail::operand_of(view), detail::operand_of(other), {.strides = position_strides.data()}};
  const auto map =
      detail::map_packets<3>(detail::make_loop(view.shape, operands), detail::gpu_packet_shape(ElementFinder::width));

  const detail::DynamicView on_host = detail::dynamic_view(host_view(&finding, Layout<0>{Extent<0>{}}));
  const detail::DynamicTensor scratch{on_host, detail::scratch_space(stream)};
  detail::copy_view(stream, on_host, scratch.view());
  const ElementFinder finder{{view.element_bytes, view.element_bytes}, wanted, scratch.view().data<Finding>()};
  detail::with_executor(stream, [&](const auto& executor) { detail::for_each_packet(executor, map, finder); });
  detail::copy_view(stream, scratch.view(), on_host);
  return finding;
}

} // namespace weft
