// Freed memory stays out of the host's heap for a while, so that a pointer into it can only be a stale one.
module;
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#endif
module weft.emulator:quarantine;
import weft.prelude.standard;
import :regions;

namespace weft::emulator {

class Quarantine {
public:
  static Quarantine& instance() {
    static auto* const quarantine = new Quarantine; // outlives every static owner
    return *quarantine;
  }

  /// Takes a freed block, and returns the oldest ones to the heap. The newest stays whatever its size.
  void add(std::shared_ptr<void> block, std::size_t bytes) {
#if __has_feature(address_sanitizer)
    __asan_poison_memory_region(block.get(), bytes);
#endif
    const std::scoped_lock lock{mutex_};
    blocks_.emplace_back(std::move(block), bytes);
    held_bytes_ += bytes;
    while (blocks_.size() > most_blocks || (held_bytes_ > most_bytes && blocks_.size() > 1)) {
      const auto begin = reinterpret_cast<std::uintptr_t>(blocks_.front().first.get());
      const std::size_t size = blocks_.front().second;
      Regions::instance().change([&](RegionMap& map) { map.remove(begin, begin + size); });
      held_bytes_ -= size;
      blocks_.pop_front();
    }
  }

private:
  static constexpr std::size_t most_bytes = std::size_t{64} << 20;
  static constexpr std::size_t most_blocks = 1024;

  std::mutex mutex_;
  std::deque<std::pair<std::shared_ptr<void>, std::size_t>> blocks_;
  std::size_t held_bytes_ = 0;
};

} // namespace weft::emulator
