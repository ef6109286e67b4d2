module weft.memory;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {

struct AllocationLog::State {
  struct Lifetime {
    std::size_t id;
    std::size_t bytes;
    std::size_t alignment;
    std::source_location where;
    std::size_t allocated_at;
    std::size_t freed_at = 0;
  };

  [[nodiscard]] std::size_t now() const { return statistics.allocations + statistics.deallocations; }

  /// Returns the live blocks, as if freed now, among `lifetimes`, oldest first.
  [[nodiscard]] std::vector<Lifetime> with_live(std::vector<Lifetime> lifetimes) const {
    for (const auto& [pointer, lifetime] : live) {
      lifetimes.push_back(lifetime);
      lifetimes.back().freed_at = now();
    }
    ranges::sort(lifetimes, {}, &Lifetime::id);
    return lifetimes;
  }

  bool keeps_history = false;
  std::mutex mutex;
  TrackingStatistics statistics;
  std::unordered_map<void*, Lifetime> live;
  std::vector<Lifetime> history;
};

AllocationLog::AllocationLog(bool keeps_history) : state_{std::make_unique<State>()} {
  state_->keeps_history = keeps_history;
}

AllocationLog::AllocationLog(AllocationLog&&) noexcept = default;
AllocationLog::~AllocationLog() = default;

void AllocationLog::add(void* pointer, const detail::Request& request) {
  if (request.bytes == 0)
    return;
  const std::scoped_lock lock{state_->mutex};
  TrackingStatistics& counts = state_->statistics;
  state_->live.insert_or_assign(
      pointer, State::Lifetime{counts.allocations, request.bytes, request.alignment, request.where, state_->now()});
  ++counts.allocations;
  ++counts.live_blocks;
  counts.live_bytes += request.bytes;
  counts.total_bytes += request.bytes;
  counts.peak_live_bytes = std::max(counts.peak_live_bytes, counts.live_bytes);
}

bool AllocationLog::remove(std::string_view who, void* pointer, std::size_t bytes) noexcept {
  std::unique_lock lock{state_->mutex};
  const auto found = state_->live.find(pointer);
  if (const auto live_bytes = found == state_->live.end() ? std::nullopt : std::optional{found->second.bytes};
      live_bytes != bytes) {
    lock.unlock();
    return is_valid_free(who, pointer, bytes, live_bytes);
  }
  found->second.freed_at = state_->now();
  if (state_->keeps_history)
    state_->history.push_back(found->second);
  state_->live.erase(found);
  ++state_->statistics.deallocations;
  --state_->statistics.live_blocks;
  state_->statistics.live_bytes -= bytes;
  return true;
}

TrackingStatistics AllocationLog::statistics() const {
  const std::scoped_lock lock{state_->mutex};
  return state_->statistics;
}

std::string AllocationLog::leak_report() const {
  const std::scoped_lock lock{state_->mutex};
  std::string report;
  for (const State::Lifetime& leak : state_->with_live({}))
    report += detail::message("{} bytes allocated at {}:{} in {}\n",
                              {leak.bytes, leak.where.file_name(), leak.where.line(), leak.where.function_name()});
  return report;
}

std::string AllocationLog::trace() const {
  const std::scoped_lock lock{state_->mutex};
  std::string csv = "id,lower,upper,size,alignment\n";
  for (const State::Lifetime& block : state_->with_live(state_->history))
    csv += detail::message("{},{},{},{},{}\n",
                           {block.id, block.allocated_at, block.freed_at, block.bytes, block.alignment});
  return csv;
}

} // namespace weft
