module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :sample_kernels;

namespace weft {
namespace {

using detail::DynamicTensor, detail::DynamicView;

constexpr Index alignment = 16;

/// A view with its axes merged where they can be, the fastest first.
struct CopiedView {
  struct Axis {
    detail::Divider by_length;
    Index stride; ///< In bytes.
  };

  CopiedView() = default;
  CopiedView(const DynamicView& view, Index view_planes, std::byte* copy, Index copied)
      : from{view.data<const std::byte>()}, to{copy}, bytes{view.element_bytes}, planes{view_planes},
        plane_bytes{view.numel() * bytes}, copied_bytes{copied * bytes} {
    Index merged_length = 1;
    for (std::size_t axis = view.rank(); axis-- > 0;) {
      if (view.shape[axis] == 1)
        continue;
      if (axes.empty() || view.strides[axis] * bytes != merged_length * axes.back().stride) {
        axes.push_back({{}, view.strides[axis] * bytes});
        merged_length = 1;
      }
      merged_length *= view.shape[axis];
      axes.back().by_length = detail::Divider{merged_length};
    }
  }

  WEFT_INLINE void copy(Index position, Index slot) const {
    const std::byte* source = from;
    for (const Axis& axis : axes) {
      const auto [rest, digit] = axis.by_length(position);
      source += digit * axis.stride;
      position = rest;
    }
    for (Index plane = 0; plane < planes; ++plane)
      copy_element(source + plane * plane_bytes, to + plane * copied_bytes + slot * bytes);
  }

  void copy_on_host(const Stretch& stretch) const {
    const bool is_packed = axes.size() == 1 && axes[0].stride == bytes;
    for (Index plane = 0; is_packed && plane < planes; ++plane)
      __builtin_memcpy(to + plane * copied_bytes + stretch.slot * bytes,
                       from + plane * plane_bytes + stretch.position * bytes, stretch.length * bytes);
    for (Index at = 0; !is_packed && at < stretch.length; ++at)
      copy(stretch.position + at, stretch.slot + at);
  }

  const std::byte* from;
  std::byte* to;
  Index bytes;
  Index planes;
  Index plane_bytes;
  Index copied_bytes;
  detail::InlineVector<Axis, max_compared_rank> axes;

private:
  /// Each store crosses the bus, so it takes the widest word that fits.
  WEFT_INLINE void copy_element(const std::byte* source, std::byte* destination) const {
    const auto in_words = [&]<class Word>(Word) WEFT_INLINED {
      if ((bytes | reinterpret_cast<Index>(source)) % sizeof(Word) != 0)
        return false;
#pragma nounroll
      for (Index at = 0; at < bytes; at += sizeof(Word))
        __builtin_memcpy(__builtin_assume_aligned(destination + at, sizeof(Word)),
                         __builtin_assume_aligned(source + at, sizeof(Word)), sizeof(Word));
      return true;
    };
    static_cast<void>(in_words(std::uint64_t{}) || in_words(std::uint32_t{}) || in_words(std::uint16_t{}) ||
                      in_words(std::uint8_t{}));
  }
};

/// As many as fit the arguments of a kernel.
constexpr std::size_t views_in_a_launch = 4;

} // namespace

StretchCopies::StretchCopies(detail::DynamicExecutor executor, std::vector<Stretch> stretches)
    : executor_{executor}, stretches_{std::move(stretches)},
      elements_{stretches_.back().slot + stretches_.back().length},
      bytes_{round_up(static_cast<Index>(std::span{stretches_}.size_bytes()), alignment)} {}

std::size_t StretchCopies::add(const DynamicView& view, Index planes) {
  sources_.push_back({view, planes, bytes_});
  bytes_ += round_up(planes * elements_ * view.element_bytes, alignment);
  return sources_.size() - 1;
}

void StretchCopies::start() {
  auto* const memory = memory_.emplace(bytes_, detail::result_space(executor_)).view().data<std::byte>();
  __builtin_memcpy(memory, stretches_.data(), std::span{stretches_}.size_bytes());
  Index longest = 0;
  for (const Stretch& stretch : stretches_)
    longest = std::max(longest, stretch.length);

  for (std::size_t next = 0; next < sources_.size();) {
    const detail::DynamicExecutor reader = detail::executor_to_read(sources_[next].view, executor_);
    detail::InlineVector<CopiedView, views_in_a_launch> views;
    for (; next < sources_.size() && views.size() < views_in_a_launch &&
           detail::executor_to_read(sources_[next].view, executor_).is_cpu() == reader.is_cpu();
         ++next)
      views.push_back({sources_[next].view, sources_[next].planes, memory + sources_[next].offset, elements_});
    if (reader.is_cpu()) {
      for (const CopiedView& view : views)
        for (const Stretch& stretch : stretches_)
          view.copy_on_host(stretch);
      continue;
    }
    detail::each_number(
        reader.stream(), std::ssize(stretches_) * longest,
        [views, all = reinterpret_cast<const Stretch*>(memory), by_longest = detail::Divider{longest}](Index number) {
          const auto [which, at] = by_longest(number);
          if (const Stretch stretch = all[which]; at < stretch.length)
            for (const CopiedView& view : views)
              view.copy(stretch.position + at, stretch.slot + at);
        });
  }
  if (!executor_.is_cpu())
    executor_.stream().record(copied_.emplace(EventOptions{.timing = false}));
}

void StretchCopies::wait() const {
  if (copied_)
    copied_->synchronize();
}

DynamicTensor widened_bounds(detail::DynamicExecutor executor, const DynamicView& bounds, const DynamicView& parts,
                             double accumulator, double input) {
  const DynamicTensor widened{bounds, detail::scratch_space(executor)};
  detail::each_number(executor, bounds.numel(),
                      [=, from = bounds.data<const double>(), parts_of = parts.data<const detail::BoundParts>(),
                       to = widened.view().data<double>()](Index at) {
                        const auto error = parts_of[at].of(from[at]);
                        to[at] = from[at] + accumulator * error.per_accumulator_unit + input * error.per_input_unit;
                      });
  return widened;
}

} // namespace weft
