#include "options.hpp"

namespace binding {
namespace {

using namespace nb::literals;
using weft::Timing;

/// Returns a function that takes the GIL to call a Python one, which the caller keeps alive.
template <class... Arguments>
std::function<void(Arguments...)> calling(nb::handle function, const char* name) {
  if (function.is_none())
    return {};
  if (PyCallable_Check(function.ptr()) == 0)
    refuse_type(name, "a function", function);
  return [function](Arguments... arguments) {
    const WithGil held;
    function(python_seed(arguments)...);
  };
}

/// A stream's handle is 0 for the default stream.
template <class Work>
Timing on_executor(int device, std::uintptr_t handle, const Work& work) {
  if (device != cpu)
    share_memory_of(device);
  const WithoutGil released;
  if (device == cpu)
    return work(weft::Cpu{});
  if (handle == 0)
    return work(weft::default_stream(device));
  const weft::Stream stream = borrowed_stream(handle, device);
  return work(weft::StreamRef{stream});
}

/// `check` returns None, or the report of its failure.
Timing measure(const nb::callable& call, nb::handle device, std::uintptr_t stream, const nb::dict& keywords) {
  weft::TimerOptions options;
  Fields given{keywords};
  given.read_all(options);
  if (options.graph)
    throw nb::type_error("there is no option graph");

  weft::TimerSteps steps{.set_up = calling<>(given.take("set_up"), "set_up"),
                         .refresh = calling<weft::Seed>(given.take("refresh"), "refresh")};
  const int timed_device = device_named(device);
  Call borrower{timed_device};
  if (const nb::object inputs = given.take("inputs"); !inputs.is_none()) {
    if (!nb::isinstance<nb::list>(inputs) && !nb::isinstance<nb::tuple>(inputs))
      refuse_type("inputs", "a list of tensors", inputs);
    for (const nb::handle input : inputs)
      steps.inputs.emplace_back(borrower.take(input, "inputs").view);
  }
  weft::check(borrower.device() == timed_device, "inputs are on a GPU, but device is the cpu");
  if (const nb::object check = given.take("check"); calling<>(check, "check"))
    steps.check.failure = [function = nb::handle{check}] {
      const WithGil held;
      return nb::cast<std::optional<std::string>>(function());
    };
  given.finish();
  return on_executor(timed_device, stream, [&, timed = calling<>(call, "call")](const auto& executor) {
    return weft::measure(executor, options, steps, timed);
  });
}

} // namespace

void bind_timer(nb::module_& module) {
  nb::class_<Timing>(module, "Timing")
      .def_prop_ro("median", [](const Timing& timing) { return timing.median.count(); })
      .def_ro("spread", &Timing::spread)
      .def_ro("repeats", &Timing::repeats)
      .def_ro("bytes", &Timing::bytes)
      .def_ro("flops", &Timing::flops)
      .def_ro("beats_hardware", &Timing::beats_hardware)
      .def_ro("samples", &Timing::samples)
      .def_ro("warnings", &Timing::warnings)
      .def_prop_ro("gigabytes_per_second", &Timing::gigabytes_per_second)
      .def_prop_ro("flops_per_second", &Timing::flops_per_second)
      .def(
          "quantile", [](const Timing& timing, double share) { return timing.quantile(share).count(); }, "share"_a)
      .def("is_limited_by_compute", &Timing::is_limited_by_compute, "ceiling"_a)
      .def("share_of", &Timing::share_of, "ceiling"_a)
      .def("__repr__", [](const Timing& timing) {
        return nb::str("Timing({:.4g} s, spread {:.1%}, {} repeats)")
            .format(timing.median.count(), timing.spread, timing.repeats);
      });

  using Table = weft::TimingTable;
  nb::class_<Table>(module, "TimingTable")
      .def(nb::init<>())
      .def(
          "add",
          [](Table& table, const std::string& name, const Timing& timing, const std::optional<Timing>& ceiling) {
            ceiling ? table.add(name, timing, *ceiling) : table.add(name, timing);
          },
          "name"_a, "timing"_a, "ceiling"_a = nb::none())
      .def(
          "add",
          [](Table& table, const nb::dict& parameters, const Timing& timing) {
            weft::SweepPoint point;
            for (const auto [name, value] : parameters)
              point.values.emplace_back(nb::str(name).c_str(),
                                        nb::isinstance<nb::int_>(value)     ? weft::SweepValue{nb::cast<Index>(value)}
                                        : nb::isinstance<nb::float_>(value) ? weft::SweepValue{nb::cast<double>(value)}
                                                                            : weft::SweepValue{nb::str(value).c_str()});
            table.add(point, timing);
          },
          "name"_a, "timing"_a)
      .def_prop_ro("text", &Table::text)
      .def_prop_ro("json", &Table::json)
      .def_prop_ro("csv", &Table::csv)
      .def_prop_ro("picture", &Table::picture)
      .def("__repr__", &Table::text);

  module.def("measure", measure);
  module.def("measure_ceiling", [](std::size_t bytes, bool cold_cache, nb::handle device) {
    return on_executor(device_named(device), 0,
                       [&](const auto& executor) { return weft::measure_ceiling(bytes, cold_cache, executor); });
  });
}

} // namespace binding
