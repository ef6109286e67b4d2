// Converting copies, comparisons, random fills and guard checks on common and rare element types, beside a memcpy.
#include "support/arguments.hpp"

#include <chrono>
#include <complex>
#include <cstdint>
#include <format>
#include <iostream>
#include <string>
#include <type_traits>
import weft;

namespace {

using weft::BFloat16;
using weft::Float8E4M3;
using weft::Half;

template <class T>
std::string name_of() {
  return to_string(weft::data_type_of<T>);
}

template <weft::Executor On, class Space>
class TypeTimer {
public:
  TypeTimer(const On& executor, weft::Index count) : executor_{executor}, shape_{count} {}

  template <class From, class To>
  void copy() {
    const auto from = values<From>();
    Row<To> to{shape_};
    add(std::format("copy {} to {}", name_of<From>(), name_of<To>()), sizeof(From) + sizeof(To),
        [&] { weft::copy_tensor(from, to); });
  }

  template <class A, class E>
  void compare() {
    const auto expected = values<E>();
    Row<A> actual{shape_};
    weft::copy_tensor(expected, actual);
    add(std::format("compare {} with {}", name_of<A>(), name_of<E>()), sizeof(A) + sizeof(E),
        [&] { return weft::compare(actual, expected); });
  }

  template <class T>
  void compare_with_bounds() {
    const auto actual = values<T>();
    const auto expected = values<double>();
    const auto bounds = values<double>();
    add(std::format("compare {} with a reference", name_of<T>()), sizeof(T) + 2 * sizeof(double),
        [&] { return weft::compare(actual, expected, weft::Bounds{bounds}); });
  }

  void compare_with_mask() {
    const auto actual = values<float>();
    const auto expected = values<float>();
    const auto mask = values<std::uint8_t>();
    add("compare float32 under a mask", 2 * sizeof(float) + 1,
        [&] { return weft::compare(actual, expected, weft::Mask{mask}); });
  }

  template <class T>
  void fill(const char* name, const auto& distribution) {
    Row<T> row{shape_};
    add(std::format("{} {}", name, name_of<T>()), sizeof(T),
        [&] { weft::fill_random(row, distribution, weft::Seed{1}); });
  }

  template <class T>
  void guards() {
    weft::GuardedTensor<T, 1, Space> guarded{"guarded", shape_};
    add(std::format("rearm {}", name_of<T>()), sizeof(T), [&] { guarded.rearm(); });
    weft::copy_tensor(values<T>(), guarded);
    add(std::format("check_guards {}", name_of<T>()), sizeof(T), [&] { return guarded.check_guards(); });
  }

  weft::TimingTable table;

private:
  template <class T>
  using Row = weft::Tensor<T, 1, Space>;

  /// The same whole numbers in every type.
  template <class T>
  [[nodiscard]] Row<T> values() const {
    Row<T> row{shape_};
    weft::fill_random(row, weft::UniformInteger{1, 8}, weft::Seed{1});
    return row;
  }

  void add(const std::string& name, std::size_t element_bytes, const auto& call) {
    const std::size_t bytes = element_bytes * shape_[0];
    table.add(name, weft::measure(executor_, {.bytes = bytes, .time_limit = std::chrono::milliseconds{300}}, call),
              weft::measure_ceiling(bytes, false, executor_));
  }

  On executor_;
  weft::Extent<1> shape_;
};

template <class Space>
weft::TimingTable time_types(const weft::Executor auto& executor, weft::Index count) {
  TypeTimer<std::remove_cvref_t<decltype(executor)>, Space> timer{executor, count};
  timer.template copy<float, Half>();
  timer.template copy<BFloat16, float>();
  timer.template copy<Half, BFloat16>();
  timer.template copy<float, Float8E4M3>();
  timer.template copy<Float8E4M3, BFloat16>();
  timer.template copy<double, Half>();
  timer.template copy<Float8E4M3, Half>();
  timer.template copy<std::int32_t, float>();
  timer.template copy<std::int64_t, std::int8_t>();
  timer.template compare<float, float>();
  timer.template compare<BFloat16, BFloat16>();
  timer.template compare<Half, float>();
  timer.template compare<std::int32_t, std::int32_t>();
  timer.template compare<double, double>();
  timer.template compare<float, double>();
  timer.template compare<Float8E4M3, Float8E4M3>();
  timer.template compare<std::int8_t, std::int8_t>();
  timer.template compare<std::int64_t, std::int64_t>();
  timer.template compare<std::int16_t, std::int16_t>();
  timer.template compare<std::complex<float>, std::complex<float>>();
  timer.template compare_with_bounds<float>();
  timer.template compare_with_bounds<Half>();
  timer.compare_with_mask();
  timer.template fill<float>("uniform", weft::Uniform{});
  timer.template fill<double>("uniform", weft::Uniform{});
  timer.template fill<BFloat16>("normal", weft::Normal{});
  timer.template fill<Float8E4M3>("normal", weft::Normal{});
  timer.template fill<std::int8_t>("integer", weft::UniformInteger{-100, 100});
  timer.template fill<bool>("Bernoulli", weft::Bernoulli{});
  timer.template fill<float>("edge", weft::EdgeValues{});
  timer.template guards<float>();
  timer.template guards<Half>();
  return timer.table;
}

} // namespace

int main(int argc, char** argv) {
  bool json = false;
  bool cpu = false;
  return benchmarks::run(argc, argv, "Times the library's own kernels on many element types, as a share of a memcpy.",
                         {{"--json", &json, "Print JSON"}, {"--cpu", &cpu, "Run on the Cpu"}}, [&] {
                           const weft::Index count = weft::Index{1} << (cpu || weft::Gpu::is_emulated ? 23 : 28);
                           const weft::TimingTable table =
                               cpu ? time_types<weft::HostSpace>(weft::Cpu{}, count)
                                   : time_types<weft::DeviceSpace>(weft::current_stream(), count);
                           std::cout << (json ? table.json() : table.text());
                         });
}
