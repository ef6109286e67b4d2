// The shapes and layouts on which kernels tend to fail.
export module weft.cases:awkward;
import weft.prelude.standard;
import weft.algorithm;

namespace weft {

/// Draws from a seed alone, so that a failing case comes back on any machine.
class Dice {
public:
  explicit Dice(Seed seed) : seed_{seed} {}

  Index below(Index count) {
    const auto word = [](std::uint64_t value, int half) { return static_cast<std::uint32_t>(value >> 32 * half); };
    const auto words = detail::philox4x32({rolls_++, 0, word(seed_.sequence, 0), word(seed_.sequence, 1)},
                                          {word(seed_.value, 0), word(seed_.value, 1)});
    return words[0] % count;
  }

private:
  Seed seed_;
  std::uint32_t rolls_ = 0;
};

} // namespace weft

export namespace weft {

/// Settings of `awkward_shapes`.
template <std::size_t Rank>
struct ShapeOptions {
  Extent<Rank> tile; ///< The kernel's tile, around whose multiples the lengths lie.
  std::size_t count = 20;
  Index max_elements = 1 << 20;
  bool allow_empty = true;
};

/// Returns distinct shapes: first all ones, the tile and the tile plus and minus one, then mixtures of 0, 1, primes
/// and multiples of the tile plus and minus one. There are fewer than `count` only if few shapes are small enough.
template <std::size_t Rank>
[[nodiscard]] std::vector<Extent<Rank>> awkward_shapes(const ShapeOptions<Rank>& options, Seed seed) {
  check(numel(options.tile) > 0, "awkward_shapes: the tile {} is empty", options.tile);
  constexpr Index primes[] = {2, 3, 5, 7, 13, 31, 61, 127, 257, 521};
  Dice dice{seed};
  std::vector<Extent<Rank>> shapes;
  std::set<Extent<Rank>> seen;
  for (std::size_t round = 0; shapes.size() < options.count && round < 100 * options.count; ++round) {
    Extent<Rank> shape;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      const Index tile = options.tile[axis];
      const Index near_tiles = std::max<Index>((1 + dice.below(3)) * tile + dice.below(3) - 1, 1);
      const Index fixed[] = {1, tile, tile + 1, std::max<Index>(tile - 1, 1)};
      const Index drawn[] = {1, primes[dice.below(std::ssize(primes))], near_tiles, near_tiles};
      shape[axis] = round < 4 ? fixed[round] : drawn[dice.below(4)];
    }
    if (options.allow_empty && Rank > 0 && round % 16 == 4)
      shape[dice.below(Rank)] = 0;
    double elements = 1;
    for (const Index length : shape)
      elements *= static_cast<double>(length);
    if (elements <= static_cast<double>(options.max_elements) && seen.insert(shape).second)
      shapes.push_back(shape);
  }
  return shapes;
}

/// Returns layouts of a shape: packed, permuted, padded, misaligned, reversed, and all of those at once.
/// No offset is negative, and the misaligned ones have an `offset()`: view them in `storage_size` elements.
template <std::size_t Rank>
[[nodiscard]] std::vector<Layout<Rank>> awkward_layouts(const Extent<Rank>& shape, Seed seed) {
  enum Trait : std::uint8_t { permuted = 1, padded = 2, misaligned = 4, reversed = 8, all = 15 };
  Dice dice{seed};
  std::vector<Layout<Rank>> layouts;
  for (const int traits : {0, +permuted, +padded, +misaligned, +reversed, +all}) {
    Extent<Rank> order;
    for (Index axis = 0; axis < Index{Rank}; ++axis) {
      order[axis] = axis;
      if ((traits & permuted) != 0 && axis > 0)
        std::swap(order[axis], order[dice.below(axis)]); // no axis stays in its place
    }
    Strides<Rank> strides;
    Index stride = 1;
    for (std::size_t place = Rank; place-- > 0;) {
      const bool backward = (traits & reversed) != 0 && (place + 1 == Rank || dice.below(2) == 0);
      strides[order[place]] = backward ? -stride : stride;
      stride = stride * std::max<Index>(shape[order[place]], 1) + ((traits & padded) != 0 ? 1 + dice.below(7) : 0);
    }
    layouts.emplace_back(shape, strides, ((traits & misaligned) != 0 ? 1 : 0) - Layout{shape, strides}.lowest_offset());
  }
  return layouts;
}

/// Returns the elements that memory needs to hold a layout from offset 0.
template <std::size_t Rank>
[[nodiscard]] constexpr Index storage_size(const Layout<Rank>& layout) {
  return layout.lowest_offset() + layout.element_space_size();
}

/// Shrinks a shape for which `fails` is true until no single axis can be made shorter. No length falls below that in
/// `least`, or below 1.
template <std::size_t Rank, std::predicate<const Extent<Rank>&> Fails>
[[nodiscard]] Extent<Rank> shrink_shape(Extent<Rank> shape, const std::type_identity_t<Extent<Rank>>& least,
                                        const Fails& fails) {
  check(fails(std::as_const(shape)), "shrink_shape: the shape {} does not fail", shape);
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      // A fault often needs a remainder, so cuts of every power of two are tried, besides the least length.
      const Index shortest = std::max<Index>(least[axis], 1);
      for (Index cut = shape[axis] - shortest; cut > 0;) {
        Extent<Rank> smaller = shape;
        smaller[axis] -= cut;
        const bool still_fails = fails(std::as_const(smaller));
        shrunk = shrunk || still_fails;
        shape = still_fails ? smaller : shape;
        cut = still_fails ? shape[axis] - shortest
                          : static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(cut - 1)));
      }
    }
  }
  return shape;
}

template <std::size_t Rank, std::predicate<const Extent<Rank>&> Fails>
[[nodiscard]] Extent<Rank> shrink_shape(const Extent<Rank>& shape, const Fails& fails) {
  return shrink_shape(shape, Extent<Rank>{}, fails);
}

} // namespace weft
