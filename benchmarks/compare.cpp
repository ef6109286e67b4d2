// compare on two tensors of 1 GiB beside a plain read, and a reference GEMM.
#include "support/arguments.hpp"

#include <format>
#include <iostream>
import weft;

namespace {

template <class T, std::size_t Rank>
void time_comparisons(const weft::Layout<Rank>& layout, weft::TimingTable& table) {
  weft::Tensor<T, Rank> actual{layout};
  weft::Tensor<T, Rank> expected{layout};
  weft::fill_random(expected, weft::Uniform{}, weft::Seed{1});
  const std::size_t bytes = expected.buffer().size_bytes();
  const weft::Timing read = weft::measure({.bytes = bytes}, [&] { return weft::sum(expected); });

  const auto add = [&](const char* name, float factor, float wrong_below) {
    const auto is_wrong = [=](T value) { return static_cast<float>(value) < wrong_below; };
    weft::transform_tensor(expected, actual, [=](T value) {
      return static_cast<float>(value) * factor + (is_wrong(value) ? 1.0F : 0.0F);
    });
    const weft::Index mismatches = weft::count_if(expected, is_wrong);
    weft::TrackingResource scratch{weft::default_resource()};
    const auto previous = weft::set_default_resource<weft::DeviceSpace>(scratch);
    const weft::Index found = weft::compare(actual, expected).mismatches();
    weft::set_default_resource<weft::DeviceSpace>(previous);
    weft::check(found == mismatches, "compare found {} mismatches instead of {}", found, mismatches);
    table.add(std::format("compare {} {}, {} ({} bytes of device scratch)", to_string(weft::data_type_of<T>), layout,
                          name, scratch.statistics().peak_live_bytes),
              weft::measure({.bytes = 2 * bytes}, [&] { return weft::compare(actual, expected); }), read);
  };
  add("equal", 1, 0);
  add("close", 1.0000005F, 0);
  add("half wrong", 1, 0.5F);
  add("all wrong", 1, 1);
}

} // namespace

int main(int argc, char** argv) {
  bool json = false;
  return benchmarks::run(
      argc, argv, "Compares tensors, as a share of a sum's bandwidth.", {{"--json", &json, "Print JSON"}}, [&] {
        weft::TimingTable table;
        time_comparisons<float>(weft::Layout{weft::Extent{16384, 16384}}, table);
        time_comparisons<float>(weft::Layout{weft::Extent{16383, 16385}}, table);
        time_comparisons<float>(weft::Layout{weft::Extent{620, 541, 803}}, table);
        time_comparisons<float>(weft::Layout{weft::Extent{334, 256, 56, 56}}, table);
        time_comparisons<float>(weft::Layout{weft::Extent{4194304, 64}}, table);
        time_comparisons<float>(weft::Layout{weft::Extent{89478485, 3}}, table);
        time_comparisons<float>(weft::Layout{weft::Extent{16383, 16385}, weft::PackedLeftLayout{}}, table);
        time_comparisons<weft::Half>(weft::Layout{weft::Extent{32767, 16385}}, table);
        std::cout << (json ? table.json() : table.text());
      });
}
