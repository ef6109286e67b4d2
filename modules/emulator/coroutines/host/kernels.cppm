// The program's kernels, by the address that their names stand for.
module;
#include <weft/emulator/abi.hpp>
module weft.emulator:kernels;
import weft.prelude.standard;

namespace weft::emulator {

class Kernels {
public:
  struct Entry {
    const Kernel* kernel = nullptr;
    std::optional<std::size_t> allowed_shared_bytes = {}; ///< Of dynamic shared memory, if the program has set that.
  };

  static Kernels& instance() {
    static auto* const kernels = new Kernels; // outlives every static object
    return *kernels;
  }

  void add(const Kernel& kernel) {
    const std::scoped_lock lock{mutex_};
    entries_.try_emplace(kernel.launcher, Entry{&kernel});
  }

  /// The entry has no kernel if the address is not that of one.
  Entry find(const void* launcher) {
    const std::scoped_lock lock{mutex_};
    const auto found = entries_.find(launcher);
    return found != entries_.end() ? found->second : Entry{};
  }

  void allow_shared_bytes(const void* launcher, std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    entries_.at(launcher).allowed_shared_bytes = bytes;
  }

private:
  std::mutex mutex_;
  std::map<const void*, Entry> entries_;
};

} // namespace weft::emulator
