#include "catch.hpp"

#include <range/v3/algorithm/sort.hpp>
#include <range/v3/range/conversion.hpp>
#include <range/v3/view/transform.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>
import tests.support;
import weft;

using weft::Extent;
using weft::Layout;
using weft::Strides;

namespace {

template <class Range>
concept GoodRange =
    std::ranges::random_access_range<Range> && std::ranges::view<Range> && std::ranges::sized_range<Range> &&
    ranges::random_access_range<Range> && ranges::view_<Range> && ranges::borrowed_range<Range>;

std::vector<int> counting(std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

} // namespace

TEST_CASE("a tensor owns its element space from an aligned lowest address", "[tensor]") {
  weft::Tensor tensor{weft::make_descriptor<float>(Extent{3, 4}, Strides{-10, 2})};
  STATIC_CHECK(std::same_as<decltype(tensor), weft::Tensor<float, 2>>);
  STATIC_CHECK(std::is_trivially_copyable_v<decltype(tensor.view())> && !std::copy_constructible<decltype(tensor)>);
  CHECK(tensor.buffer().size() == 27);
  CHECK(reinterpret_cast<std::uintptr_t>(tensor.buffer().data()) % 256 == 0);
  CHECK(tensor.data() == tensor.buffer().data() + 20);

  const float* const first = tensor.data();
  const weft::Tensor moved = std::move(tensor);
  CHECK(moved.data() == first);
  CHECK(weft::select(moved, 0, 2).data() == moved.buffer().data());
  CHECK_REFUSED("to_host", moved.view()[Extent{0, 0}]);
}

TEST_CASE("a view starts at index zero, and knows what it overlaps", "[tensor]") {
  auto values = counting(12);
  const auto flipped = weft::host_view(values.data(), weft::flip(Layout{Extent{3, 4}}, 1));
  CHECK(*flipped.data() == 3);
  CHECK(weft::host_view(flipped.data(), flipped.layout())[{1, 0}] == 7);
  CHECK(!weft::overlaps(weft::select(flipped, 1, 0), weft::select(flipped, 1, 1)));
  CHECK(weft::overlaps(weft::select(flipped, 1, 0), weft::select(flipped, 0, 2)));

  auto* const bytes = reinterpret_cast<std::uint8_t*>(values.data());
  CHECK(weft::overlaps(weft::select(flipped, 1, 0), weft::host_view(bytes + 15, Layout{Extent{1}})));
  CHECK(!weft::overlaps(weft::select(flipped, 1, 0), weft::host_view(bytes + 16, Layout{Extent{12}})));
  CHECK_REFUSED("reaches outside", weft::nested_view<1>(weft::host_view(values.data(), Layout{Extent{12}}), {7, 2}));
}

TEST_CASE("indices, elements, rows and tiles are ranges for both libraries", "[tensor]") {
  auto values = counting(12);
  const auto matrix = weft::host_view(values.data(), Layout{Extent{3, 4}});
  STATIC_CHECK(GoodRange<decltype(weft::indices(matrix))> && GoodRange<decltype(weft::elements(matrix))> &&
               GoodRange<decltype(weft::rows(matrix))> && GoodRange<decltype(weft::tiles(matrix, {2, 3}))>);

  const auto first = [](const auto& view) { return *view.data(); };
  CHECK((weft::rows(weft::transpose(matrix)) | ranges::views::transform(first) | ranges::to<std::vector>) ==
        std::vector{0, 1, 2, 3});
  CHECK((weft::tiles(matrix, {2, 3}) | ranges::views::transform(first) | ranges::to<std::vector>) ==
        std::vector{0, 3, 8, 11});
  CHECK(weft::tiles(matrix, {2, 3})[3].shape() == Extent{1, 1});

  ranges::sort(weft::elements(weft::flip(weft::slice(matrix, 1, 0, {}, 2), 0)));
  CHECK((weft::elements(matrix) | ranges::views::transform([](int value) { return value; }) |
         ranges::to<std::vector>) == std::vector{8, 1, 10, 3, 4, 5, 6, 7, 0, 9, 2, 11});
}

TEST_CASE("the flat iterator walks rank 10 in index order, on the host and in a kernel", "[tensor]") {
  tests::Random random{3};
  const Layout layout = random.layout(Extent{2, 3, 1, 2, 4, 2, 3, 1, 2, 3});
  const auto values = counting(tests::storage_for(layout));
  std::vector<int> expected;
  for (const auto& index : weft::NdIter{layout.shape()})
    expected.push_back(values[layout(index)]);
  CHECK(std::ranges::equal(weft::elements(weft::host_view(values.data(), layout)), expected));

  tests::Storage<int, weft::DeviceSpace> storage{values};
  const weft::FlatTensorIterator<int, 10, weft::DeviceSpace> end = weft::elements(storage.view(layout)).end();
  weft::Tensor<int, 1> walked{Extent{layout.numel()}};
  weft::fill_tensor(walked, [end, count = layout.numel()](const auto& index) { return (end - count)[index[0]]; });
  CHECK((tests::to_vector(walked) == expected));
}

TEST_CASE("an emulated kernel may not touch a host view", "[tensor]") {
  if (!weft::Gpu::is_emulated)
    SKIP("a real kernel would fault");
  weft::Tensor<int, 1, weft::HostSpace> host{Extent{3}};
  weft::tensor_foreach(host.shape(), [view = host.view()](const auto& at) { view[at] = 1; });
  CHECK_REFUSED("a kernel touched an element of a host view", weft::synchronize());
}

TEST_CASE("a kernel can ask whether views overlap", "[tensor]") {
  weft::Tensor<int, 1> answers{Extent{4}};
  weft::fill_tensor(answers, [all = answers.view()](const auto& at) {
    return weft::overlaps(weft::slice(all, 0, 0, {}, 2), weft::select(all, 0, at[0]));
  });
  CHECK(tests::to_vector(answers) == std::vector{1, 0, 1, 0});
}
