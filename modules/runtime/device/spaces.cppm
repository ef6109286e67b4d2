export module weft.runtime:spaces;
import weft.prelude.standard;

export namespace weft {

/// The GPU of this build: AMD's, NVIDIA's, or one emulated on threads.
struct Gpu {
#ifdef WEFT_PLATFORM_AMD
  static constexpr std::string_view name = "amd";
#elif defined(WEFT_PLATFORM_NVIDIA)
  static constexpr std::string_view name = "nvidia";
#else
  static constexpr std::string_view name = "host";
#endif
  static constexpr bool is_emulated = name == "host";
};

/// The host's threads, in every build.
struct Cpu {
  static constexpr std::string_view name = "cpu";
};

/// Memory that only the `Gpu` may touch.
struct DeviceSpace {
  static constexpr std::string_view name = "device";
};

/// Page-locked host memory, which the `Gpu` can also touch and can copy asynchronously.
struct PinnedSpace {
  static constexpr std::string_view name = "pinned";
};

/// Memory that moves to whichever processor touches it.
struct ManagedSpace {
  static constexpr std::string_view name = "managed";
};

/// Ordinary memory, which only the `Cpu` may touch.
struct HostSpace {
  static constexpr std::string_view name = "host";
};

/// Where code runs.
template <class T>
concept Platform = std::same_as<T, Gpu> || std::same_as<T, Cpu>;

/// Where memory lies, which decides who may touch it.
template <class T>
concept MemorySpace = std::same_as<T, DeviceSpace> || std::same_as<T, PinnedSpace> || std::same_as<T, ManagedSpace> ||
                      std::same_as<T, HostSpace>;

/// Code on platform `P` may touch memory in `Space`.
template <class Space, class P>
concept AccessibleFrom = MemorySpace<Space> && Platform<P> &&
                         !std::same_as<Space, std::conditional_t<std::same_as<P, Gpu>, HostSpace, DeviceSpace>>;

namespace detail {

/// A space as a value, for code that is compiled once.
enum class SpaceKind : std::uint8_t { device, pinned, managed, host };

template <MemorySpace Space>
inline constexpr SpaceKind kind_of = SpaceKind::host;
template <>
inline constexpr SpaceKind kind_of<DeviceSpace> = SpaceKind::device;
template <>
inline constexpr SpaceKind kind_of<PinnedSpace> = SpaceKind::pinned;
template <>
inline constexpr SpaceKind kind_of<ManagedSpace> = SpaceKind::managed;

} // namespace detail
} // namespace weft
