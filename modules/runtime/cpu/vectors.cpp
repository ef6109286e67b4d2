module;
#include <weft/attributes.hpp>

#include <cstring>
module weft.runtime;
import weft.prelude.standard;

namespace weft {

void detail::stream_bytes(const void* source, void* destination, std::size_t bytes) noexcept {
  // Only whole cache lines are streamed: part of one would go to memory as a slow partial write.
  constexpr std::size_t line = 64;
  using Line [[gnu::vector_size(line)]] = std::uint64_t;
  const auto* const from = static_cast<const std::byte*>(source);
  auto* const to = static_cast<std::byte*>(destination);
  const std::size_t head = std::min(bytes, gap_to_alignment(to, line));
  const std::size_t tail = head + (bytes - head) / line * line;
  if (head > 0)
    std::memcpy(to, from, head);
  with_widest_vectors([=]() WEFT_INLINED {
    for (std::size_t at = head; at < tail; at += line) {
      Line value;
      std::memcpy(&value, from + at, line);
      __builtin_nontemporal_store(value, reinterpret_cast<Line*>(to + at));
    }
  });
  if (tail < bytes)
    std::memcpy(to + tail, from + tail, bytes - tail);
}

void detail::fence_streaming_stores() noexcept {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

} // namespace weft
