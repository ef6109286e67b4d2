module;
#include <weft/hip.hpp>

#include <catch2/generators/catch_generators.hpp>
export module weft.catch2:generators;
import weft.prelude.standard;
import weft;
import :runner;

WEFT_KEEP_LAUNCH_SYNTAX;

namespace weft {

/// Gives the values in turn, and has each printed with any failure that follows.
template <class T>
class NotedValues final : public Catch::Generators::IGenerator<T> {
public:
  NotedValues(const char* name, std::vector<T> values) : name_{name}, values_{std::move(values)} {
    check(!values_.empty(), "there is no {} to generate", name);
  }

  const T& get() const override {
    note_generated(detail::message("{} := {}", {name_, values_[position_]}));
    return values_[position_];
  }

  bool next() override {
    ++position_;
    return position_ < values_.size();
  }

private:
  const char* name_;
  std::vector<T> values_;
  std::size_t position_ = 0;
};

template <class T>
Catch::Generators::GeneratorWrapper<T> noted_values(const char* name, std::vector<T> values) {
  return {Catch::Detail::make_unique<NotedValues<T>>(name, std::move(values))};
}

} // namespace weft

export namespace weft {

/// `GENERATE(weft::shapes_around(weft::Extent{32, 32}))` gives the `awkward_shapes` of that tile for Catch2's seed.
template <std::size_t Rank>
[[nodiscard]] auto shapes_around(const ShapeOptions<Rank>& options) {
  return noted_values("shape", awkward_shapes(options, test_seed()));
}

template <std::size_t Rank>
[[nodiscard]] auto shapes_around(const Extent<Rank>& tile) {
  return shapes_around(ShapeOptions<Rank>{tile});
}

/// `GENERATE_COPY(weft::layouts_of(shape))` gives the `awkward_layouts` of a shape for Catch2's seed.
template <std::size_t Rank>
[[nodiscard]] auto layouts_of(const Extent<Rank>& shape) {
  return noted_values("layout", awkward_layouts(shape, test_seed()));
}

} // namespace weft
