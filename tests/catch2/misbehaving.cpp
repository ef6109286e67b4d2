// Cases that go wrong on purpose. test_runner.py checks what the runner makes of them.
#include <catch2/benchmark/catch_benchmark.hpp>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers.hpp>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>
import weft.catch2;

using weft::Extent;

namespace {

weft::Tensor<float, 2> filled(const Extent<2>& shape, weft::Index good_columns) {
  weft::Tensor<float, 2> tensor{shape};
  weft::fill_tensor(tensor, [=](const auto& index) { return index[1] < good_columns ? 1 : 0; });
  return tensor;
}

} // namespace

TEST_CASE("segfault", "[crash]") { static_cast<void>(std::raise(SIGSEGV)); }
TEST_CASE("arithmetic", "[crash]") { static_cast<void>(std::raise(SIGFPE)); }
TEST_CASE("abort", "[crash]") { std::abort(); }
TEST_CASE("hang", "[hang]") { std::this_thread::sleep_for(std::chrono::hours{1}); }
TEST_CASE("fault", "[crash]") {
  weft::tensor_foreach(Extent{1}, [](const auto&) { weft::check(false, "planted"); });
}

TEST_CASE("works, [whatever] its *name* \"holds\"", "[crash][hang]") {
  const auto shape = GENERATE(weft::shapes_around(Extent{8, 8}));
  const auto layout = GENERATE_COPY(weft::layouts_of(shape));
  weft::GuardedTensor<float, 2> out{"out", layout};
  weft::fill_tensor(out, [](const auto&) { return 1; });
  REQUIRE_THAT(out, weft::HasIntactGuards() && weft::IsEqualTo(filled(shape, shape[1])));
}

TEST_CASE("mismatch") {
  REQUIRE_THAT(filled({4, 67}, 64), weft::IsCloseTo(filled({4, 67}, 67), weft::Tolerance{.absolute = 0.5}));
}

TEST_CASE("measured", "[category:benchmark][nightly]") { SUCCEED(); }
TEST_CASE("own tag", "[benchmark]") { SUCCEED(); }
TEST_CASE("narrow waves") { CHECK(weft::emulation_options().wave == 32); }
TEST_CASE("unpooled") {
  const weft::Tensor<float, 1> tensor{weft::Extent{1000}};
  CHECK(weft::default_pool<weft::DeviceSpace>().statistics().reserved_bytes == 0);
}
TEST_CASE("far overrun") {
  weft::Tensor<float, 1> tensor{weft::Extent{1000}};
  weft::tensor_foreach(weft::Extent{1}, [data = tensor.data()](const auto&) { data[1100] = 1; });
}
TEST_CASE("leak") { static_cast<void>(weft::default_resource().allocate(123, 1)); }
TEST_CASE("kept", "[keeps_memory]") { static_cast<void>(weft::default_resource().allocate(123, 1)); }

TEST_CASE("overrun") {
  weft::Tensor<float, 2> tensor{Extent{1, 3}};
  weft::fill_tensor(tensor.as_strided(Extent{1, 4}, tensor.strides()), [](const auto&) { return 1; });
}

TEST_CASE("many devices", "[multi_gpu]") {
  weft::launch_on({.devices = 99}, [] {});
}
TEST_CASE("slow", "[nightly][choice]") { SUCCEED(); }
TEST_CASE("buggy", "[choice][known_bug:gfx000,Linux]") { SUCCEED(); }
TEST_CASE("elsewhere", "[choice][arch:gfx000]") { FAIL(); }

TEST_CASE("nightly bug", "[several][nightly][known_bug]") { FAIL(); }
TEST_CASE("two categories", "[several][nightly][multi_gpu]") {
  weft::skip_unless({.predicate = [](const auto&) { return true; }});
  SUCCEED();
}
TEST_CASE("ruled out", "[several][nightly]") {
  weft::skip_unless({.predicate = [](const auto&) { return false; }});
  FAIL();
}
TEST_CASE("late category") { weft::skip_unless({.category = weft::Category::nightly}); }

TEST_CASE("fails and exits", "[exit]") {
  CHECK(1 == 2);
  std::exit(0);
}
TEST_CASE("exits like a skip", "[exit]") { std::exit(4); }
TEST_CASE("exits at once", "[exit]") { std::_Exit(0); }
TEST_CASE("fails after its end", "[exit]") {
  CHECK(std::atexit([] { std::_Exit(3); }) == 0);
}

TEST_CASE("GEMM", "[names]") { std::cout << "ran upper\n"; }
TEST_CASE("gemm", "[names]") { std::cout << "ran lower\n"; }
TEST_CASE("a*", "[names]") { std::cout << "ran star\n"; }
TEST_CASE("a*b", "[names]") { std::cout << "ran star b\n"; }
TEST_CASE("exclude:x", "[names]") { std::cout << "ran exclude\n"; }
TEST_CASE("twin", "[names][one]") { std::cout << "ran twin one\n"; }
TEST_CASE("twin", "[names][two]") { std::cout << "ran twin two\n"; }

TEST_CASE("fault on a stream that is gone") {
  const weft::Stream stream;
  weft::tensor_foreach(stream, Extent{1}, [](const auto&) { weft::check(false, "planted"); });
}

TEST_CASE("inconclusive") {
  CHECK_THAT(filled({2, 2}, 0), weft::IsCloseTo(filled({2, 2}, 2), weft::Tolerance{.absolute = 2}));
}

TEMPLATE_TEST_CASE("never launched", "[stale]", weft::DeviceSpace, weft::PinnedSpace, weft::HostSpace) {
  const bool launches = GENERATE(true, false);
  const auto expected = filled({8, 8}, 8);
  weft::Tensor<float, 2, TestType> out{expected.shape()};
  if (launches)
    weft::copy_tensor(expected, out);
  CHECK_THAT(out, weft::IsEqualTo(expected));
}

TEST_CASE("generated") {
  const auto shape = GENERATE(weft::shapes_around(weft::ShapeOptions<2>{.tile = {8, 8}, .count = 3}));
  SECTION("inner") {
    INFO("a note");
    auto actual = filled(shape, 99);
    weft::transform_tensor(actual, actual,
                           [wrong = shape[0] == 9](float value) { return wrong ? 1.2345678e-20F : value; });
    CHECK_THAT(actual, weft::IsCloseTo(filled(shape, 99), weft::Tolerance{.absolute = 1.2345678e-5}));
  }
}

TEST_CASE("expected to fail", "[!shouldfail]") { FAIL(); }
TEST_CASE("timed") {
  BENCHMARK("nothing much") { return 1; };
}

#ifdef WEFT_PLATFORM_NVIDIA
__global__ void do_nothing() {}
TEST_CASE("launch fails") { do_nothing<<<1, 2048>>>(); }
#endif
