// Thread-safe wrappers of any resource. Each owns an upstream that is passed as a temporary, and refers to any other.
export module weft.memory:adaptors;
import weft.prelude.standard;
import weft.runtime;
import :concepts;
import :misuse;

export namespace weft {

/// What has passed through a `TrackingResource`.
struct TrackingStatistics {
  std::size_t allocations = 0;
  std::size_t deallocations = 0;
  std::size_t live_blocks = 0;
  std::size_t live_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t total_bytes = 0; ///< Of all allocations so far.
};

} // namespace weft

namespace weft {

/// The live blocks of an adaptor, and, if asked, the history of all.
class AllocationLog {
public:
  explicit AllocationLog(bool keeps_history);
  AllocationLog(AllocationLog&&) noexcept;
  ~AllocationLog();

  void add(void* pointer, const detail::Request& request);

  /// Returns whether the block was live with that size, and reports the misuse if not.
  bool remove(std::string_view who, void* pointer, std::size_t bytes) noexcept;

  [[nodiscard]] TrackingStatistics statistics() const;
  [[nodiscard]] std::string leak_report() const;
  [[nodiscard]] std::string trace() const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

/// An atomic that lets its holder be moved into another resource, before any thread uses it.
struct Counter : std::atomic<std::size_t> {
  explicit Counter(std::size_t start) noexcept : atomic{start} {}
  Counter(Counter&& other) noexcept : atomic{other.load()} {}
};

template <MemoryResource Upstream>
class Logged {
public:
  Logged(Upstream upstream, const char* name, bool keeps_history = false)
      : upstream_{std::forward<Upstream>(upstream)}, name_{name}, log_{keeps_history} {}

  void* allocate(const detail::Request& request) {
    void* const pointer = detail::allocate_from(upstream_, request);
    log_.add(pointer, request);
    return pointer;
  }

  bool deallocate(void* pointer, const detail::Request& request) noexcept {
    const bool valid = request.bytes == 0 || log_.remove(name_, pointer, request.bytes);
    if (valid)
      detail::deallocate_to(upstream_, pointer, request);
    return valid;
  }

  [[nodiscard]] const AllocationLog& log() const { return log_; }

private:
  Upstream upstream_;
  const char* name_;
  AllocationLog log_;
};

} // namespace weft

export namespace weft {

/// Counts what passes through it, and remembers where each live block was asked for.
template <MemoryResource Upstream>
class TrackingResource : public detail::ResourceCalls<TrackingResource<Upstream>> {
public:
  using Space = std::remove_reference_t<Upstream>::Space;

  explicit TrackingResource(Upstream upstream = {}) : logged_{std::forward<Upstream>(upstream), "TrackingResource"} {}

  [[nodiscard]] TrackingStatistics statistics() const { return logged_.log().statistics(); }

  /// Returns a line for each live block, oldest first, with its size and source location. Empty if there is none.
  [[nodiscard]] std::string leak_report() const { return logged_.log().leak_report(); }

private:
  friend detail::ResourceCalls<TrackingResource>;
  void* acquire(const detail::Request& request) { return logged_.allocate(request); }
  void release(void* pointer, const detail::Request& request) noexcept { logged_.deallocate(pointer, request); }

  Logged<Upstream> logged_;
};

/// Records the lifetime of every block.
template <MemoryResource Upstream>
class RecordingResource : public detail::ResourceCalls<RecordingResource<Upstream>> {
public:
  using Space = std::remove_reference_t<Upstream>::Space;

  explicit RecordingResource(Upstream upstream = {})
      : logged_{std::forward<Upstream>(upstream), "RecordingResource", true} {}

  /// Returns CSV with the columns `id,lower,upper,size,alignment`: a block lives from call `lower` to call `upper`.
  [[nodiscard]] std::string trace() const { return logged_.log().trace(); }

private:
  friend detail::ResourceCalls<RecordingResource>;
  void* acquire(const detail::Request& request) { return logged_.allocate(request); }
  void release(void* pointer, const detail::Request& request) noexcept { logged_.deallocate(pointer, request); }

  Logged<Upstream> logged_;
};

/// Is out of memory for any request that would take its live bytes past a limit.
template <MemoryResource Upstream>
class LimitedResource : public detail::ResourceCalls<LimitedResource<Upstream>> {
public:
  using Space = std::remove_reference_t<Upstream>::Space;

  LimitedResource(Upstream upstream, std::size_t limit_bytes)
      : logged_{std::forward<Upstream>(upstream), "LimitedResource"}, left_{limit_bytes} {}

private:
  friend detail::ResourceCalls<LimitedResource>;

  void* acquire(const detail::Request& request) {
    std::size_t left = left_;
    do {
      if (request.bytes > left)
        detail::fail(ErrorCode::out_of_memory, "LimitedResource: out of memory for {} bytes, with {} left",
                     request.bytes, left);
    } while (!left_.compare_exchange_weak(left, left - request.bytes));
    try {
      return logged_.allocate(request);
    } catch (...) {
      left_ += request.bytes;
      throw;
    }
  }

  void release(void* pointer, const detail::Request& request) noexcept {
    if (logged_.deallocate(pointer, request))
      left_ += request.bytes;
  }

  Logged<Upstream> logged_;
  Counter left_;
};

/// Is out of memory for one allocation, counting from 1, and passes all others on.
template <MemoryResource Upstream>
class FailingResource : public detail::ResourceCalls<FailingResource<Upstream>> {
public:
  using Space = std::remove_reference_t<Upstream>::Space;

  FailingResource(Upstream upstream, std::size_t failing_call)
      : upstream_{std::forward<Upstream>(upstream)}, failing_call_{failing_call} {
    check(failing_call > 0, "FailingResource: calls count from 1");
  }

private:
  friend detail::ResourceCalls<FailingResource>;

  void* acquire(const detail::Request& request) {
    if (++calls_ == failing_call_)
      detail::fail(ErrorCode::out_of_memory, "FailingResource: out of memory at call {}, as planned", failing_call_);
    return detail::allocate_from(upstream_, request);
  }

  void release(void* pointer, const detail::Request& request) noexcept {
    detail::deallocate_to(upstream_, pointer, request);
  }

  Upstream upstream_;
  std::size_t failing_call_;
  Counter calls_{0};
};

template <MemoryResource Upstream>
TrackingResource(Upstream&&) -> TrackingResource<Upstream>;
template <MemoryResource Upstream>
RecordingResource(Upstream&&) -> RecordingResource<Upstream>;
template <MemoryResource Upstream>
LimitedResource(Upstream&&, std::size_t) -> LimitedResource<Upstream>;
template <MemoryResource Upstream>
FailingResource(Upstream&&, std::size_t) -> FailingResource<Upstream>;

} // namespace weft
