export module weft.kernel:executor;
import weft.prelude.standard;
import weft.tensor;

export namespace weft {

/// Where an algorithm runs: a stream, or `Cpu{}`, whose work is finished when the call returns.
template <class T>
concept Executor = std::same_as<T, Cpu> || std::derived_from<T, StreamRef>;

namespace detail {

template <Executor E>
using PlatformOf = std::conditional_t<std::same_as<E, Cpu>, Cpu, Gpu>;

/// Returns `Cpu{}` if one of the spaces is `HostSpace`, and else the current stream.
template <MemorySpace... Spaces>
auto default_executor() {
  if constexpr ((std::same_as<Spaces, HostSpace> || ...)) {
    if constexpr (!(std::same_as<Spaces, HostSpace> && ...))
      synchronize(); // the other tensors' work is on the stream
    return Cpu{};
  } else {
    return current_stream();
  }
}

/// For an operation that can cross the bus: it runs on the `Cpu` only if the host can reach every side.
template <MemorySpace... Spaces>
auto executor_between() {
  if constexpr ((AccessibleFrom<Spaces, Cpu> && ...))
    return default_executor<Spaces...>();
  else
    return current_stream();
}

template <TensorLike... Tensors>
auto executor_for(const Tensors&... /*tensors*/) {
  return default_executor<SpaceOf<const Tensors>...>();
}

/// Where work runs, for code that is compiled once: on the `Cpu`, or on a stream, which must outlive this.
class DynamicExecutor {
public:
  DynamicExecutor(Cpu /*cpu*/) {}
  DynamicExecutor(const StreamRef& stream) : stream_{&stream} {}

  [[nodiscard]] bool is_cpu() const { return stream_ == nullptr; }

  /// Not for the `Cpu`.
  [[nodiscard]] const StreamRef& stream() const { return *stream_; }

private:
  const StreamRef* stream_ = nullptr;
};

/// Tells the tensors' owners about the stream.
template <Executor E, TensorLike... Tensors>
void declare(const E& executor, const Tensors&... tensors) {
  if constexpr (!std::same_as<E, Cpu>) {
    (note_operand(executor, tensors.view().numel() > 0 ? tensors.view().data() : nullptr), ...);
    (declare_use(executor, tensors), ...);
  }
}

template <class Space, class E>
constexpr void require_access() {
  static_assert(AccessibleFrom<Space, PlatformOf<E>>,
                "a kernel cannot touch a host tensor, nor the Cpu a device tensor: use to_device or to_host");
}

/// Like `declare`, for an executor that must touch the tensors itself.
template <Executor E, TensorLike... Tensors>
void prepare(const E& executor, const Tensors&... tensors) {
  (require_access<SpaceOf<const Tensors>, E>(), ...);
  declare(executor, tensors...);
}

/// Makes the executor's stream current, so that scratch memory is allocated and freed in its order.
class ExecutorScope {
public:
  explicit ExecutorScope(DynamicExecutor executor) {
    if (!executor.is_cpu())
      scope_.emplace(executor.stream());
  }

private:
  std::optional<ScopedStream> scope_;
};

/// Memory for an executor's kernels alone, and memory through which they hand a value to the host.
template <Executor E>
using ScratchSpace = std::conditional_t<std::same_as<E, Cpu>, HostSpace, DeviceSpace>;
template <Executor E>
using ResultSpace = std::conditional_t<std::same_as<E, Cpu>, HostSpace, PinnedSpace>;

// The same for code that is compiled once.

inline SpaceKind scratch_space(DynamicExecutor executor) {
  return executor.is_cpu() ? SpaceKind::host : SpaceKind::device;
}
inline SpaceKind result_space(DynamicExecutor executor) {
  return executor.is_cpu() ? SpaceKind::host : SpaceKind::pinned;
}

inline void wait_for(DynamicExecutor executor) {
  if (!executor.is_cpu())
    executor.stream().synchronize();
}

inline void set_bytes(DynamicExecutor executor, Index address, SpaceKind space, Index count, std::uint8_t value) {
  if (count == 0)
    return;
  if (executor.is_cpu())
    fill_bytes(Cpu{}, reinterpret_cast<void*>(address), count, value);
  else
    fill_bytes(executor.stream(), reinterpret_cast<void*>(address), space, count, value);
}

/// Returns the executor that can read a view: the `Cpu` for ordinary host memory.
[[nodiscard]] inline DynamicExecutor executor_to_read(const DynamicView& view, DynamicExecutor usual) {
  return view.space == SpaceKind::host ? Cpu{} : usual;
}

/// Calls `function(Cpu{})` or `function(stream)`, and so compiles it for both platforms.
void with_executor(DynamicExecutor executor, const auto& function) {
  if (executor.is_cpu())
    function(Cpu{});
  else
    function(executor.stream());
}

} // namespace detail
} // namespace weft
