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

/// Finds the elements of `view` whose bits equal, or differ from, those of `other`, and waits.
/// Both have one shape, and lie in memory that is aligned as a `Buffer`'s.
Finding find_elements(DynamicExecutor executor, const DynamicView& view, Bits wanted, const DynamicView& other);

} // namespace weft::detail
