// The noisy runs of `weft.reference`. Python runs the function's operations.
#include "options.hpp"

namespace binding {
namespace {

using namespace nb::literals;
using core::Deviation, core::NoisyOperation, core::NoisyRun;

/// Packed elements of another library, and the stream on which that works with them. A function has thousands of
/// operations, and DLPack and a wait would take longer than most do.
struct Place {
  std::uintptr_t address;
  std::size_t count;
  int device;
  std::uintptr_t stream;

  void queue(const std::function<void(core::DynamicExecutor, std::span<double>)>& work) const {
    const std::span values{reinterpret_cast<double*>(address), count};
    if (device == cpu) {
      const WithoutGil released;
      return work(weft::Cpu{}, values);
    }
    const Visit visit;
    const weft::ScopedDevice scope{device};
    if (stream == 0)
      return work(weft::default_stream(device), values);
    const weft::Stream callers = borrowed_stream(stream, device);
    work(weft::StreamRef{callers}, values);
  }
};

weft::Precision precision_of(nb::handle given) {
  if (!given.is_none() && own_class_of(given) != "Precision")
    refuse_type("precision", "a Precision", given);
  return given.is_none() ? weft::Precision{} : options_from<weft::Precision>(given);
}

struct FunctionResult {
  core::FunctionResult gathered;
  int device;
};

void make_result(FunctionResult* self, nb::handle exact, nb::handle type, nb::handle precision) {
  Call call;
  const Tensor values = call.take(exact, "a result");
  const auto [own_type, arithmetic] = std::pair{type_named(type), precision_of(precision)};
  call.run([&] { new (self) FunctionResult{{call.executor(), values.view, own_type, arithmetic}, call.device()}; });
}

void bind_run(nb::module_& module) {
  nb::class_<NoisyRun>(module, "NoisyRun")
      .def(
          "__init__",
          [](NoisyRun* self, nb::handle given_seed, int run, nb::handle narrowest, nb::handle precision) {
            const weft::Seed seed = seed_of(given_seed);
            new (self) NoisyRun{seed.value + seed.sequence * 0x9e37'79b9'7f4a'7c15, run, type_named(narrowest),
                                precision_of(precision)};
          },
          "seed"_a.none(), "run"_a, "narrowest"_a, "precision"_a.none())
      .def("constant", &NoisyRun::constant)
      .def("spreads_per_sum", &NoisyRun::spreads_per_sum)
      .def("find_spreads",
           [](const NoisyRun& run, const NoisyOperation& operation, const Place& sums, std::uintptr_t squares,
              std::uintptr_t terms, std::uintptr_t spreads) {
             sums.queue([&](core::DynamicExecutor executor, std::span<double> values) {
               run.find_spreads(executor, operation, values, reinterpret_cast<const double*>(squares),
                                reinterpret_cast<const double*>(terms), reinterpret_cast<Deviation*>(spreads));
             });
           })
      .def("round",
           [](const NoisyRun& run, std::uint64_t key, const NoisyOperation& operation, const Place& place,
              std::uintptr_t spreads) {
             place.queue([&](core::DynamicExecutor executor, std::span<double> values) {
               run.round(executor, key, operation, values, reinterpret_cast<const Deviation*>(spreads));
             });
           })
      .def("disturb", [](const NoisyRun& run, std::uint64_t key, const NoisyOperation& like, const Place& place) {
        place.queue([&](core::DynamicExecutor executor, std::span<double> values) {
          run.disturb(executor, key, like.type, like.terms, values);
        });
      });
}

} // namespace

void bind_function_noise(nb::module_& module) {
  module.attr("noisy_runs") = core::noisy_runs;
  module.attr("loud_runs") = core::loud_runs;
  nb::class_<Place>(module, "Place").def(nb::init<std::uintptr_t, std::size_t, int, std::uintptr_t>());
  nb::class_<NoisyOperation>(module, "NoisyOperation")
      .def(
          "__init__",
          [](NoisyOperation* self, nb::handle type, const std::string& summing, double terms,
             const std::string& factors) {
            new (self) NoisyOperation{type_named(type), magic_enum::enum_cast<core::Summing>(summing).value(), terms,
                                      magic_enum::enum_cast<core::Factors>(factors).value()};
          },
          "type"_a, "summing"_a, "terms"_a, "factors"_a = "any");
  bind_run(module);
  nb::class_<FunctionResult>(module, "FunctionResult")
      .def("__init__", make_result, "exact"_a, "type"_a, "precision"_a.none())
      .def("add_run",
           [](FunctionResult& result, int run, nb::handle given) {
             Call call{result.device};
             const Tensor values = call.take(given, "a result");
             call.run([&] { result.gathered.add_run(call.executor(), run, values.view); });
           })
      .def("finish", [](FunctionResult& result, const std::string& note) {
        const Call call{result.device};
        Reference reference{{}, result.device, "torch"};
        call.run([&] { reference.result = result.gathered.finish(call.executor(), note); });
        return reference;
      });
  module.def("noisy_values", [](const Reference& reference, int run) {
    const Call call{reference.device};
    std::optional<DynamicTensor> values;
    call.run([&] {
      values = run < core::noisy_runs ? core::noisy_values(call.executor(), *reference.result, run)
                                      : core::extreme_values(call.executor(), *reference.result, run % 2 == 0);
    });
    return Tensor{values.value(), reference.device};
  });
}

} // namespace binding
