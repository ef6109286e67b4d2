#include <map>

#include "options.hpp"

namespace binding {
namespace {

using namespace nb::literals;
using core::DynamicComparison;
using LaterView = std::function<DynamicView()>;

struct QuantizedComparison : core::BlockDifferences {
  [[nodiscard]] bool passed() const { return BlockDifferences::passed; }
  [[nodiscard]] std::string report() const { return BlockDifferences::report; }
};

using RunComparison = core::DynamicRunComparison;

/// The options of one call, by the names of their classes.
class Options {
public:
  explicit Options(const nb::args& options) {
    for (const nb::handle option : options)
      if (const std::string kind = own_class_of(option); kind.empty())
        refuse_type("an option of compare", nullptr, option);
      else if (!by_class_.emplace(kind, option).second)
        throw nb::type_error(("compare takes at most one " + kind).c_str());
  }

  std::optional<Fields> take(const char* kind) {
    const nb::handle option = take_object(kind);
    return option.is_none() ? std::optional<Fields>{} : std::optional<Fields>{std::in_place, option};
  }

  template <class Option>
  void take(const char* kind, std::optional<Option>& option) {
    if (const nb::handle given = take_object(kind); !given.is_none())
      option = options_from<Option>(given);
  }

  nb::handle take_object(const char* kind) {
    const auto node = by_class_.extract(kind);
    return node ? node.mapped() : nb::none();
  }

  [[nodiscard]] bool has_only(std::initializer_list<const char*> kinds) const {
    return std::cmp_equal(std::ranges::count_if(kinds, [&](const char* kind) { return by_class_.contains(kind); }),
                          by_class_.size());
  }

  void finish() const {
    if (!by_class_.empty())
      refuse_type("an option of compare", nullptr, by_class_.begin()->second);
  }

private:
  std::map<std::string, nb::handle> by_class_;
};

QuantizedComparison compare_codes(const QuantizedTensor& actual, const QuantizedTensor& expected, Options& options) {
  weft::check(actual.owners[0].device == expected.owners[0].device, "actual and expected must be on one device");
  Call call{actual.owners[0].device};
  std::optional<Fields> tie = options.take("EitherTie");
  const auto source = tie ? call.take_operand(tie->take("values"), "EitherTie") : nullptr;
  weft::check(call.device() == actual.owners[0].device, "the values of EitherTie must be on the device of the codes");
  const bool by_bits = options.take("Bitwise").has_value();
  QuantizedComparison result;
  call.run([&] {
    result = {core::compare_blocks(call.executor(), actual.parts, expected.parts,
                                   source ? source().values : std::nullopt, by_bits)};
  });
  return result;
}

DynamicComparison compare_values(nb::handle actual_side, nb::handle expected_side, Options& options) {
  Call call;
  core::CompareCall asked;
  const LaterView actual = call.take_values(actual_side, "actual");
  LaterView expected;
  LaterView bounds;
  LaterView mask;
  LaterView baseline;
  options.take("Tolerance", asked.tolerance);
  options.take("UsualTolerance", asked.usual_tolerance);
  options.take("WholeTensor", asked.whole);
  asked.by_bits = options.take("Bitwise").has_value();
  asked.matching_nans = options.take("MatchingNans").has_value();
  if (auto given = options.take("Bounds"))
    bounds = call.take_values(given->read("matching_nans", asked.matching_nans).take("tensor"), "Bounds");
  if (auto given = options.take("Mask"))
    mask = call.take_values(given->take("tensor"), "Mask");
  if (auto given = options.take("NoWorseThan"))
    baseline = call.take_values(given->read("factor", asked.factor).take("baseline"), "baseline");
  if (auto given = options.take("AxisNames"))
    given->read("names", asked.axis_names);
  OwnedShard shard{options.take_object("Shard")};
  options.finish();

  const Reference* const reference =
      nb::isinstance<Reference>(expected_side) ? &nb::cast<const Reference&>(expected_side) : nullptr;
  if (reference != nullptr)
    call.join(reference->device);
  else
    expected = call.take_values(expected_side, "expected");
  const core::CriterionCounts counts{asked.tolerance ? 1 : 0, asked.by_bits ? 1 : 0,
                                     (bounds ? 1 : 0) + (baseline || reference != nullptr ? 1 : 0)};
  try {
    core::check_criteria(counts);
  } catch (const weft::Error& error) { // in C++, such a call does not compile
    throw nb::type_error(error.what());
  }

  DynamicComparison result;
  call.run([&] {
    asked.actual = actual();
    if (reference != nullptr)
      asked.set_expected(core::readable_reference(call.executor(), reference->result));
    else
      asked.expected = expected();
    for (const auto& [given, view] :
         {std::pair{&bounds, &asked.bounds}, {&mask, &asked.mask}, {&baseline, &asked.baseline}})
      if (*given)
        *view = (*given)();
    asked.set_shard(shard.of(asked.actual.shape));
    result = asked.run(call.executor());
  });
  return result;
}

nb::object compare(nb::handle actual, nb::handle expected, const nb::args& given) {
  Options options{given};
  if (nb::isinstance<QuantizedTensor>(actual) && nb::isinstance<QuantizedTensor>(expected) &&
      options.has_only({"EitherTie", "Bitwise", "MatchingNans"}))
    return nb::cast(
        compare_codes(nb::cast<const QuantizedTensor&>(actual), nb::cast<const QuantizedTensor&>(expected), options));
  return nb::cast(compare_values(actual, expected, options));
}

weft::TopKComparison compare_top_k(nb::handle indices, nb::handle scores, const nb::kwargs& keywords) {
  const auto options = options_from<weft::TopKOptions>(keywords);
  Call call;
  const auto chosen = call.take_operand(indices, "indices");
  const auto all = call.take_operand(scores, "scores");
  weft::TopKComparison result;
  call.run([&] { result = core::compare_top_k(call.executor(), chosen(), all(), options); });
  return result;
}

RunComparison compare_runs(nb::handle object, const nb::callable& run, int runs) {
  Call call;
  const Tensor output = call.take(object, "output", Use::write);
  RunComparison result;
  call.run([&] {
    const auto run_in_python = [&] {
      const WithGil held;
      run();
    };
    result = core::compare_runs(call.executor(), output.view, {}, run_in_python, runs);
  });
  return result;
}

nb::object mismatch_of(const DynamicComparison& comparison, const auto& listed) {
  std::vector<Index> shape;
  shape.reserve(comparison.axes_.size());
  for (const auto& axis : comparison.axes_)
    shape.push_back(axis.length);
  std::vector<Index> index(shape.size());
  core::split_position(listed.position, shape.data(), index.size(), index.data());
  return call_python("weft", "Mismatch", tuple_of(index), listed.actual, listed.expected, listed.error);
}

void bind_statistics(nb::module_& module) {
  using All = weft::ErrorStatistics;
  nb::class_<All>(module, "ErrorStatistics")
      .def_ro("compared", &All::compared)
      .def_ro("mismatches", &All::mismatches)
      .def_ro("actual_nans", &All::actual_nans)
      .def_ro("expected_nans", &All::expected_nans)
      .def_ro("actual_infinities", &All::actual_infinities)
      .def_ro("expected_infinities", &All::expected_infinities)
      .def_ro("largest_absolute_error", &All::largest_absolute_error)
      .def_ro("largest_relative_error", &All::largest_relative_error)
      .def_ro("largest_expected", &All::largest_expected)
      .def_prop_ro("relative_norm_error", &All::relative_norm_error)
      .def_prop_ro("ulp_histogram", [](const All& all) { return tuple_of(all.ulp_histogram); });
}

} // namespace

void bind_compare(nb::module_& module) {
  bind_statistics(module);
  using Result = DynamicComparison;
  bind_verdict<Result>(module, "Comparison")
      .def_prop_ro("conclusive", &Result::conclusive)
      .def_prop_ro("least_failing_scale", &Result::least_failing_scale)
      .def_prop_ro("picture", &Result::picture)
      .def("_repr_svg_", &Result::picture)
      .def(
          "merge", [](Result& result, const Result& other) { result.merge(other); }, "other"_a)
      .def_prop_ro("statistics", [](const Result& result) { return result.core_.statistics; })
      .def_prop_ro("compared", [](const Result& result) { return result.core_.statistics.compared; })
      .def_prop_ro("mismatches", [](const Result& result) { return result.core_.statistics.mismatches; })
      .def_prop_ro("share_of_allowance", [](const Result& result) { return result.core_.share_of_allowance; })
      .def_prop_ro("worst_mismatch",
                   [](const Result& result) {
                     return !result.core_.first.empty() ? mismatch_of(result, result.core_.worst) : nb::none();
                   })
      .def_prop_ro("first_mismatches",
                   [](const Result& result) {
                     nb::list all;
                     for (const auto& listed : result.core_.first)
                       all.append(mismatch_of(result, listed));
                     return all;
                   })
      .def_prop_ro("bounding_box", [](const Result& result) {
        std::vector<Index> first;
        std::vector<Index> last;
        for (const auto& axis : result.axes_) {
          first.push_back(axis.first);
          last.push_back(axis.last);
        }
        return !result.core_.first.empty() ? nb::object{nb::make_tuple(tuple_of(first), tuple_of(last))} : nb::none();
      });
  bind_verdict<QuantizedComparison>(module, "QuantizedComparison")
      .def_ro("scale_mismatches", &QuantizedComparison::scales)
      .def_ro("code_mismatches", &QuantizedComparison::codes)
      .def_ro("accepted_ties", &QuantizedComparison::ties)
      .def_ro("first_blocks", &QuantizedComparison::first_blocks);
  bind_verdict<weft::TopKComparison>(module, "TopKComparison")
      .def_ro("lines", &weft::TopKComparison::lines)
      .def_ro("wrong_lines", &weft::TopKComparison::wrong_lines);
  bind_verdict<RunComparison>(module, "RunComparison")
      .def_ro("runs", &RunComparison::runs)
      .def_ro("varying_runs", &RunComparison::varying_runs)
      .def_ro("elements", &RunComparison::elements);
  module.def("compare", compare, "actual"_a.none(), "expected"_a.none(), "options"_a);
  module.def("compare_top_k", compare_top_k, "indices"_a.none(), "scores"_a.none(), "options"_a);
  module.def("compare_runs", compare_runs, "output"_a.none(), "run"_a, "runs"_a = 10);
}

} // namespace binding
