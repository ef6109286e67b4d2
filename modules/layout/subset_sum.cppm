// "Is this offset reached?" is a bounded subset-sum problem. Searching from the largest stride down solves it in
// one step per axis for any layout cut from a packed one; contrived strides can take exponential time.
export module weft.layout:subset_sum;
import weft.prelude.standard;
import weft.core;
import :coalesce;

export namespace weft::detail {

/// Contributes `stride * count` to a sum, for some count in `[0, most]`. The stride is positive.
struct Term {
  Index stride = 1;
  Index most = 0;
  Index count = 0;
  std::size_t axis = 0;
};

enum class Search : std::uint8_t { found, impossible, gave_up };

/// The steps after which a cautious question gives up: a few milliseconds.
inline constexpr Index cautious_search_steps = 200'000;

/// Looks for counts that make the terms add up to `target`, and leaves them in the terms, which it sorts.
template <std::size_t Capacity>
constexpr Search find_counts(InlineVector<Term, Capacity>& terms, Index target, Index steps) {
  sort_small(terms, [](const Term& a, const Term& b) { return a.stride > b.stride; });
  Index reach[Capacity + 1]{};  // the largest sum of the terms from a level on
  Index factor[Capacity + 1]{}; // what divides every such sum
  for (std::size_t level = terms.size(); level-- > 0;) {
    reach[level] = checked_add(reach[level + 1], checked_multiply(terms[level].stride, terms[level].most));
    factor[level] = std::gcd(factor[level + 1], terms[level].stride);
  }

  for (std::size_t level = 0; steps-- > 0;) {
    if (level == terms.size() && target == 0)
      return Search::found;
    if (level < terms.size() && target >= 0 && target <= reach[level] && target % factor[level] == 0) {
      Term& term = terms[level++];
      term.count = std::min(term.most, target / term.stride);
      target -= term.count * term.stride;
      continue;
    }
    // Back up to the nearest term that can give up one stride to those after it.
    for (;; --level) {
      if (level == 0)
        return Search::impossible;
      Term& term = terms[level - 1];
      if (term.count > 0 && target <= reach[level] - term.stride) {
        --term.count;
        target += term.stride;
        break;
      }
      target += term.count * term.stride;
    }
  }
  return Search::gave_up;
}

/// Adds a term, pooling it with one of the same stride.
template <std::size_t Capacity>
constexpr void add_term(InlineVector<Term, Capacity>& terms, Index stride, Index most) {
  if (most == 0 || stride == 0)
    return;
  for (Term& term : terms)
    if (term.stride == magnitude(stride)) {
      term.most += most;
      return;
    }
  terms.push_back({.stride = magnitude(stride), .most = most});
}

/// Looks for an index of a non-empty shape that lies `distance` above its lowest offset. `index` starts as zeros.
template <std::size_t Capacity>
constexpr bool find_index(const Index* lengths, const Index* strides, std::size_t rank, Index distance, Index* index) {
  InlineVector<Term, Capacity> terms;
  for (std::size_t axis = 0; axis < rank; ++axis)
    if (lengths[axis] > 1 && strides[axis] != 0)
      terms.push_back({.stride = magnitude(strides[axis]), .most = lengths[axis] - 1, .axis = axis});
  if (find_counts(terms, distance, std::numeric_limits<Index>::max()) != Search::found)
    return false;
  for (const Term& term : terms)
    index[term.axis] = strides[term.axis] > 0 ? term.count : term.most - term.count;
  return true;
}

/// Returns whether the indices of a non-empty shape reach each offset of a range once.
template <std::size_t Capacity>
constexpr bool offsets_are_contiguous(const Index* lengths, const Index* strides, std::size_t rank) {
  InlineVector<Term, Capacity> axes;
  for (std::size_t axis = 0; axis < rank; ++axis)
    if (lengths[axis] > 1)
      axes.push_back({.stride = magnitude(strides[axis]), .most = lengths[axis] - 1});
  sort_small(axes, [](const Term& a, const Term& b) { return a.stride < b.stride; });
  Index expected = 1;
  for (const Term& axis : axes) {
    if (axis.stride != expected)
      return false;
    expected *= axis.most + 1;
  }
  return true;
}

/// Returns whether no two indices of a non-empty shape have one offset. Says no if it gives up.
template <std::size_t Capacity>
constexpr bool offsets_are_distinct(const Index* lengths, const Index* strides, std::size_t rank) {
  InlineVector<Term, Capacity> axes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (lengths[axis] > 1 && strides[axis] == 0)
      return false;
    if (lengths[axis] > 1)
      axes.push_back({.stride = magnitude(strides[axis]), .most = lengths[axis] - 1});
  }
  sort_small(axes, [](const Term& a, const Term& b) { return a.stride < b.stride; });

  // Two indices collide if steps along the largest axis in which they differ are undone by the smaller axes.
  Index reach = 0;
  for (std::size_t top = 0; top < axes.size(); reach += axes[top].stride * axes[top].most, ++top) {
    if (axes[top].stride > reach)
      continue;
    InlineVector<Term, Capacity> terms;
    add_term(terms, axes[top].stride, axes[top].most - 1);
    for (std::size_t lower = 0; lower < top; ++lower)
      add_term(terms, axes[lower].stride, 2 * axes[lower].most);
    if (find_counts(terms, reach - axes[top].stride, cautious_search_steps) != Search::impossible)
      return false;
  }
  return true;
}

/// Where a non-empty strided tensor lies, in bytes.
struct Footprint {
  Index address = 0; ///< Of index zero.
  Index element_bytes = 1;
  const Index* lengths = nullptr;
  const Index* strides = nullptr;
  std::size_t rank = 0;

  /// Returns the lowest address for a negative sign, and the highest for a positive one.
  [[nodiscard]] constexpr Index extreme(int sign) const {
    Index elements = 0;
    for (std::size_t axis = 0; axis < rank; ++axis)
      if ((strides[axis] < 0) == (sign < 0))
        elements += (lengths[axis] - 1) * strides[axis];
    return address + elements * element_bytes + (sign < 0 ? 0 : element_bytes - 1);
  }
};

/// Returns whether the two share a byte. Says yes if it gives up.
template <std::size_t Capacity>
constexpr bool footprints_meet(const Footprint& a, const Footprint& b) {
  if (a.extreme(1) < b.extreme(-1) || b.extreme(1) < a.extreme(-1))
    return false;
  InlineVector<Term, Capacity> terms;
  for (const Footprint& side : {a, b}) {
    add_term(terms, 1, side.element_bytes - 1);
    for (std::size_t axis = 0; axis < side.rank; ++axis)
      if (side.lengths[axis] > 1)
        add_term(terms, side.strides[axis] * side.element_bytes, side.lengths[axis] - 1);
  }
  // Walk up from the bottom of `a`, and down from the top of `b`, until the two meet.
  return find_counts(terms, b.extreme(1) - a.extreme(-1), cautious_search_steps) != Search::impossible;
}

} // namespace weft::detail
