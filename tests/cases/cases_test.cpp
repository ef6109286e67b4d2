#include "catch.hpp"

#include <set>
#include <vector>
import tests.support;
import weft;

using weft::Extent;

TEST_CASE("test names are identifiers, and never collide", "[cases]") {
  weft::TestNames names;
  CHECK(names.make("gemm_-1.5_(2,-3)_") == "gemm_n1p5_2rn3i");
  CHECK(names.make("_") == "1");
  CHECK(names.make("f(x) (1,2,3)") == "f_x___1_2_3_");
  CHECK(std::vector{names.make("a"), names.make("a"), names.make("a_t2"), names.make("a")} ==
        std::vector<std::string>{"a", "a_t2", "a_t2_t2", "a_t3"});
  CHECK(names.warnings().empty());
  CHECK(names.make("size_*") == "size__");
  CHECK(names.warnings().size() == 1);

  tests::Random random{1};
  std::set<std::string> made;
  for (int round = 0; round < 2000; ++round)
    made.insert(names.make(std::string{random.pick({"b", "b_", "b_t2"})} + random.pick({"", "_t2", "_t3", "_t10"})));
  CHECK(made.size() == 2000);
}

TEST_CASE("filters choose by system, architecture, predicate and known bug", "[cases]") {
  const weft::TestPlatform platform{"linux", "gfx90a:sramecc+:xnack-"};
  CHECK(!weft::CaseFilter{.operating_systems = "Linux", .architectures = "sm_90, GFX9*"}.skip_reason(platform));
  CHECK(weft::CaseFilter{.architectures = "gfx90 gfx942:xnack-"}.skip_reason(platform));
  CHECK(weft::CaseFilter{.operating_systems = "windows"}.skip_reason(platform));
  CHECK(weft::CaseFilter{.predicate = [](const auto&) { return false; }}.skip_reason(platform));
  CHECK(weft::CaseFilter{.known_bug_platforms = "gfx908:\tGFX90A,"}.category_on(platform) == weft::Category::known_bug);
  CHECK(weft::CaseFilter{weft::Category::nightly, "", "", "gfx908"}.category_on(platform) == weft::Category::nightly);
  CHECK(to_string(weft::detail::parse_category("hmm")) == "HMM");
  CHECK_REFUSED("\"weekly\" is no category", weft::detail::parse_category("weekly"));
}

TEST_CASE("awkward shapes and layouts are valid, and a failing shape shrinks", "[cases]") {
  const auto shapes = weft::awkward_shapes<2>({.tile = {32, 16}}, weft::Seed{1});
  CHECK(shapes.size() == 20);
  CHECK(shapes != weft::awkward_shapes<2>({.tile = {32, 16}}, weft::Seed{2}));
  CHECK(shapes[2] == Extent{33, 17});
  CHECK(shapes[3] == Extent{31, 15});
  CHECK(weft::numel(shapes[4]) == 0);
  for (const auto& shape : shapes)
    for (const auto& layout : weft::awkward_layouts(shape, weft::Seed{1})) {
      REQUIRE(layout.shape() == shape);
      REQUIRE(weft::is_injective(layout));
      REQUIRE(layout.lowest_offset() >= 0);
    }
  const auto layouts = weft::awkward_layouts(Extent{4, 4}, weft::Seed{1});
  CHECK(layouts[1].strides()[0] == 1);
  CHECK(layouts[2].strides()[0] > 4);
  CHECK(layouts[3].offset() == 1);
  CHECK(layouts[4].strides()[1] == -1);
  CHECK(weft::shrink_shape(Extent{500, 777}, [](const auto& shape) {
          return shape[0] > 2 && shape[1] > 64 && shape[1] % 8 == 1;
        }) == Extent{3, 65});
  CHECK(weft::shrink_shape(Extent{500, 777}, {7, 0}, [](const auto&) { return true; }) == Extent{7, 1});
}
