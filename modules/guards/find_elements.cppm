export module weft.guards:find_elements;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

export namespace weft::detail {

/// How many elements have some property, and the flat positions of the first and the last of them.
struct Finding {
  Index count = 0;
  Index first = std::numeric_limits<Index>::max();
  Index last = -1;
};

enum class Bits : std::uint8_t { equal, different };

/// Returns one element of the host, repeated to the shape of `view`.
[[nodiscard]] inline DynamicView repeated(const void* element, const DynamicView& view) {
  return {reinterpret_cast<Index>(element), view.element_bytes, view.type, SpaceKind::host, view.shape,
          std::vector<Index>(view.rank())};
}

/// A search for the elements of `view` whose bits equal, or differ from, those of `other`. Both have one shape, and lie
/// in memory that is aligned as a `Buffer`'s. The executor can read them, unless `other` repeats one element of the
/// host.
class ElementSearch {
public:
  /// Queues it. An element's position is flat, or else its offset in that view of no memory.
  ElementSearch(DynamicExecutor executor, const DynamicView& view, Bits wanted, const DynamicView& other,
                const std::optional<DynamicView>& positions = {});

  /// Waits for it.
  [[nodiscard]] Finding finding() const;

private:
  DynamicExecutor executor_;
  std::optional<ReadableView> upload_;
  std::optional<DynamicTensor> of_blocks_;
};

[[nodiscard]] constexpr Finding joined(const Finding& a, const Finding& b) {
  return {a.count + b.count, std::min(a.first, b.first), std::max(a.last, b.last)};
}

[[nodiscard]] Finding find_elements(DynamicExecutor executor, const DynamicView& view, Bits wanted,
                                    const DynamicView& other);

} // namespace weft::detail
