// Cases that go wrong on purpose. test_runner.py checks what the runner makes of them.
#include <catch2/benchmark/catch_benchmark.hpp>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers.hpp>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>
#include <unistd.h>
import weft.catch2;

using weft::Extent;

namespace {

weft::Tensor<float, 2> filled(const Extent<2>& shape, weft::Index good_columns) {
  weft::Tensor<float, 2> tensor{shape};
  weft::fill_tensor(tensor, [=](const auto& index) { return index[1] < good_columns ? 1 : 0; });
  return tensor;
}

void mismatch() { CHECK_THAT(filled({2, 2}, 1), weft::IsEqualTo(filled({2, 2}, 2))); }

void compare_inconclusively() {
  static_cast<void>(weft::IsCloseTo(filled({2, 2}, 2), weft::Tolerance{.absolute = 2}).match(filled({2, 2}, 1)));
}

[[noreturn]] void hang() {
  for (;;)
    pause();
}

/// The descendant is an orphan in a session of its own, and ignores the polite signals. It prints its id.
void start_daemon() {
  int ready[2] = {};
  REQUIRE(pipe(ready) == 0);
  if (fork() == 0) {
    setsid();
    if (fork() == 0) {
      for (const int signal : {SIGINT, SIGTERM, SIGHUP})
        static_cast<void>(std::signal(signal, SIG_IGN));
      alarm(60);
      const std::string line = "daemon " + std::to_string(getpid()) + "\n";
      if (write(STDOUT_FILENO, line.data(), line.size()) > 0 && write(ready[1], "", 1) > 0)
        hang();
    }
    std::_Exit(0);
  }
  char signal = 0;
  REQUIRE(read(ready[0], &signal, 1) == 1);
}

void say_last_words() {
  std::cout << "by cout, ";
  std::cerr << "by cerr";
  std::printf("by printf");
}

} // namespace

TEST_CASE("segfault", "[crash]") { static_cast<void>(std::raise(SIGSEGV)); }
TEST_CASE("arithmetic", "[crash]") { static_cast<void>(std::raise(SIGFPE)); }
TEST_CASE("abort", "[crash]") { std::abort(); }
TEST_CASE("hang", "[hang]") { std::this_thread::sleep_for(std::chrono::hours{1}); }
TEST_CASE("fault", "[crash]") {
  weft::tensor_foreach(Extent{1}, [](const auto&) { weft::check(false, "planted"); });
}

TEST_CASE("nothing wrote either side", "[unwritten]") {
  const auto check_unwritten = []<class Fresh>(std::type_identity<Fresh>) {
    const Fresh actual{Extent{5}};
    const Fresh expected{Extent{5}};
    CHECK_THAT(actual, weft::IsEqualTo(expected));
  };
  check_unwritten(std::type_identity<weft::Tensor<float, 1>>{});
  check_unwritten(std::type_identity<weft::Tensor<int, 1>>{});
  check_unwritten(std::type_identity<weft::Tensor<weft::BFloat16, 1, weft::HostSpace>>{});
  weft::Tensor<float, 1> nans{Extent{5}};
  weft::fill_tensor(nans, std::numeric_limits<float>::quiet_NaN());
  CHECK_THAT(nans, weft::IsEqualTo(nans));
}

TEST_CASE("nothing checks the guards", "[unchecked]") {
  weft::GuardedTensor<float, 1> output{"forgotten", Extent{8}};
  weft::fill_tensor(output.view().as_strided(Extent{9}, weft::Strides<1>{1}), 1);
  CHECK(output.numel() == 8);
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
  CHECK_THAT(filled({2, 2}, 1), weft::IsCloseTo(filled({2, 2}, 2), weft::Tolerance{.absolute = 2}));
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

TEST_CASE("m<n", "[alike]") { mismatch(); }
TEST_CASE("m>n", "[alike]") { mismatch(); }
TEST_CASE("scale 0.5", "[alike]") { mismatch(); }
TEST_CASE("scale 0p5", "[alike]") { mismatch(); }
TEST_CASE("加法", "[alike]") { mismatch(); }
TEST_CASE("乘法", "[alike]") { mismatch(); }
TEST_CASE(std::string(300, 'n') + "1", "[alike]") { mismatch(); }
TEST_CASE(std::string(300, 'n') + "2", "[alike]") { mismatch(); }
TEST_CASE("../twice", "[alike][one]") { mismatch(); }
TEST_CASE("../twice", "[alike][two]") { mismatch(); }
TEST_CASE("moves away") {
  REQUIRE(chdir("elsewhere") == 0);
  mismatch();
}

TEST_CASE("speaks and hangs") {
  say_last_words();
  hang();
}
TEST_CASE("speaks and crashes") {
  say_last_words();
  std::abort();
}
TEST_CASE("speaks in passes") { std::cout << GENERATE("first", "second", "third"); }
TEST_CASE("reads a line", "[input]") {
  std::string line;
  CHECK(std::getline(std::cin, line));
}
TEST_CASE("reads another line", "[input]") {
  std::string line;
  CHECK(std::getline(std::cin, line));
}

TEST_CASE("daemon and pass") { start_daemon(); }
TEST_CASE("daemon and crash") {
  start_daemon();
  std::abort();
}
TEST_CASE("daemon and hang") {
  start_daemon();
  hang();
}

// A stray byte, controls, a surrogate, U+FFFF, an overlong form and a character that is cut short.
#define NO_TEXT "\xff \x01 \x0b \xed\xa0\x80 \xef\xbf\xbf \xc0\x80 é矩😀 \xe7\x9f"
TEST_CASE("bytes " NO_TEXT, "[bytes][tag " NO_TEXT "]") {
  SECTION(NO_TEXT) {
    std::cout << NO_TEXT;
    INFO(NO_TEXT);
    FAIL(NO_TEXT);
  }
}

TEST_CASE("floods its output") {
  std::cout << "the start\n";
  const std::string line = std::string(1 << 16, 'x') + '\n';
  for (int count = 0; count < 4000; ++count)
    std::cout << line;
  std::cout << "the end\n";
}
TEST_CASE("floods for ever") {
  for (const std::string line(1 << 12, 'x');;) {
    std::cerr << line;
    CHECK(line.empty());
  }
}
TEST_CASE("floods its assertions") {
  for (int count = 0; count < 12'000; ++count)
    WARN("again");
  for (int count = 0; count < 12'000; ++count)
    CHECK(count < 0);
}

TEST_CASE("fails twice", "[abort]") {
  CHECK(1 == 11);
  CHECK(1 == 12);
}
TEST_CASE("fails twice more", "[abort]") {
  CHECK(1 == 13);
  CHECK(1 == 14);
}
TEST_CASE("comes last", "[abort]") { SUCCEED(); }

TEST_CASE("no underscore", "[misspelt][arch:sm90]") { SUCCEED(); }
TEST_CASE("no stepping", "[misspelt][arch:gfx942,gfx90]") { SUCCEED(); }
TEST_CASE("a compiler's target", "[misspelt][arch:sm_90a]") { SUCCEED(); }
TEST_CASE("no such system", "[misspelt][os:linx]") { SUCCEED(); }
TEST_CASE("misspelt filter", "[misspelt]") { weft::skip_unless({.architectures = "hopper"}); }
TEST_CASE("other system", "[spelt][OS:Windows]") { FAIL(); }
TEST_CASE("other GPUs", "[spelt][arch:gfx000:xnack-,SM_1?,gfx00*]") { FAIL(); }

TEST_CASE("inconclusive at the end", "[unasserted]") { compare_inconclusively(); }
TEST_CASE("inconclusive on a thread", "[unasserted]") { std::thread{compare_inconclusively}.join(); }
TEST_CASE("inconclusive before a skip", "[unasserted]") {
  compare_inconclusively();
  SKIP();
}
TEST_CASE("inconclusive after the last pass", "[unasserted]") {
  struct ComparesWhenDestroyed final : Catch::Generators::IGenerator<int> {
    ~ComparesWhenDestroyed() override { compare_inconclusively(); }
    [[nodiscard]] const int& get() const override { return value; }
    bool next() override { return false; }
    int value = 0;
  };
  static_cast<void>(GENERATE(Catch::Generators::GeneratorWrapper<int>{new ComparesWhenDestroyed}));
}

#ifdef WEFT_PLATFORM_NVIDIA
__global__ void do_nothing() {}
TEST_CASE("launch fails") { do_nothing<<<1, 2048>>>(); }
#endif
