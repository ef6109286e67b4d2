#include "options.hpp"

namespace binding {

Fields::Fields(nb::handle source) {
  left_.update(nb::isinstance<nb::dict>(source) ? nb::borrow(source) : nb::object{source.attr("__dict__")});
}

nb::object Fields::take(const char* name) {
  if (left_.size() > 0)
    known_.emplace_back(name);
  return left_.attr("pop")(name, nb::none());
}

void Fields::finish() const {
  if (left_.size() > 0)
    call_python("weft._options", "refuse_unknown", left_, known_);
}

bool Fields::assign(const char* /*name*/, nb::handle given, DataType& option) {
  option = type_named(given);
  return true;
}

bool Fields::assign(const char* /*name*/, nb::handle given, Seconds& option) {
  double seconds = 0;
  const bool is_number = nb::try_cast(given, seconds);
  option = Seconds{seconds};
  return is_number;
}

bool Fields::assign(const char* /*name*/, nb::handle given, weft::BlockShape& option) {
  std::vector<Index> block;
  if (!nb::try_cast(given, block))
    return false;
  weft::check(block.size() == 2, "the block {} must be its rows and its length", block);
  option = {block[0], block[1]};
  return true;
}

bool Fields::assign(const char* /*name*/, nb::handle given, std::optional<std::vector<Index>>& option) {
  Index one = 0;
  if (!nb::try_cast(given, one))
    return nb::try_cast(given, option);
  option = std::vector{one};
  return true;
}

bool Fields::assign(const char* name, nb::handle given, weft::NumberFormat& option) {
  option.is_named = true;
  if (own_class_of(given) != "NumberFormat")
    return assign(name, given, option.type);
  Fields{given}
      .read("type", option.type)
      .read("digits", option.digits)
      .read("rounding", option.rounding)
      .read("terms_per_step", option.terms_per_step)
      .finish();
  return true;
}

bool Fields::assign(const char* /*name*/, nb::handle given, weft::Precision& option) {
  if (own_class_of(given) != "Precision")
    return false;
  option = options_from<weft::Precision>(given);
  return true;
}

std::size_t Fields::choice(const char* name, nb::handle given, std::span<const std::string_view> names) {
  const std::string text = nb::str(given).c_str();
  const auto found = std::ranges::find(names, text);
  std::string all;
  for (const std::string_view one : names)
    all.append(all.empty() ? "" : ", ").append(one);
  weft::check(found != names.end(), "{} must be one of {}, not {}", name, all, text);
  return static_cast<std::size_t>(found - names.begin());
}

/// A test holds the dataclasses and the stubs, which type checkers need to see, to these.
void bind_options(nb::module_& module) {
  module.def("option_defaults", [] {
    nb::dict all;
    all["Seed"] = python_fields(weft::Seed{});
    all["Uniform"] = python_fields(weft::Uniform{});
    all["Normal"] = python_fields(weft::Normal{});
    all["UniformInteger"] = python_fields(weft::UniformInteger{});
    all["Bernoulli"] = python_fields(weft::Bernoulli{});
    all["EdgeValues"] = python_fields(weft::EdgeValues{});
    all["Precision"] = python_fields(weft::Precision{});
    all["Tolerance"] = python_fields(weft::Tolerance{});
    all["WholeTensor"] = python_fields(weft::WholeTensor{});
    all["QuantFormat"] = python_fields(weft::QuantFormat<void>{});
    all["QuantOptions"] = python_fields(weft::QuantOptions{});
    all["TopKOptions"] = python_fields(weft::TopKOptions{});
    all["GuardOptions"] = python_fields(weft::GuardOptions{});
    all["ShapeOptions"] = python_fields(weft::ShapeOptions<1>{});
    all["TimerOptions"] = python_fields(weft::TimerOptions{});
    all["TransformOptions"] = python_fields(weft::TransformOptions{});
    return all;
  });
  module.def("enumerations", [] {
    return std::vector{python_type<weft::Rounding>(), python_type<weft::ScaleRule>(), python_type<weft::Packing>(),
                       python_type<weft::ScaleLayout>(), python_type<weft::Ties>()};
  });
}

} // namespace binding
