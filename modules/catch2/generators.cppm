module;
#include <weft/hip.hpp>

#include <catch2/generators/catch_generators_range.hpp>
export module weft.catch2:generators;
import weft.prelude.standard;
import weft;
import :runner;

WEFT_KEEP_LAUNCH_SYNTAX;

export namespace weft {

/// `GENERATE(weft::shapes_around(weft::Extent{32, 32}))` gives the `awkward_shapes` of that tile for Catch2's seed.
template <std::size_t Rank>
[[nodiscard]] auto shapes_around(const ShapeOptions<Rank>& options) {
  return Catch::Generators::from_range(awkward_shapes(options, test_seed()));
}

template <std::size_t Rank>
[[nodiscard]] auto shapes_around(const Extent<Rank>& tile) {
  return shapes_around(ShapeOptions<Rank>{tile});
}

/// `GENERATE_COPY(weft::layouts_of(shape))` gives the `awkward_layouts` of a shape for Catch2's seed.
template <std::size_t Rank>
[[nodiscard]] auto layouts_of(const Extent<Rank>& shape) {
  return Catch::Generators::from_range(awkward_layouts(shape, test_seed()));
}

} // namespace weft
