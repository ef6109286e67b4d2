module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.guards;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

struct SharedPoisoner {
  std::uint32_t words;

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      for (std::uint32_t word = thread; word < words; word += detail::block_threads)
        block.shared<volatile std::uint32_t>()[word] = 0xffff'ffff;
    });
  }
};

} // namespace

void poison_shared_memory(const StreamRef& stream) {
  if (Gpu::is_emulated)
    return;
  // One such block fills a multiprocessor, so the first of them go to different ones.
  constexpr Index blocks_for_each = 8;
  const std::size_t bytes = detail::most_shared_bytes(stream.device());
  detail::launch(stream, {blocks_for_each * device_info(stream.device()).multiprocessors, bytes},
                 SharedPoisoner{static_cast<std::uint32_t>(bytes / sizeof(std::uint32_t))});
}

} // namespace weft
