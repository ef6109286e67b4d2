// How the extension shares a card's memory with the other libraries of the process.
#pragma once
#include <dlpack/dlpack.h>

#include <cstdint>
#include <string>

namespace binding {

/// From now on, the device's pool gives back what it holds idle beyond a limit, which other libraries may need.
void share_memory_of(int device);

void give_back_idle_memory() noexcept;

/// Sets that limit, and returns what it was.
std::int64_t keep_idle_memory(std::int64_t bytes);

/// While it lives, this thread's large blocks come from a library's own allocator, if DLPack can reach that. A block
/// from its cache costs microseconds, and one from the driver half a millisecond for each GiB. It needs the GIL.
class ScopedLender {
public:
  ScopedLender(const std::string& library, int device);
  ScopedLender(const ScopedLender&) = delete;
  ScopedLender& operator=(const ScopedLender&) = delete;
  ~ScopedLender();

private:
  const DLPackExchangeAPI* outer_;
};

} // namespace binding
