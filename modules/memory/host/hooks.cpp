module;
#include <cstdlib>
#include <weft/hooks.h>
module weft.memory;
import weft.prelude.standard;
import :system_memory;

namespace weft {
namespace {

class HostHeap {
public:
  static HostHeap& instance() {
    static auto* const heap = new HostHeap; // outlives every static owner
    return *heap;
  }

  std::shared_ptr<const HostHooks> hooks() {
    const std::scoped_lock lock{mutex_};
    return hooks_;
  }

  void change(const std::invocable<HostHooks&> auto& edit) {
    const std::scoped_lock lock{mutex_};
    HostHooks changed = *hooks_;
    edit(changed);
    hooks_ = std::make_shared<const HostHooks>(std::move(changed));
  }

  void* allocate(std::size_t bytes, std::optional<std::size_t> alignment) {
    detail::check_request("host allocation", bytes, alignment.value_or(1));
    std::shared_ptr<const HostHooks> used = hooks();
    check(used->all() || !used->any(), "the host hooks are incomplete: set{}{}{} too, or clear them",
          used->malloc ? "" : " malloc", used->free ? "" : " free", used->memalign ? "" : " memalign");

    // At least a byte, so that each block has an address of its own.
    const std::size_t asked = std::max<std::size_t>(bytes, 1);
    void* pointer = nullptr;
    if (used->any())
      pointer = alignment ? used->memalign(*alignment, asked) : used->malloc(asked);
    else
      pointer = system_.allocate(asked, alignment.value_or(1));
    if (pointer == nullptr)
      detail::throw_out_of_memory("host allocation", bytes);

    const std::scoped_lock lock{mutex_};
    blocks_.insert_or_assign(pointer, Block{bytes, std::move(used)});
    return pointer;
  }

  void free(void* pointer, std::optional<std::size_t> bytes) {
    std::unique_lock lock{mutex_};
    const auto found = blocks_.find(pointer);
    const auto live_bytes = found == blocks_.end() ? std::nullopt : std::optional{found->second.bytes};
    if (!live_bytes || (bytes && bytes != live_bytes)) {
      lock.unlock();
      is_valid_free("HostResource", pointer, bytes.value_or(0), live_bytes);
      return;
    }
    const Block block = std::move(blocks_.extract(found).mapped());
    lock.unlock();
    if (block.hooks->free)
      block.hooks->free(pointer);
    else
      system_.free(pointer, block.bytes);
  }

private:
  struct Block {
    std::size_t bytes;
    std::shared_ptr<const HostHooks> hooks;
  };

  SystemMemory system_;
  std::mutex mutex_;
  std::shared_ptr<const HostHooks> hooks_ = std::make_shared<const HostHooks>();
  std::unordered_map<void*, Block> blocks_;
};

int set_one_hook(auto HostHooks::* member, auto* hook) {
  HostHeap::instance().change([&](HostHooks& hooks) { hooks.*member = hook; });
  return 0;
}

} // namespace

void set_host_hooks(HostHooks hooks) {
  HostHeap::instance().change([&](HostHooks& present) { present = std::move(hooks); });
}

HostHooks host_hooks() { return *HostHeap::instance().hooks(); }

void clear_host_hooks() { set_host_hooks({}); }

void* host_malloc(std::size_t bytes) { return HostHeap::instance().allocate(bytes, std::nullopt); }

void* host_memalign(std::size_t alignment, std::size_t bytes) {
  return HostHeap::instance().allocate(bytes, alignment);
}

void host_free(void* pointer) {
  if (pointer != nullptr)
    HostHeap::instance().free(pointer, std::nullopt);
  else if (const auto hooks = HostHeap::instance().hooks(); hooks->free)
    hooks->free(nullptr);
}

void host_free_quietly(void* pointer, std::size_t bytes) noexcept {
  if (pointer != nullptr)
    static_cast<void>(try_call([&] { HostHeap::instance().free(pointer, bytes); }));
}

} // namespace weft

extern "C" {
int weft_set_malloc_hook(void* (*hook)(size_t)) { return weft::set_one_hook(&weft::HostHooks::malloc, hook); }
int weft_set_free_hook(void (*hook)(void*)) { return weft::set_one_hook(&weft::HostHooks::free, hook); }
int weft_set_memalign_hook(void* (*hook)(size_t, size_t)) {
  return weft::set_one_hook(&weft::HostHooks::memalign, hook);
}
}
