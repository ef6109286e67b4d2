#include "catch.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Index;

TEST_CASE("guards name each kind of stray access", "[guards]") {
  weft::GuardedTensor<float, 2> out{"out", weft::Layout{Extent{3, 5}, weft::PaddedRowsLayout{8}}};
  CHECK(reinterpret_cast<std::uintptr_t>(out.data()) % 256 == 0);
  const auto poke = [&](Index offset, Index from) {
    weft::tensor_foreach(Extent{1}, [data = out.data(), offset, from](const auto&) { data[offset] = data[from] + 1; });
  };
  weft::fill_tensor(weft::slice(out, 1, 0, 4), [](const auto&) { return 1; });
  for (const Index offset : {-2, 14, 23})
    poke(offset, 0);
  CHECK(out.check_guards().report() ==
        "out: 1 stray writes before the start, from 2 to 2 elements before it\n"
        "out: 1 stray writes after the end, from 3 to 3 elements past the last one\n"
        "out: 1 stray writes to padding, the first 2 elements past (1,4)\n"
        "out: 3 elements were never written, the first at (0,4) and the last at (2,4)\n");
  out.rearm();
  CHECK(out.check_guards().never_written == 15);
  weft::fill_tensor(out, [](const auto&) { return 1; });
  out.seal();
  CHECK(out.check_guards().passed());
  poke(9, -1);
  CHECK(out.check_guards().report() ==
        "out: 1 elements of this input were modified, the first at (1,1) and the last at (1,1)\n");
  CHECK(std::isnan(weft::sum(out)));
}

TEMPLATE_TEST_CASE("guards see a stray write of a stray read", "[guards]", float, double, weft::Half, weft::BFloat16,
                   int, std::uint8_t) {
  const weft::Index strays = GENERATE(1, 3);
  const auto copy_past_the_end = [&](const auto& from, auto& to) {
    weft::tensor_foreach(Extent{5 + strays}, [x = from.data(), y = to.data()](const auto& at) { y[at[0]] = x[at[0]]; });
  };
  const auto require_nan_around = [](const auto& tensor) {
    for (const TestType value : tests::to_vector(tensor.as_strided(Extent{16}, tensor.strides(), -4)))
      REQUIRE(std::isnan(weft::convert<double>(value)) == weft::FloatNumber<TestType>);
  };
  for (int round = 0; round < 20; ++round) { // through every poison
    weft::GuardedTensor<TestType, 1> input{"x", Extent{5}, {.zone_bytes = 256}};
    weft::GuardedTensor<TestType, 1> output{"y", Extent{5}, {.zone_bytes = 256}};
    copy_past_the_end(input, output);
    require_nan_around(input);
    REQUIRE(output.check_guards().writes_after == strays);
  }

  tests::MisuseLog misuse;
  const weft::ScopedGuards guards;
  for (int round = 0; round < 20; ++round) {
    const weft::Tensor<TestType, 1> input{Extent{5}};
    weft::Tensor<TestType, 1> output{Extent{5}};
    copy_past_the_end(input, output);
    require_nan_around(input);
  }
  CHECK(misuse.reports.size() == 20);
}

TEMPLATE_TEST_CASE("guards see a stray update", "[guards]", float, double, weft::Half, weft::BFloat16) {
  const auto add_past_the_end = [](auto& tensor) {
    weft::tensor_foreach(Extent{8}, [y = tensor.data()](const auto& at) { y[at[0]] = TestType(y[at[0]] + 2); });
  };
  weft::GuardedTensor<TestType, 1> guarded{"y", Extent{5}};
  add_past_the_end(guarded);
  const auto result = guarded.check_guards();
  CHECK(result.writes_after == 3);
  CHECK(result.never_written == 0);

  tests::MisuseLog misuse;
  const weft::ScopedGuards guards;
  {
    weft::Tensor<TestType, 1> plain{Extent{5}};
    add_past_the_end(plain);
  }
  CHECK(misuse.reports.size() == 1);
}

TEMPLATE_TEST_CASE("guards count a change to any byte of an element, in any layout", "[guards]",
                   (std::array<std::uint8_t, 3>), double, (std::array<std::uint32_t, 6>)) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    tests::Random random{seed};
    const auto shape = random.shape<3>(2000);
    weft::GuardedTensor<TestType, 3, weft::PinnedSpace> tensor{"t", random.layout(shape), {.zone_bytes = 256}};
    std::set<Extent<3>> touched;
    for (int round = 0; round < 5; ++round)
      touched.insert(weft::NdIter{shape}(random.between(0, tensor.numel() - 1)));
    const auto touch = [&] {
      for (const auto& index : touched)
        reinterpret_cast<std::uint8_t*>(&tensor[index])[random.between(0, sizeof(TestType) - 1)] ^= 0x40;
    };
    CAPTURE(seed);
    touch();
    REQUIRE(tensor.check_guards().never_written == tensor.numel() - std::ssize(touched));
    tensor.seal();
    touch();
    REQUIRE(tensor.check_guards().report() ==
            "t: " + std::to_string(touched.size()) + " elements of this input were modified, the first at " +
                to_string(*touched.begin()) + " and the last at " + to_string(*touched.rbegin()) + "\n");
  }
}

TEST_CASE("a guarded tensor is indexed and rearranged like any other", "[guards]") {
  weft::GuardedTensor<int, 2, weft::HostSpace> tensor{"t", weft::Layout{Extent{2, 3}, weft::Strides{-4, 1}, 5}};
  weft::fill_tensor(weft::transpose(tensor), [](const auto& at) { return 10 * at[1] + at[0]; });
  CHECK(tests::to_vector(tensor) == std::vector{0, 1, 2, 10, 11, 12});
  CHECK(&tensor[{1, 2}] == tensor.data() - 2);
  CHECK(tensor.check_guards().passed());
}

TEST_CASE("one switch guards every tensor", "[guards]") {
  tests::MisuseLog misuse;
  const weft::ScopedGuards guards;
  {
    weft::Tensor<float, 1> tensor{Extent{3}};
    CHECK(std::isnan(weft::sum(tensor)));
    weft::fill_tensor(tensor.as_strided(Extent{4}, tensor.strides()), [](const auto&) { return 0; });
  }
  REQUIRE(misuse.reports.size() == 1);
  CHECK_THAT(misuse.reports[0], ContainsSubstring("1 bytes after the end of the 12 bytes allocated at " __FILE__));
}

TEST_CASE("a red zone is at least one row long", "[guards]") {
  constexpr weft::Index columns = 128'256;
  const auto overrun = [](float* data) {
    weft::tensor_foreach(weft::Extent{1}, [data](const auto&) { data[3 * columns - 1] = 1; });
  };
  weft::GuardedTensor<float, 2> logits{"logits", weft::Extent{2, columns}};
  overrun(logits.data());
  CHECK(logits.check_guards().writes_after == 1);

  const tests::MisuseLog log;
  {
    const weft::ScopedGuards guards;
    weft::Tensor<float, 2> plain{weft::Extent{2, columns}};
    overrun(plain.data());
  }
  CHECK(log.reports.size() == 1);
}

TEST_CASE("guards find a write to each gap between the elements, however the axes nest", "[guards]") {
  const auto strides = GENERATE(weft::Strides{40, 12, 2}, weft::Strides{1, -3, 11}, weft::Strides{3, 2, 9});
  const weft::Layout<3> layout{Extent{2, 3, 4}, strides};
  weft::GuardedTensor<std::int16_t, 3> out{"out", layout};
  std::set<Index> elements;
  for (const Extent<3>& index : weft::indices(out))
    elements.insert(layout(index));
  for (Index offset = *elements.begin(); offset <= *elements.rbegin(); ++offset) {
    out.rearm();
    weft::tensor_foreach(Extent{1}, [place = out.data() + offset](const auto&) { *place = 7; });
    const auto result = out.check_guards();
    CAPTURE(strides, offset, result.report());
    REQUIRE(result.writes_to_padding == (elements.contains(offset) ? 0 : 1));
    if (!elements.contains(offset))
      REQUIRE_THAT(result.report(),
                   ContainsSubstring("the first " + std::to_string(offset - *std::prev(elements.upper_bound(offset))) +
                                     " elements past"));
  }
}
