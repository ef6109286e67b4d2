module weft.memory;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {

StreamUses::StreamUses(const StreamRef& home, bool in_stream_order)
    : home_{in_stream_order ? detail::last_release(home) : detail::StreamPoint{home, 0}} {}

void StreamUses::add(const StreamRef& stream) {
  if (!home_ || stream == home_->stream())
    return;
  // One lock for all owners keeps them movable, and is taken only for work off the home stream.
  static auto* const mutex = new std::mutex;
  const std::scoped_lock lock{*mutex};
  if (ranges::find(others_, stream) != others_.end())
    return;
  home_->precede(stream);
  std::erase_if(others_,
                [](const StreamRef& other) { return !detail::is_open(other) && detail::StreamPoint{other}.is_done(); });
  others_.push_back(stream);
}

const StreamRef* StreamUses::join() noexcept {
  if (!home_)
    return nullptr;
  if (others_.empty())
    return &home_->stream();
  std::vector<detail::StreamPoint> work{detail::StreamPoint{home_->stream()}};
  for (const StreamRef& other : others_)
    work.emplace_back(other);
  const auto open = ranges::find_if(others_, detail::is_open);
  return detail::join_streams(detail::is_open(home_->stream()) || open == others_.end() ? &home_->stream() : &*open,
                              work);
}

} // namespace weft
