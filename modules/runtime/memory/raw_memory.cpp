module weft.runtime;
import weft.prelude.standard;
import :backend;

namespace weft {
namespace {

/// Memory that the runtime gave out or pinned, by the address that the user sees.
struct Ledger {
  struct Entry {
    void* base; ///< What the runtime returned. It lies lower if the block needed more alignment.
    std::size_t bytes;
    int device;
    detail::SpaceKind space; ///< `host` for a registration.
  };

  static Ledger& instance() {
    static auto* const ledger = new Ledger; // outlives every static owner
    return *ledger;
  }

  /// Returns an entry that shares a byte with the range, or null. Needs the mutex.
  [[nodiscard]] const Entry* find(const void* pointer, std::size_t bytes) const {
    const auto begin = reinterpret_cast<std::uintptr_t>(pointer);
    const auto after = entries.lower_bound(begin + bytes);
    if (after == entries.begin())
      return nullptr;
    const auto& [address, entry] = *std::prev(after);
    return address + entry.bytes > begin ? &entry : nullptr;
  }

  std::optional<Entry> take(const void* pointer, bool registration) {
    const std::scoped_lock lock{mutex};
    const auto found = entries.find(reinterpret_cast<std::uintptr_t>(pointer));
    if (found == entries.end() || (found->second.space == detail::SpaceKind::host) != registration)
      return std::nullopt;
    return entries.extract(found).mapped();
  }

  std::mutex mutex;
  std::map<std::uintptr_t, Entry> entries;
};

/// Runs a release on the block's device. Inside a callback, where it would deadlock, it moves to another thread.
void release(const void* pointer, const Ledger::Entry& entry) noexcept {
  static_cast<void>(try_call([&] {
    if (InsideCallback::active()) {
      std::thread{release, pointer, entry}.detach();
      return;
    }
    detail::wait_for_host_copies(pointer, entry.bytes);
    auto* const emulator = detail::kernel_emulator();
    if (emulator != nullptr && entry.space == detail::SpaceKind::host)
      emulator->note_reservation(pointer, entry.bytes); // it is ordinary memory again
    else if (emulator != nullptr)
      emulator->note_free(pointer, entry.bytes);
    const OnDevice on_device{entry.device};
    if (entry.space == detail::SpaceKind::host)
      backend::unregister_host(entry.base);
    else
      backend::deallocate(entry.space, entry.base);
  }));
}

} // namespace

bool is_registered(const void* address) {
  Ledger& ledger = Ledger::instance();
  const std::scoped_lock lock{ledger.mutex};
  return ledger.find(address, 1) != nullptr;
}

namespace detail {

void throw_out_of_memory(std::string_view who, std::size_t bytes) {
  fail(ErrorCode::out_of_memory, "{}: out of memory for {} bytes", who, bytes);
}

void check_request(std::string_view who, std::size_t bytes, std::size_t alignment) {
  check(std::has_single_bit(alignment), "{}: the alignment {} is not a power of two", who, alignment);
  if (bytes > max_allocation_bytes || alignment > max_allocation_bytes)
    throw_out_of_memory(who, std::max(bytes, alignment));
}

void* allocate_raw(SpaceKind space, std::size_t bytes, std::size_t alignment) {
  constexpr std::string_view names[] = {"device allocation", "pinned allocation", "managed allocation"};
  constexpr std::size_t natural_alignment = 256;
  const std::string_view name = names[static_cast<int>(space)];
  check_request(name, bytes, alignment);
  check_outside_callback("allocate");
  const int device = current_device();
  if (bytes == 0)
    return nullptr;

  void* const base = backend::allocate(space, bytes + (alignment > natural_alignment ? alignment : 0));
  if (base == nullptr)
    throw_out_of_memory(name, bytes);
  const auto address = reinterpret_cast<std::uintptr_t>(base);
  const std::uintptr_t aligned = round_up(address, alignment);
  if (auto* const emulator = kernel_emulator())
    emulator->note_allocation(reinterpret_cast<const void*>(aligned), bytes, space);

  Ledger& ledger = Ledger::instance();
  const std::scoped_lock lock{ledger.mutex};
  ledger.entries.insert_or_assign(aligned, Ledger::Entry{base, bytes, device, space});
  return static_cast<std::byte*>(base) + (aligned - address);
}

std::optional<std::size_t> raw_block_size(const void* pointer) noexcept {
  Ledger& ledger = Ledger::instance();
  const std::scoped_lock lock{ledger.mutex};
  const auto found = ledger.entries.find(reinterpret_cast<std::uintptr_t>(pointer));
  if (found == ledger.entries.end() || found->second.space == SpaceKind::host)
    return std::nullopt;
  return found->second.bytes;
}

void deallocate_raw(void* pointer) noexcept {
  if (const auto entry = Ledger::instance().take(pointer, false))
    release(pointer, *entry);
}

void* register_raw(const void* pointer, std::size_t bytes, bool read_only) {
  check_outside_callback("register");
  const int device = current_device();
  void* const base = const_cast<void*>(pointer);
  if (bytes == 0)
    return base;

  Ledger& ledger = Ledger::instance();
  {
    const std::scoped_lock lock{ledger.mutex};
    check(ledger.find(pointer, bytes) == nullptr, "RegisteredMemory: the {} bytes at {} overlap memory that is pinned",
          bytes, pointer);
    ledger.entries.emplace(reinterpret_cast<std::uintptr_t>(pointer),
                           Ledger::Entry{base, bytes, device, SpaceKind::host});
  }
  if (auto* const emulator = kernel_emulator())
    emulator->note_allocation(pointer, bytes, SpaceKind::pinned);
  try {
    return backend::register_host(base, bytes, read_only);
  } catch (...) {
    ledger.take(pointer, true);
    throw;
  }
}

void unregister_raw(const void* pointer) noexcept {
  if (const auto entry = Ledger::instance().take(pointer, true))
    release(pointer, *entry);
}

} // namespace detail
} // namespace weft
