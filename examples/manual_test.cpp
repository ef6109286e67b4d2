// The snippets of the manual, a case for each.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers.hpp>

#include <filesystem>
#include <format>
#include <iostream>
#include <string>
#include <unistd.h>
#include <vector>
import weft.catch2;

using weft::Extent;

TEST_CASE("manual: flat layouts") {
  constexpr weft::Layout image{Extent{3, 4, 5}, weft::PaddedRowsLayout{8}};
  static_assert(image.strides() == weft::Strides{32, 8, 1} && image({1, 2, 3}) == 51);
  constexpr auto odd_rows = weft::slice(image, 1, 1, {}, 2); // image[:, 1::2]
  CHECK(std::format("{}", odd_rows.shape()) == "(3,2,5)");
}

TEST_CASE("manual: nested layouts") {
  const weft::NestedLayout matrix = weft::Layout{Extent{4, 6}};
  const auto tiles = weft::zipped_divide(matrix, Extent{2, 3}); // (which tile, where in it)
  CHECK(std::format("{}", tiles) == "((2,2),(2,3)):((12,3),(6,1))");
}

TEST_CASE("manual: a quantizer") {
  const auto my_quantizer = [](const auto& values, auto& codes, auto& scales) {
    auto format = weft::mxfp4;
    format.ties = weft::Ties::toward_zero;
    const auto own = weft::quantize(values, format);
    weft::copy_tensor(own.codes(), codes);
    weft::copy_tensor(own.scales(), scales);
  };
  weft::Tensor<weft::BFloat16, 2> w{Extent{64, 96}};
  weft::fill_random(w, weft::Normal{}, weft::Seed{1});
  const auto packed = weft::quantize(w, weft::mxfp4);
  CHECK(packed.codes().shape() == Extent{64, 48}); // bytes, as a kernel reads them
  CHECK(packed.scales().shape() == Extent{64, 3});

  weft::QuantizedTensor output{weft::mxfp4, w.shape()}; // for your kernel to write
  my_quantizer(w, output.codes(), output.scales());
  CHECK_THAT(output, weft::IsCloseTo(packed, weft::EitherTie{w}));
}

TEST_CASE("manual: streams") {
  const weft::Array<int, weft::PinnedSpace> input{1000, 7};
  weft::Array<int, weft::PinnedSpace> output{1000, 0};
  weft::Array<int> device{1000};

  const weft::Stream upload;
  const weft::Stream download;
  weft::Event uploaded;
  weft::copy_async(upload, input, device);
  upload.record(uploaded);
  download.wait(uploaded);
  weft::copy_async(download, device, output);
  download.synchronize();
  CHECK(output[999] == 7);
}

TEST_CASE("manual: a pinned pool") {
  weft::TrackingResource pinned{weft::PinnedResource{}};
  weft::MemoryPool pool{pinned, {.initial_bytes = 8 << 20}};
  for (int batch = 0; batch < 100; ++batch) {
    const std::vector<float, weft::Allocator<float, weft::PinnedSpace>> staged(1000, 1.0F, pool);
    weft::Buffer<float> device{staged.size()};
    weft::copy_async(weft::current_stream(), staged, device);
  }
  CHECK(pinned.statistics().allocations == 1);
}

TEST_CASE("manual: tensors") {
  weft::Tensor<int, 2, weft::HostSpace> table{Extent{2, 3}};
  for (const auto index : weft::indices(table))
    table[index] = static_cast<int>(10 * index[0] + index[1]);
  for (int& element : weft::elements(weft::select(table, 1, -1))) // the last column
    element = 0;
  CHECK(std::format("{}", table) == "[[ 0  1  0]\n [10 11  0]]");
}

TEST_CASE("manual: algorithms") {
  const Extent shape{2, 3, 4, 5};
  weft::Tensor<float, 4> nchw{shape};
  weft::Tensor<weft::Half, 4> nhwc{weft::Layout{shape, weft::NamedLayout{"NCHW", "NHWC"}}};
  weft::fill_tensor(nchw, [](const auto& index) { return index[1]; });
  weft::copy_tensor(nchw, nhwc); // transposes and converts
  weft::transform_tensor(nchw, nhwc, nchw, [](float a, float b) { return a * b; });
  CHECK(weft::to_string(weft::sum(nchw, Extent{0, 2, 3})) == "[  0.  40. 160.]");
}

TEST_CASE("manual: files") {
  const auto path = std::filesystem::temp_directory_path() / std::format("weft-manual-{}.npy", getpid());
  weft::Tensor<float, 2> weights{Extent{64, 32}};
  weft::fill_random(weights, weft::Normal{.deviation = 0.02}, weft::Seed{1});
  weft::save_npy(path, weights);
  const auto loaded = weft::to_device(weft::load_npy<float, 2>(path));
  CHECK_THAT(loaded, weft::IsEqualTo(weights));
  std::filesystem::remove(path);
}

TEST_CASE("manual: compare") {
  weft::Tensor<float, 2> expected{Extent{8, 8}};
  weft::Tensor<float, 2> actual{expected.shape()};
  weft::fill_tensor(expected, [](const auto&) { return 1; });
  weft::fill_tensor(actual, [](const auto& index) { return index[1] == 7 ? 2 : 1; });

  const auto result = weft::compare(actual, expected, weft::Tolerance{.absolute = 1e-3, .relative = 1e-2});
  CHECK(result.mismatches() == 8);
  CHECK(result.report().find("only column 7") != std::string::npos);
}

TEST_CASE("manual: a reference") {
  weft::Tensor<weft::Half, 4> image{Extent{2, 3, 9, 9}};
  weft::Tensor<weft::Half, 4> filters{Extent{8, 3, 3, 3}};
  weft::fill_random(image, weft::Normal{}, weft::test_seed(0));
  weft::fill_random(filters, weft::Normal{}, weft::test_seed(1));

  const weft::ConvolutionOptions<2> options{.stride = {2, 2},
                                            .left_padding = {1, 1},
                                            .right_padding = {1, 1},
                                            .precision = {.output = weft::DataType::float16}};
  const auto expected = weft::reference_convolution(image, filters, options);
  CHECK(expected.values.shape() == Extent{2, 8, 5, 5});
}

TEST_CASE("manual: a chain of references") {
  weft::Tensor<weft::BFloat16, 2> x{Extent{8, 32}};
  weft::fill_random(x, weft::Normal{}, weft::test_seed());
  const auto w = weft::transpose(x);
  const auto weight = weft::select(w, 0, 0);

  const auto product = weft::reference_gemm(x, w, {.precision = {.output = weft::DataType::bfloat16}});
  const auto squared = weft::reference_transform([](double value) { return value > 0 ? value * value : 0; }, product);
  const auto expected = weft::reference_rms_norm(squared, weight);

  weft::Tensor<float, 2> actual{Extent{8, 8}};
  const auto run = [&] { weft::copy_tensor(expected.values, actual); };
  CHECK_THAT(actual, weft::IsRepeatable(run));
  CHECK_THAT(actual, weft::IsCloseTo(expected));
}

TEST_CASE("manual: threads and streams") {
  const auto result = weft::launch_on({.threads = 4, .streams = 2}, [](const weft::RunContext& run) {
    weft::Tensor<int, 1> values{Extent{100}};
    weft::fill_tensor(values, [thread = run.thread](const auto&) { return thread; });
    weft::check(weft::sum(values) == 100 * run.thread, "another thread wrote here");
  });
  CHECK(result.runs == 8);
}

TEST_CASE("manual: a copy is right in every layout", "[pre_checkin]") {
  const auto shape = GENERATE(weft::shapes_around(Extent{16, 16}));
  const auto layout = GENERATE_COPY(weft::layouts_of(shape));
  weft::Tensor<float, 2> input{shape};
  weft::GuardedTensor<float, 2> output{"output", layout};
  weft::fill_random(input, weft::Normal{}, weft::test_seed());
  weft::copy_tensor(input, output);
  REQUIRE_THAT(output, weft::HasIntactGuards());
  REQUIRE_THAT(output, weft::IsEqualTo(input));
}

TEST_CASE("manual: a checked timing", "[category:benchmark]") {
  weft::Tensor<float, 1> in{Extent{1 << 20}};
  weft::Tensor<float, 1> out{in.shape()};
  weft::fill_tensor(in, 1);
  const auto copy = [&] { weft::copy_tensor(in, out); };

  const weft::TimerSteps steps{.inputs = {in},
                               .refresh = [&](weft::Seed seed) { weft::fill_random(in, weft::Normal{}, seed); },
                               .check = [&] { return weft::compare(out, in); }};
  const weft::Timing timing = weft::measure({.bytes = 2 * sizeof(float) * in.numel()}, steps, copy);
  weft::TimingTable table;
  table.add("copy", timing);
  std::cout << table.text();
  CHECK(!timing.beats_hardware);
}

TEST_CASE("manual: a sweep", "[category:benchmark]") {
  const weft::TimingTable table =
      weft::sweep(weft::SweepTypes<float, weft::Half>{}, {{"count", {1 << 10, 1 << 16}}},
                  []<class T>(const weft::SweepPoint& point) {
                    weft::Tensor<T, 1> values{Extent{point.integer("count")}};
                    return weft::measure({.bytes = sizeof(T) * values.numel()}, [&] { weft::fill_tensor(values, 1); });
                  });
  CHECK(table.text().find("type=float16 count=65536") != std::string::npos);
}
