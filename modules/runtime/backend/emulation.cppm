// What the machine must hear of weft's memory, to check a program's own kernels.
export module weft.runtime:emulation;
import weft.prelude.standard;
import weft.core;
import :spaces;

export namespace weft::detail {

/// How a finding names a block of memory and its elements.
struct MemoryLabel {
  std::string_view name = {}; ///< With neither this nor `where`, it keeps its name.
  std::optional<std::source_location> where = {};
  std::size_t element_bytes = 1;
  std::span<const Index> shape = {}; ///< If it is empty, the elements are one row.
  std::span<const Index> strides = {};
};

/// Hears which memory a kernel may touch.
class KernelEmulator {
public:
  virtual ~KernelEmulator() = default;

  /// The block takes the place of whatever it overlaps. Device memory starts unwritten.
  virtual void note_allocation(const void* block, std::size_t bytes, SpaceKind space) noexcept = 0;
  virtual void note_free(const void* block, std::size_t bytes) noexcept = 0;
  /// No kernel may touch the block, until parts of it are allocated.
  virtual void note_reservation(const void* block, std::size_t bytes) noexcept = 0;
  virtual void note_label(const void* block, std::size_t bytes, const MemoryLabel& label) noexcept = 0;
};

inline constinit KernelEmulator* installed_emulator = nullptr;

/// Returns null unless the program has kernels that are emulated.
[[nodiscard]] inline KernelEmulator* kernel_emulator() { return Gpu::is_emulated ? installed_emulator : nullptr; }

/// The same for news of memory in a space. Kernels have nothing to do with ordinary memory.
[[nodiscard]] inline KernelEmulator* kernel_emulator(SpaceKind space) {
  return space != SpaceKind::host ? kernel_emulator() : nullptr;
}

} // namespace weft::detail
