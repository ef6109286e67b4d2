// Tests a user's own kernel, then shows what the reports say about five planted bugs.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <hip/hip_runtime.h>

#include <atomic>
#include <string>
import weft.catch2;

#include "gemm_kernel.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;

struct Problem {
  weft::GuardedTensor<float, 2> a;
  weft::GuardedTensor<float, 2> b;
  weft::GuardedTensor<float, 2> c;

  explicit Problem(const weft::Extent<3>& mnk)
      : a{"a", weft::Extent{mnk[0], mnk[2]}},
        b{"b", weft::Layout{weft::Extent{mnk[2], mnk[1]}, weft::PaddedRowsLayout{8}}},
        c{"c", weft::Extent{mnk[0], mnk[1]}} {
    weft::fill_random(a, weft::Normal{}, weft::test_seed(0));
    weft::fill_random(b, weft::Normal{}, weft::test_seed(1));
    a.seal();
    b.seal();
  }

  void run(Bug bug, const weft::StreamRef& stream = weft::current_stream()) {
    const auto size = [](weft::Index length) { return static_cast<int>(length); };
    launch(stream, {a.data(), b.data(), c.data(), size(c.shape()[0]), size(c.shape()[1]), size(a.shape()[1]),
                    size(b.strides()[0]), bug});
  }
};

} // namespace

TEST_CASE("the tiled GEMM is right on awkward shapes") {
  Problem problem{GENERATE(weft::shapes_around(weft::Extent{tile, tile, tile}))};
  problem.run(Bug::none);
  for (const auto* tensor : {&problem.a, &problem.b, &problem.c})
    REQUIRE_THAT(*tensor, weft::HasIntactGuards());
  REQUIRE_THAT(problem.c, weft::IsCloseTo(weft::reference_gemm(problem.a, problem.b)));
}

TEST_CASE("without a GPU, the checker names the line of a bug") {
  if (!weft::Gpu::is_emulated)
    SKIP("the checker is part of the emulation");
  Problem problem{{31, 67, 20}};
  problem.run(Bug::missing_barrier);
  CHECK_THROWS_WITH(weft::synchronize(), ContainsSubstring("race in shared memory: right[0][0]"));
  problem.run(Bug::tail_overrun);
  CHECK_THROWS_WITH(weft::synchronize(),
                    ContainsSubstring("out of bounds: element (31, 0) of c, whose shape is (31, 67)"));
}

TEST_CASE("each planted bug gets a report that leads to it") {
  weft::set_emulation_options({.checks = weft::KernelChecks::none()}); // as on a GPU
  Problem problem{{31, 67, 20}};
  const auto expected = weft::reference_gemm(problem.a, problem.b);
  const auto report = [&] { return problem.c.check_guards().report() + weft::compare(problem.c, expected).report(); };

  SECTION("the last tile of rows is not cut short") {
    problem.run(Bug::tail_overrun);
    CHECK_THAT(report(), ContainsSubstring("c: 67 stray writes after the end, from 1 to 67 elements"));
  }
  SECTION("the count of tiles is rounded down") {
    problem.run(Bug::unwritten_edge);
    CHECK_THAT(report(),
               ContainsSubstring("93 elements were never written") && ContainsSubstring("only columns 64 to 66"));
  }
  SECTION("the length of a row is taken for its stride, so padding is read") {
    problem.run(Bug::wrong_stride);
    CHECK_THAT(report(),
               ContainsSubstring("every element is wrong") && ContainsSubstring("actual, 0 expected; infinite"));
  }
  SECTION("nothing waits for the kernel's stream") {
    // A first run loads the kernels, which would wait for every stream.
    problem.run(Bug::none);
    problem.c.rearm();
    CHECK(!report().empty());
    const weft::Stream side;
    std::atomic<bool> checked = false;
    side.add_callback([&](const weft::Status&) { checked.wait(false); }); // stands for earlier work on that stream
    problem.run(Bug::none, side);
    const std::string too_early = report();
    checked = true;
    checked.notify_all();
    side.synchronize();
    CHECK_THAT(too_early, ContainsSubstring("2077 elements were never written") &&
                              ContainsSubstring("is a wait for its stream missing?"));
    CHECK_THAT(problem.c, weft::IsCloseTo(expected));
  }
  weft::set_emulation_options({});
}
