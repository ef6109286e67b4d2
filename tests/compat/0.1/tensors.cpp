#include <catch2/catch_test_macros.hpp>
#include <experimental/mdspan>

#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <unistd.h>
#include <vector>
import weft.algorithm;
import weft.io;
import weft.tensor;

using namespace weft;

namespace {
Tensor<int, 2> counting() {
  Tensor tensor{make_descriptor<int>(Extent{2, 4})};
  fill_tensor(tensor, [](const auto& index) { return 4 * index[0] + index[1]; });
  return tensor;
}
} // namespace

TEST_CASE("0.1: tensors, views and ranges") {
  static_assert(TensorLike<TensorView<const int, 2>> && WritableTensor<Tensor<int, 2>>);
  auto host = to_host(counting());
  const TensorDescriptor<int, 2> descriptor = host.descriptor();
  const TensorView<int, 2, HostSpace> view = host_view(host.data(), descriptor.layout);
  CHECK((view.shape() == host.shape() && view.strides() == host.strides() && view.layout() == host.layout()));
  CHECK((view[{1, 2}] == host[{1, 2}] && view.numel() == host.numel() && host.buffer().size() == 8));
  CHECK(overlaps(view, host.as_strided(Extent{2}, Strides{1}, 3)));

  const FlatTensorIterator<int, 2, HostSpace> first = elements(host).begin();
  CHECK((first[6] == 6 && indices(host)[6] == Extent{1, 2} && rows(host)[1][2] == 6));
  CHECK(tiles(host, {2, 3})[1].shape() == Extent{2, 1});
  const NestedView<int, 2, HostSpace> nested = nested_view<2>(host, NestedLayout{{2, 4}, {1, 2}}, Swizzle{});
  CHECK((nested[{1, 2}] == 5 && nested.shape() == host.shape() && nested.storage().data() == host.data()));
  CHECK(nested.layout()(Extent{1, 2}) == 5);
}

TEST_CASE("0.1: algorithms") {
  static_assert(Executor<Stream> && Executor<Cpu> && Distribution<Uniform>);
  const StreamRef stream = current_stream();
  const auto a = to_device(stream, to_host(stream, counting()));
  Tensor<int, 2> b{a.layout(), default_resource()};
  b.used_on(stream);
  fill_tensor_buffer(b, [](Index offset) { return offset; });
  transform_tensor(a, b, b, std::plus{});
  tensor_foreach(b.shape(), [view = device_view(b.data(), b.layout())](const auto& index) { view[index] -= 1; });
  CHECK((sum(b) == 48 && min_value(b) == -1 && max_value(stream, b) == 13 && to_host(sum(b, Extent{1}))[0] == 8));
  CHECK((min_index(b) == Extent{0, 0} && max_index(b) == Extent{1, 3}));
  CHECK((count_if(b, [](int x) { return x > 0; }) == 7 && reduce_tensor(b, 0, std::plus{}) == 48));
  CHECK((norm(b, Norm::l1) == 50 && norm(b, Norm::max) == 13 && norm(b, Norm::l2) > 13));
  fill_tensor(stream, b, 2.0);
  CHECK(sum(b) == 16);
  clear_tensor_buffer(b);
  copy_tensor(select(a, 0, 1), select(b, 0, 0));
  CHECK((sum(b) == 22 && !describe_copy_plan(a, b).empty() && to_host(batch_pointers(b, 0))[1] == b.data() + 4));
}

TEST_CASE("0.1: a seed's values") {
  Tensor<float, 1, HostSpace> values{Extent{2}};
  std::string text;
  const auto draw = [&](const auto& distribution) {
    fill_random(Cpu{}, values, distribution, Seed{.value = 1, .sequence = 2}, Shard<1>{.whole = {9}, .origin = {3}});
    text += std::format("{} {} ", values[0], values[1]);
  };
  draw(Uniform{.low = -1, .high = 1});
  draw(Normal{.mean = 1, .deviation = 2});
  draw(UniformInteger{.min = 0, .max = 999});
  draw(Bernoulli{.probability = 0.5});
  draw(EdgeValues{.share = 0.5, .non_finite = false});
  CHECK(text == "-0.92153966 0.43520367 4.3422 -0.58756375 54 353 1 0 0.48309007 -0.9234312 ");
}

TEST_CASE("0.1: printing and exchange") {
  auto host = to_host(counting());
  std::ostringstream text;
  text << host;
  CHECK((text.str() == "[[0 1 2 3]\n [4 5 6 7]]" && text.str() == std::format("{}", host)));
  CHECK((to_string(host) == text.str() && !offset_table(host.layout()).empty()));
  CHECK(layout_svg(host.layout(), {1, 2}).starts_with("<svg"));

  const auto span = to_mdspan<std::experimental::mdspan<int, std::experimental::dextents<int, 2>>>(host);
  CHECK(from_mdspan<HostSpace>(span).layout() == host.layout());
  CHECK(DlpackTensor<int, 2, HostSpace>{to_dlpack(host.view())}.data() == host.data());
  const DlpackTensor<int, 2> taken{to_dlpack(counting())};
  taken.used_on(current_stream());
  CHECK(sum(taken.view()) == 28);
}

TEST_CASE("0.1: a stored file") {
  const auto path = std::filesystem::temp_directory_path() / std::format("weft-compat-{}.npy", getpid());
  using namespace std::string_literals;
  std::ofstream{path} << "\x93NUMPY\x01\x00\x76\x00"s
                      << std::format("{:117}\n", "{'descr': [('bfloat16', '<u2')], 'fortran_order': False, "
                                                 "'shape': (2,), }")
                      << "\x80\x3f\x20\xc0";
  const NpyInfo info = inspect_npy(path);
  CHECK((info.type == DataType::bfloat16 && info.shape == std::vector<Index>{2}));
  CHECK((!info.fortran_order && !info.big_endian && !info.untyped));
  save_npy(path, load_npy<BFloat16, 1>(path));
  const auto again = load_npy<BFloat16, 1>(path);
  CHECK((again[0] == 1 && again[1] == -2.5));
  std::filesystem::remove(path);
}
