module;
#include <cstdio>
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) (static_cast<void>(memory), static_cast<void>(bytes))
#define ASAN_UNPOISON_MEMORY_REGION ASAN_POISON_MEMORY_REGION
#endif
module weft.memory;
import weft.prelude.standard;

namespace weft {
namespace {

struct HandlerSlot {
  static HandlerSlot& instance() {
    static auto* const slot = new HandlerSlot; // outlives every static owner
    return *slot;
  }

  std::mutex mutex;
  MisuseHandler handler;
};

} // namespace

MisuseHandler set_misuse_handler(MisuseHandler handler) {
  HandlerSlot& slot = HandlerSlot::instance();
  const std::scoped_lock lock{slot.mutex};
  return std::exchange(slot.handler, std::move(handler));
}

void detail::report_misuse(const std::string& message) noexcept {
  HandlerSlot& slot = HandlerSlot::instance();
  std::unique_lock lock{slot.mutex};
  const MisuseHandler handler = slot.handler;
  lock.unlock();
  if (handler)
    handler(message);
  else
    static_cast<void>(std::fprintf(stderr, "weft: %s\n", message.c_str()));
}

bool is_valid_free(std::string_view who, const void* pointer, std::size_t bytes,
                   std::optional<std::size_t> live_bytes) noexcept {
  if (live_bytes == bytes)
    return true;
  detail::report_misuse(
      live_bytes ? detail::message("{}: wrong size: the block at {} has {} bytes, but was freed as {}",
                                   {who, pointer, *live_bytes, bytes})
                 : detail::message("{}: double free or foreign pointer: no live block starts at {}", {who, pointer}));
  return false;
}

void poison(const void* memory, std::size_t bytes) noexcept { ASAN_POISON_MEMORY_REGION(memory, bytes); }

void unpoison(const void* memory, std::size_t bytes) noexcept { ASAN_UNPOISON_MEMORY_REGION(memory, bytes); }

} // namespace weft
