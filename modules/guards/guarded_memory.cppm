export module weft.guards:guarded_memory;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :find_elements;
import :poison;

export namespace weft {

namespace detail {
class GuardedMemory;
}

/// Settings of a `GuardedTensor`.
struct GuardOptions {
  /// Of each red zone, which is also at least a row long, and keeps an alignment of 256.
  std::size_t zone_bytes = 1 << 16;
};

/// What a kernel did to a guarded tensor that it should not have.
class [[nodiscard]] GuardResult {
public:
  Index writes_before = 0; ///< Elements of the red zone below the tensor that were changed.
  Index writes_after = 0;
  Index writes_to_padding = 0;
  Index never_written = 0;
  Index modified_inputs = 0;

  [[nodiscard]] bool passed() const { return report_.empty(); }

  /// Returns a line for each finding, with the tensor's name, the side and the distance or index.
  [[nodiscard]] std::string report() const { return report_; }

private:
  friend detail::GuardedMemory;

  std::string report_;
};

} // namespace weft

namespace weft {

/// The bytes of one element each.
struct Poisons {
  std::vector<std::uint8_t> around; ///< For the red zones and the padding.
  std::vector<std::uint8_t> fresh;
  bool fresh_is_unlikely; ///< Whether an element that equals `fresh` can be taken as never written.
};

template <class T>
Poisons next_poisons() {
  const std::uint8_t tag = next_poison_tag();
  const ElementBytes<T> around = poison_of<T>(tag, false);
  const ElementBytes<T> fresh = poison_of<T>(tag, true);
  return {{around.begin(), around.end()},
          {fresh.begin(), fresh.end()},
          FloatNumber<T> || has_spare_bits<T> || sizeof(T) > 2};
}

/// While this is above zero, a guarded tensor that nothing has checked is checked when it is freed.
extern std::atomic<int> open_guard_scopes;

} // namespace weft

export namespace weft::detail {

/// What a `GuardedTensor` is, for any rank and element type. Each call waits.
class GuardedMemory {
public:
  /// Takes the type, the space, the shape and the strides of `model`. The lowest element lies `misalignment` elements
  /// past an aligned address. Without `poisons`, the model must have a `DataType`.
  static std::shared_ptr<GuardedMemory> make(DynamicExecutor executor, std::string name, const DynamicView& model,
                                             Index misalignment, std::optional<Poisons> poisons,
                                             const GuardOptions& options,
                                             std::source_location where = std::source_location::current());

  /// Returns the one that a view lies in, if any.
  static std::shared_ptr<const GuardedMemory> around(const DynamicView& view);

  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  [[nodiscard]] const DynamicView& elements() const { return elements_; }
  void used_on(const StreamRef& stream) const { storage_.used_on(stream); }

  void rearm(DynamicExecutor executor);
  void seal(DynamicExecutor executor);
  GuardResult check(DynamicExecutor executor) const;

  /// Returns the bytes by which an unwritten element of a view on the host can be told, or none if it cannot.
  [[nodiscard]] std::vector<std::uint8_t> unwritten_pattern(const DynamicView& view) const;

  /// `check` for a caller that may look at only some elements, and so need not have the others written.
  GuardResult check_stray_writes(DynamicExecutor executor) const;

private:
  GuardedMemory(std::string name, DynamicTensor storage, DynamicView elements, Index begin, Index end, Poisons poisons);

  void declare(DynamicExecutor executor) const;
  [[nodiscard]] ElementSearch search_fresh(DynamicExecutor executor) const;
  [[nodiscard]] Finding unwritten(DynamicExecutor executor, const ElementSearch& search) const;
  [[nodiscard]] std::vector<ElementSearch> search_padding(DynamicExecutor executor) const;
  void report_zones(const Finding& before, const Finding& after, GuardResult& result) const;
  void report_padding(const std::vector<ElementSearch>& searches, GuardResult& result) const;
  [[nodiscard]] std::string describe(const Finding& finding, const char* what) const;

  std::string name_;
  DynamicTensor storage_; ///< A row: a red zone, the element space from `begin_` to before `end_`, and a red zone.
  DynamicView elements_;
  Index begin_;
  Index end_;
  Poisons poisons_;
  std::optional<DynamicTensor> sealed_;
  mutable std::atomic<bool> is_checked_ = false;
};

/// Returns the report on stray writes around a view that lies in a `GuardedTensor`, and else nothing.
[[nodiscard]] std::string stray_writes_around(DynamicExecutor executor, const DynamicView& view);

} // namespace weft::detail
