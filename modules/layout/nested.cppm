// A nested layout is a value, not a type: its tree is stored as its leaves, each with the parentheses around it.
// So one copy of the algebra serves compile time, run time and kernels, and checks the same things in each.
export module weft.layout:nested;
import weft.prelude.standard;
import weft.core;
import :extent;
import :flat;

namespace weft {

inline constexpr std::size_t max_leaves = 24;

struct Leaf {
  Index length = 1;
  Index stride = 0;
  std::uint8_t opens = 0;  ///< Parentheses before it.
  std::uint8_t closes = 0; ///< Parentheses after it.

  friend constexpr bool operator==(const Leaf&, const Leaf&) = default;
};

using Leaves = detail::InlineVector<Leaf, max_leaves>;

constexpr void append(Leaves& leaves, const Leaves& more) {
  for (const Leaf& leaf : more)
    leaves.push_back(leaf);
}

constexpr void parenthesise(Leaves& leaves) {
  check(!leaves.empty(), "a tuple of a nested layout is empty");
  check(leaves[0].opens < 64 && leaves.back().closes < 64, "a layout is nested more than 64 deep");
  ++leaves[0].opens;
  ++leaves.back().closes;
}

/// A number, or a braced list of such trees: the shape or the strides of a `NestedLayout`.
struct IntegerTree {
  constexpr IntegerTree(std::integral auto value) { leaves.push_back({.length = checked_cast<Index>(value)}); }
  constexpr IntegerTree(std::initializer_list<IntegerTree> children) {
    for (const IntegerTree& child : children)
      append(leaves, child.leaves);
    parenthesise(leaves);
  }

  Leaves leaves; // the value of each is its `length`
};

struct NestedAccess;

} // namespace weft

export namespace weft {

/// A layout whose modes may themselves be tuples, such as `((2,4),8):((32,1),4)`.
/// Within any tuple the last entry is fastest. It holds up to 24 leaves.
class NestedLayout {
public:
  /// One element, at offset 0.
  constexpr NestedLayout() { leaves_.push_back({}); }

  /// `NestedLayout{{{2, 4}, 8}, {{32, 1}, 4}}`, or `NestedLayout{6, 3}` for a single leaf.
  constexpr NestedLayout(const IntegerTree& shape, const IntegerTree& strides) : leaves_{shape.leaves} {
    bool congruent = leaves_.size() == strides.leaves.size();
    for (std::size_t at = 0; congruent && at < leaves_.size(); ++at) {
      congruent = leaves_[at].opens == strides.leaves[at].opens && leaves_[at].closes == strides.leaves[at].closes;
      leaves_[at].stride = strides.leaves[at].length;
    }
    check(congruent, "NestedLayout: the shape and the strides are nested differently");
    validate();
  }

  /// A mode per axis. Throws if the layout has an offset.
  template <std::size_t Rank>
    requires(Rank > 0)
  constexpr NestedLayout(const Layout<Rank>& flat) {
    check(flat.offset() == 0, "NestedLayout: cannot keep the offset {} of a flat layout", flat.offset());
    for (std::size_t axis = 0; axis < Rank; ++axis)
      leaves_.push_back({.length = flat.shape()[axis], .stride = flat.strides()[axis]});
    parenthesise(leaves_);
  }

  /// Returns the number of top-level modes. A single leaf has one.
  [[nodiscard]] constexpr std::size_t rank() const { return mode_of(leaves_.size() - 1) + 1; }

  /// Returns one top-level mode as a layout of its own.
  [[nodiscard]] constexpr NestedLayout mode(Index axis) const {
    const std::size_t wanted = detail::axis_position("mode", axis, rank());
    Leaves inner = leaves_;
    if (inner[0].opens > 0) {
      --inner[0].opens;
      --inner.back().closes;
    }
    Leaves chosen;
    for (std::size_t at = 0; at < inner.size(); ++at)
      if (mode_of(at) == wanted)
        chosen.push_back(inner[at]);
    return NestedLayout{chosen};
  }

  /// Returns the size of each mode. Throws unless `Rank` is `rank()`.
  template <std::size_t Rank>
  [[nodiscard]] constexpr Extent<Rank> shape() const {
    check(Rank == rank(), "NestedLayout: asked for {} modes of a layout with {}", Rank, rank());
    Extent<Rank> sizes;
    for (std::size_t axis = 0; axis < Rank; ++axis)
      sizes[axis] = mode(static_cast<Index>(axis)).numel();
    return sizes;
  }

  [[nodiscard]] constexpr Index numel() const { return flattened().numel(); }
  [[nodiscard]] constexpr Index element_space_size() const { return flattened().element_space_size(); }
  [[nodiscard]] constexpr Index lowest_offset() const { return flattened().lowest_offset(); }

  /// Returns the offset of the element at a flat position in `[0, numel())`.
  [[nodiscard]] constexpr Index operator()(Index position) const {
    Index offset = 0;
    for (std::size_t at = leaves_.size(); at-- > 1; position /= leaves_[at].length)
      offset += position % leaves_[at].length * leaves_[at].stride;
    return offset + position * leaves_[0].stride;
  }

  /// Returns the offset of the element with one flat position in each mode.
  template <std::size_t Rank>
  [[nodiscard]] constexpr Index operator()(const Extent<Rank>& index) const {
    Index offset = 0;
    std::size_t at = leaves_.size();
    int depth = 0;
    for (std::size_t axis = Rank; axis-- > 0;) {
      check(at > 0, "NestedLayout: the index {} has too many axes", index);
      for (Index position = index[axis];; position /= leaves_[at].length) {
        const Leaf& leaf = leaves_[--at];
        depth += leaf.closes - leaf.opens;
        const bool slowest_of_mode = depth <= 1;
        offset += (slowest_of_mode ? position : position % leaf.length) * leaf.stride;
        if (slowest_of_mode)
          break;
      }
    }
    check(at == 0, "NestedLayout: the index {} has too few axes", index);
    return offset;
  }

  friend constexpr bool operator==(const NestedLayout& a, const NestedLayout& b) {
    bool equal = a.leaves_.size() == b.leaves_.size();
    for (std::size_t at = 0; equal && at < a.leaves_.size(); ++at)
      equal = a.leaves_[at] == b.leaves_[at];
    return equal;
  }

private:
  friend NestedAccess;

  constexpr explicit NestedLayout(const Leaves& leaves) : leaves_{leaves} { validate(); }

  constexpr void validate() const { static_cast<void>(flattened()); }

  [[nodiscard]] constexpr std::size_t mode_of(std::size_t leaf) const {
    std::size_t mode = 0;
    int depth = 0;
    for (std::size_t at = 0; at < leaf; ++at) {
      depth += leaves_[at].opens - leaves_[at].closes;
      mode += depth == 1 ? 1 : 0;
    }
    return mode;
  }

  /// An axis per leaf, then axes of length 1.
  [[nodiscard]] constexpr Layout<max_leaves> flattened() const {
    Extent<max_leaves> lengths;
    Strides<max_leaves> strides;
    for (std::size_t at = 0; at < max_leaves; ++at) {
      lengths[at] = at < leaves_.size() ? leaves_[at].length : 1;
      strides[at] = at < leaves_.size() ? leaves_[at].stride : 0;
    }
    return {lengths, strides};
  }

  Leaves leaves_;
};

} // namespace weft

namespace weft {

struct NestedAccess {
  static constexpr const Leaves& leaves(const NestedLayout& layout) { return layout.leaves_; }
  static constexpr NestedLayout from(const Leaves& leaves) { return NestedLayout{leaves}; }
  static constexpr std::size_t mode_of(const NestedLayout& layout, std::size_t leaf) { return layout.mode_of(leaf); }
  static constexpr Layout<max_leaves> flattened(const NestedLayout& layout) { return layout.flattened(); }
};

/// Returns the tuple of `mode(0)` to `mode(count - 1)`.
constexpr NestedLayout tuple_of(std::size_t count, std::invocable<Index> auto mode) {
  Leaves leaves;
  for (std::size_t axis = 0; axis < count; ++axis)
    append(leaves, NestedAccess::leaves(mode(static_cast<Index>(axis))));
  parenthesise(leaves);
  return NestedAccess::from(leaves);
}

} // namespace weft

export namespace weft {

/// Returns the layout whose modes are the arguments.
template <std::convertible_to<NestedLayout>... Modes>
  requires(sizeof...(Modes) > 0)
[[nodiscard]] constexpr NestedLayout nest(const Modes&... modes) {
  const NestedLayout all[] = {NestedLayout(modes)...};
  return tuple_of(sizeof...(Modes), [&](Index axis) { return all[axis]; });
}

/// Returns `((2,4),8):((32,1),4)`.
[[nodiscard]] std::string to_string(const NestedLayout& layout);

namespace detail {
/// Returns a flat layout with an axis per leaf, which visits the same offsets in the same order.
[[nodiscard]] constexpr auto leaf_axes(const NestedLayout& layout) { return NestedAccess::flattened(layout); }
} // namespace detail

} // namespace weft

template <>
inline constexpr bool weft::detail::prints_as_string<weft::NestedLayout> = true;
template <>
struct std::formatter<weft::NestedLayout> : weft::detail::StringFormatter {};

std::string weft::to_string(const NestedLayout& layout) {
  const auto spell = [&](Index Leaf::* value) {
    std::string text;
    for (const Leaf& leaf : NestedAccess::leaves(layout))
      text.append(text.empty() ? "" : ",")
          .append(leaf.opens, '(')
          .append(std::to_string(leaf.*value))
          .append(leaf.closes, ')');
    return text;
  };
  return spell(&Leaf::length) + ":" + spell(&Leaf::stride);
}
