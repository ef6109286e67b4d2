#include <map>

#include "binding.hpp"

namespace binding {
namespace {

using namespace nb::literals;
using core::DynamicComparison;
using LaterView = std::function<DynamicView()>;

struct QuantizedComparison : core::BlockDifferences {
  [[nodiscard]] bool passed() const { return BlockDifferences::passed; }
  [[nodiscard]] std::string report() const { return BlockDifferences::report; }
};

struct RunComparison {
  int runs;
  int varying_runs;
  DynamicComparison elements;

  [[nodiscard]] bool passed() const { return varying_runs == 0; }
  [[nodiscard]] std::string report() const { return core::runs_report(runs, varying_runs, elements.report()); }
};

DynamicView broadcast(const DynamicView& view, const std::vector<Index>& shape, const char* name) {
  weft::check(!core::is_complex(view.type.value()), "the tensor of {} must be real", name);
  weft::check(core::broadcasts_to(view.shape, shape), "the {} of shape {} does not broadcast to {}", name, view.shape,
              shape);
  return view.as_strided(shape, core::broadcast_strides(view.shape, view.strides, shape.size()));
}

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
    return option.is_none() ? std::nullopt : std::optional{Fields{option}};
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
  QuantizedComparison result;
  call.run([&] {
    result = {
        core::compare_blocks(call.stream(), actual.parts, expected.parts, source ? source().values : std::nullopt)};
  });
  return result;
}

DynamicComparison compare_values(nb::handle actual_side, nb::handle expected_side, Options& options) {
  Call call;
  core::DynamicCriteria criteria;
  const LaterView actual = call.take_values(actual_side, "actual");
  LaterView expected;
  LaterView bounds;
  LaterView mask;
  LaterView baseline;
  std::vector<std::string> names;
  if (auto given = options.take("Tolerance")) {
    weft::Tolerance& tolerance = criteria.tolerance.emplace();
    given->read("absolute", tolerance.absolute)
        .read("relative", tolerance.relative)
        .read("ulps", tolerance.ulps)
        .read("matching_nans", tolerance.matching_nans);
  }
  if (auto given = options.take("Bounds"))
    bounds = call.take_values(given->read("matching_nans", criteria.matching_nans).take("tensor"), "Bounds");
  if (auto given = options.take("Mask"))
    mask = call.take_values(given->take("tensor"), "Mask");
  if (auto given = options.take("NoWorseThan"))
    baseline = call.take_values(given->read("factor", criteria.factor).take("baseline"), "baseline");
  if (auto given = options.take("WholeTensor")) {
    weft::WholeTensor& whole = criteria.whole.emplace();
    given->read("relative_norm_error", whole.relative_norm_error)
        .read("cosine", whole.cosine)
        .read("mismatch_share", whole.mismatch_share);
  }
  if (auto given = options.take("AxisNames"))
    given->read("names", names);
  criteria.axis_names.assign(names.begin(), names.end());
  criteria.by_bits = options.take("Bitwise").has_value();
  OwnedShard shard{options.take_object("Shard")};
  options.finish();

  const bool is_reference = nb::isinstance<Reference>(expected_side);
  if (criteria.by_bits ? criteria.tolerance || bounds || baseline || is_reference
                       : bounds && (baseline || is_reference))
    throw nb::type_error(
        "compare takes Bitwise alone, or at most one Tolerance and one Bounds, Reference or NoWorseThan");
  if (is_reference) {
    const auto& reference = nb::cast<const Reference&>(expected_side);
    call.join(reference.device);
    expected = [&reference] { return reference.result.values(); };
    if (!baseline) {
      criteria.bounds = reference.result.bounds();
      criteria.reference = reference.result.extras();
    }
  } else {
    expected = call.take_values(expected_side, "expected");
  }

  std::optional<DynamicComparison> result;
  call.run([&] {
    const DynamicView a = actual();
    const DynamicView e = expected();
    weft::check(!criteria.by_bits || a.type == e.type, "only tensors of one type can have the same bits");
    weft::check(names.empty() || names.size() == a.rank(), "AxisNames has {} names for the shape {}", names.size(),
                a.shape);
    if (bounds)
      criteria.bounds = broadcast(bounds(), a.shape, "Bounds");
    if (mask)
      criteria.mask = broadcast(mask(), a.shape, "Mask");
    if (baseline)
      criteria.baseline = baseline();
    result.emplace(call.stream(), a, e, shard.of(a.shape), criteria);
  });
  return result.value();
}

nb::object compare(nb::handle actual, nb::handle expected, const nb::args& given) {
  Options options{given};
  if (nb::isinstance<QuantizedTensor>(actual) && nb::isinstance<QuantizedTensor>(expected) &&
      options.has_only({"EitherTie", "Bitwise"}))
    return nb::cast(
        compare_codes(nb::cast<const QuantizedTensor&>(actual), nb::cast<const QuantizedTensor&>(expected), options));
  return nb::cast(compare_values(actual, expected, options));
}

weft::TopKComparison compare_top_k(nb::handle indices, nb::handle scores, const nb::kwargs& keywords) {
  weft::TopKOptions options;
  Fields{keywords}
      .read("axis", options.axis)
      .read("largest", options.largest)
      .read("sorted", options.sorted)
      .read("tolerance", options.tolerance)
      .finish();
  Call call;
  const auto chosen = call.take_operand(indices, "indices");
  const auto all = call.take_operand(scores, "scores");
  weft::TopKComparison result;
  call.run([&] { result = core::compare_top_k(call.stream(), chosen(), all(), options); });
  return result;
}

RunComparison compare_runs(nb::handle object, const nb::callable& run, int runs) {
  Call call;
  const Tensor output = call.take(object, "output", Use::write);
  std::optional<RunComparison> result;
  call.run([&] {
    const core::Runs found = core::repeat_runs(
        call.stream(), output.view,
        [&] {
          const nb::gil_scoped_acquire held;
          run();
        },
        runs);
    core::DynamicCriteria by_bits;
    by_bits.by_bits = true;
    result = {runs,
              found.varying,
              {call.stream(), found.varied.view(), found.first.view(), OwnedShard{}.of(output.view.shape), by_bits}};
  });
  return result.value();
}

nb::object mismatch_of(const DynamicComparison& comparison, const auto& listed) {
  std::vector<Index> index(comparison.shape.size());
  core::split_position(listed.position, comparison.shape.data(), index.size(), index.data());
  return nb::module_::import_("weft").attr("Mismatch")(tuple_of(index), listed.actual, listed.expected, listed.error);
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
      .def_prop_ro("picture", &Result::picture)
      .def("_repr_svg_", &Result::picture)
      .def("merge", &Result::merge, "other"_a)
      .def_prop_ro("statistics", [](const Result& result) { return result.core.statistics; })
      .def_prop_ro("compared", [](const Result& result) { return result.core.statistics.compared; })
      .def_prop_ro("mismatches", [](const Result& result) { return result.core.statistics.mismatches; })
      .def_prop_ro("share_of_allowance", [](const Result& result) { return result.core.share_of_allowance; })
      .def_prop_ro("worst_mismatch",
                   [](const Result& result) {
                     return result.core.statistics.mismatches > 0 ? mismatch_of(result, result.core.worst) : nb::none();
                   })
      .def_prop_ro("first_mismatches",
                   [](const Result& result) {
                     nb::list all;
                     for (const auto& listed : result.core.first)
                       all.append(mismatch_of(result, listed));
                     return all;
                   })
      .def_prop_ro("bounding_box", [](const Result& result) {
        std::vector<Index> first;
        std::vector<Index> last;
        for (const auto& axis : result.axes) {
          first.push_back(axis.first);
          last.push_back(axis.last);
        }
        return result.core.statistics.mismatches > 0 ? nb::object{nb::make_tuple(tuple_of(first), tuple_of(last))}
                                                     : nb::none();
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
