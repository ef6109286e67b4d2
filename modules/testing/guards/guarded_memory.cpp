module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :find_elements;

namespace weft {
namespace {

using detail::DynamicView;

std::vector<Index> index_of_position(const DynamicView& view, Index position) {
  std::vector<Index> index(view.rank());
  detail::split_position(position, view.shape.data(), index.size(), index.data());
  return index;
}

} // namespace

Index zone_length(std::span<const Index> shape, std::span<const Index> strides, std::size_t element_bytes,
                  std::size_t least_bytes) {
  auto length = checked_cast<Index>(ceil_div(least_bytes, element_bytes));
  // A step along either of the last two axes must stay in the zone. That of an axis of length 1 may be any.
  if (const std::size_t last = shape.size() - 1; shape.size() >= 2 && detail::element_count(shape) > 0)
    for (const auto [axis, other] : {std::pair{last - 1, last}, {last, last - 1}})
      length = std::max(length, shape[axis] > 1 ? detail::magnitude(strides[axis]) : shape[other]);
  return round_up(length, 256);
}

GuardedMemory::GuardedMemory(std::string name, DynamicView storage, DynamicView elements, Index begin,
                             Index element_space, Poisons poisons)
    : name_{std::move(name)}, storage_{std::move(storage)}, elements_{std::move(elements)}, begin_{begin},
      end_{begin + element_space}, poisons_{std::move(poisons)} {}

detail::ReadableView GuardedMemory::repeated(const StreamRef* stream, const std::vector<std::uint8_t>& poison,
                                             const DynamicView& view) {
  return {stream,
          {reinterpret_cast<Index>(poison.data()), view.element_bytes, view.type, detail::SpaceKind::host, view.shape,
           std::vector<Index>(view.rank())}};
}

void GuardedMemory::write(const StreamRef* stream, const std::vector<std::uint8_t>& poison, const DynamicView& view) {
  const DynamicView distinct = view.without_repeats();
  detail::copy_view(stream, repeated(stream, poison, distinct).view(), distinct);
}

void GuardedMemory::rearm(const StreamRef* stream) {
  if (stream != nullptr)
    detail::check_reachable(*stream, storage_.data());
  sealed_.reset();
  write(stream, poisons_.around, storage_);
  write(stream, poisons_.fresh, elements_);
  detail::wait_for(stream);
  if (auto* const emulator = detail::kernel_emulator(storage_.space)) {
    const Index size = storage_.element_bytes;
    const std::byte* const first = storage_.data<const std::byte>() + begin_ * size;
    emulator->note_reservation(storage_.data(), storage_.numel() * size);
    emulator->note_allocation(first, (end_ - begin_) * size, storage_.space);
    emulator->note_label(first, (end_ - begin_) * size,
                         {name_, {}, static_cast<std::size_t>(size), elements_.shape, elements_.strides});
  }
}

void GuardedMemory::seal(const StreamRef* stream) {
  if (stream != nullptr)
    detail::check_reachable(*stream, storage_.data());
  detail::copy_view(stream, elements_, sealed_.emplace(elements_, elements_.space).view());
  detail::wait_for(stream);
}

GuardResult GuardedMemory::check(const StreamRef* stream) const {
  detail::check_no_pending_error("check_guards");
  GuardResult result;
  check_zones(stream, result);
  check_padding(stream, result);
  check_elements(stream, result);
  detail::wait_for(stream);
  return result;
}

void GuardedMemory::check_zones(const StreamRef* stream, GuardResult& result) const {
  const detail::ReadableView intact = repeated(stream, poisons_.around, storage_);
  const auto changes = [&](Index begin, Index end) {
    return find_elements(stream, storage_.as_strided({end - begin}, {1}, begin), Bits::different,
                         intact.view().as_strided({end - begin}, {0}));
  };
  const Finding before = changes(0, begin_);
  result.writes_before = before.count;
  if (before.count > 0)
    result.report_ += detail::message("{}: {} stray writes before the start, from {} to {} elements before it\n",
                                      {name_, before.count, begin_ - before.last, begin_ - before.first});
  const Finding after = changes(end_, storage_.numel());
  result.writes_after = after.count;
  if (after.count > 0)
    result.report_ += detail::message("{}: {} stray writes after the end, from {} to {} elements past the last one\n",
                                      {name_, after.count, after.first + 1, after.last + 1});
}

void GuardedMemory::check_padding(const StreamRef* stream, GuardResult& result) const {
  const Index* const shape = elements_.shape.data();
  const Index* const strides = elements_.strides.data();
  if (begin_ == end_ || detail::offsets_are_contiguous<detail::max_long_axes>(shape, strides, elements_.rank()))
    return;

  // In a copy of the element space whose elements are poisoned too, whatever differs is padding.
  const DynamicView element_space = storage_.as_strided({end_ - begin_}, {1}, begin_);
  const detail::DynamicTensor copy{element_space, detail::scratch_space(stream)};
  detail::copy_view(stream, element_space, copy.view());
  const Index origin = (elements_.address - element_space.address) / elements_.element_bytes;
  write(stream, poisons_.around, copy.view().as_strided(elements_.shape, elements_.strides, origin));
  const Finding padding =
      find_elements(stream, copy.view(), Bits::different, repeated(stream, poisons_.around, copy.view()).view());
  result.writes_to_padding = padding.count;
  if (padding.count == 0)
    return;

  std::vector<Index> index(elements_.rank());
  Index distance = 1;
  while (
      !detail::find_index<detail::max_long_axes>(shape, strides, index.size(), padding.first - distance, index.data()))
    ++distance;
  result.report_ += detail::message("{}: {} stray writes to padding, the first {} elements past {}\n",
                                    {name_, padding.count, distance, index});
}

void GuardedMemory::check_elements(const StreamRef* stream, GuardResult& result) const {
  const auto report = [&](const Finding& finding, const char* what) {
    if (finding.count > 0)
      result.report_ += detail::message("{}: {} elements {}, the first at {} and the last at {}\n",
                                        {name_, finding.count, what, index_of_position(elements_, finding.first),
                                         index_of_position(elements_, finding.last)});
    return finding.count;
  };
  if (sealed_)
    result.modified_inputs =
        report(find_elements(stream, elements_, Bits::different, sealed_->view()), "of this input were modified");
  else if (poisons_.fresh_is_unlikely)
    result.never_written =
        report(find_elements(stream, elements_, Bits::equal, repeated(stream, poisons_.fresh, elements_).view()),
               "were never written");
  if (result.never_written > 0 && result.never_written == elements_.numel())
    result.report_ += name_ + ": nothing has written to it. Did the kernel run, or is a wait for its stream missing?\n";
}

} // namespace weft
