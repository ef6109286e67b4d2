// The life of a stream's callback: its memory, its run, and its destruction on a user's thread.
module;
#include <memory_resource>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

/// Callbacks keep off the general heap, where they would slow the driver's own allocations.
struct CallbackMemory {
  static CallbackMemory& instance() {
    static auto* const memory = new CallbackMemory; // outlives every static stream
    return *memory;
  }

  std::mutex mutex;
  std::pmr::unsynchronized_pool_resource pool{std::pmr::new_delete_resource()};
};

/// A callback's captures may call the runtime when they are destroyed, so it
/// retires to this list, which a later stream call on a user's thread empties.
struct alignas(64) {
  std::atomic<Callback*> latest = nullptr; // the runtime's thread writes it, so it has a cache line to itself
} retired;

thread_local int keepers = 0;

} // namespace

void* Callback::operator new(std::size_t bytes, std::align_val_t alignment) {
  auto& [mutex, pool] = CallbackMemory::instance();
  const std::scoped_lock lock{mutex};
  return pool.allocate(bytes, static_cast<std::size_t>(alignment));
}

void Callback::operator delete(void* pointer, std::size_t bytes, std::align_val_t alignment) noexcept {
  auto& [mutex, pool] = CallbackMemory::instance();
  const std::scoped_lock lock{mutex};
  pool.deallocate(pointer, bytes, static_cast<std::size_t>(alignment));
}

void run_callback(Callback* callback, Status status) noexcept {
  StreamState& state = *callback->state;
  if (status.ok())
    status = state.first_error();
  try {
    const InsideCallback inside;
    callback->run(status);
  } catch (...) {
    const Status thrown = detail::current_exception_status();
    state.report({thrown.code(), "a stream callback threw: " + thrown.message()});
  }
  callback->next_retired = retired.latest.load();
  while (!retired.latest.compare_exchange_weak(callback->next_retired, callback)) {
  }
}

detail::KeepCallbacks::KeepCallbacks() noexcept { ++keepers; }
detail::KeepCallbacks::~KeepCallbacks() { --keepers; }

void destroy_retired_callbacks() {
  if (retired.latest.load(std::memory_order_relaxed) == nullptr || keepers > 0)
    return;
  for (Callback* callback = retired.latest.exchange(nullptr); callback != nullptr;) {
    Callback* const next = callback->next_retired;
    delete callback;
    callback = next;
  }
}

} // namespace weft
