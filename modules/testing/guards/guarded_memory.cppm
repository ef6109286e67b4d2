export module weft.testing:guarded_memory;
import weft.prelude.standard;
import weft.algorithm;
import :poison;

namespace weft {
class GuardedMemory;
}

export namespace weft {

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
  friend GuardedMemory;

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

/// Returns the elements of each red zone.
Index zone_length(std::span<const Index> shape, std::span<const Index> strides, std::size_t element_bytes,
                  std::size_t least_bytes);

/// What a `GuardedTensor` does, for any rank and element type. Each call waits. The stream is null for the `Cpu`.
class GuardedMemory {
public:
  /// `storage` is a row that holds the red zones, and the element space of `elements` from position `begin` on.
  GuardedMemory(std::string name, detail::DynamicView storage, detail::DynamicView elements, Index begin,
                Index element_space, Poisons poisons);

  void rearm(const StreamRef* stream);
  void seal(const StreamRef* stream);
  GuardResult check(const StreamRef* stream) const;

private:
  /// Returns one poisoned element, repeated to the shape of `view`.
  [[nodiscard]] static detail::ReadableView repeated(const StreamRef* stream, const std::vector<std::uint8_t>& poison,
                                                     const detail::DynamicView& view);
  static void write(const StreamRef* stream, const std::vector<std::uint8_t>& poison, const detail::DynamicView& view);

  void check_zones(const StreamRef* stream, GuardResult& result) const;
  void check_padding(const StreamRef* stream, GuardResult& result) const;
  void check_elements(const StreamRef* stream, GuardResult& result) const;

  std::string name_;
  detail::DynamicView storage_;
  detail::DynamicView elements_;
  Index begin_;
  Index end_;
  Poisons poisons_;
  std::optional<detail::DynamicTensor> sealed_;
};

} // namespace weft
