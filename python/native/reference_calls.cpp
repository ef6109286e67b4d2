#include "reference_calls.hpp"

#include "tried_function.hpp"

#include <deque>

namespace binding {
namespace {

using namespace nb::literals;
using core::DynamicOperand;

/// The operands of a call.
class Operands {
public:
  explicit Operands(Call& call) : call_{call} {}

  void add(nb::handle operand, const char* name) { makers_.push_back(call_.take_operand(operand, name)); }
  void add_none() { makers_.emplace_back(); }

  /// For the work in `Call::run`.
  [[nodiscard]] std::vector<core::OptionalOperand> make() const {
    std::vector<core::OptionalOperand> operands;
    operands.reserve(makers_.size());
    for (const auto& maker : makers_)
      operands.push_back(maker ? core::OptionalOperand{maker()} : std::nullopt);
    return operands;
  }

private:
  Call& call_;
  std::vector<std::function<DynamicOperand()>> makers_;
};

bool may_be_none(const std::string& parameter) { return parameter.ends_with('?'); }
std::string name_of(const std::string& parameter) { return parameter.substr(0, parameter.find('?')); }

nb::object run_reference(const ReferenceSpelling& spelling, const ReferenceKind& kind,
                         std::span<const nb::handle> arguments, const nb::dict& keywords) {
  Call call;
  Operands operands{call};
  for (std::size_t number = 0; number < kind.operands; ++number)
    if (number >= arguments.size() || (arguments[number].is_none() && may_be_none(spelling.parameters[number])))
      operands.add_none();
    else
      operands.add(arguments[number], name_of(spelling.parameters[number]).c_str());
  for (std::size_t number = kind.operands; number < arguments.size(); ++number)
    keywords[name_of(spelling.parameters[number]).c_str()] = arguments[number];
  if (const char* const required = spelling.required_option.c_str();
      *required != 0 && keywords.attr("get")(required).is_none())
    throw nb::type_error(core::message("{} needs {}", {spelling.name, required}).c_str());

  std::vector<core::SharedReference> results(kind.results);
  std::vector<core::OptionalOperand> made;
  call.run([&] { made = operands.make(); });
  const auto step = kind.step(keywords, made.front().value().shape.size());
  call.run([&] { core::run_step(call.executor(), step.first, made, results.data()); });
  nb::list all;
  for (const core::SharedReference& result : results)
    all.append(Reference{result, call.device(), call.library()});
  return results.size() == 1 ? nb::object{all[0]} : nb::object{all};
}

std::string signature_of(const ReferenceSpelling& spelling, const ReferenceKind& kind) {
  std::string text = core::message("def {}(", {spelling.name});
  for (std::size_t number = 0; const std::string& parameter : spelling.parameters)
    text += name_of(parameter) +
            (number++ >= kind.operands
                 ? (may_be_none(parameter) ? ": int | Sequence[int] | None = None, " : ": Sequence[int], ")
             : may_be_none(parameter) ? ": TensorLike = None, "
                                      : ": TensorLike, ");
  text += "*";
  for (const auto& [name, type, value] : kind.options)
    if (std::ranges::find(spelling.parameters, name + "?") != spelling.parameters.end())
      continue;
    else if (name == spelling.required_option)
      text += core::message(", {}: {}", {name, type});
    else
      text += core::message(", {}: {}{} = {}", {name, type, value == "None" ? " | None" : "", value});
  return text + (kind.results == 1 ? ") -> Reference" : ") -> list[Reference]");
}

/// nanobind keeps only pointers to some of the texts.
const char* kept(std::string text) {
  static auto* const texts = new std::deque<std::string>;
  return texts->emplace_back(std::move(text)).c_str();
}

template <std::size_t>
using Handle = nb::handle;

template <std::size_t... Position>
void define_with(nb::module_& module, const ReferenceSpelling& spelling, const ReferenceKind& kind,
                 std::index_sequence<Position...> /*positions*/) {
  const auto argument = [](const std::string& parameter) {
    return nb::arg_v{nb::arg{kept(name_of(parameter))}.none(), may_be_none(parameter) ? nb::none() : nb::object{}};
  };
  module.def(
      spelling.name,
      [spelling, kind](Handle<Position>... arguments, const nb::kwargs& keywords) {
        return run_reference(spelling, kind, std::array{arguments...}, keywords);
      },
      argument(spelling.parameters[Position])..., "options"_a, nb::sig(kept(signature_of(spelling, kind))),
      spelling.docstring);
}

/// Returns the options for each spatial axis, and at least one. One integer stands for every axis.
template <class Options>
std::vector<Options> along_each_axis(const nb::dict& given, std::size_t rank) {
  const std::size_t spatial = std::max<std::size_t>(rank, 2) - 2;
  std::vector<Options> all(std::max<std::size_t>(spatial, 1));
  for (std::size_t axis = 0; axis < all.size(); ++axis) {
    nb::dict own;
    own.update(given);
    each_field(all[axis], [&]<class T>(const char* name, const T& /*field*/) {
      if (std::vector<Index> values;
          std::same_as<T, weft::Extent<1>> && own.contains(name) && nb::try_cast(own[name], values)) {
        weft::check(values.size() == spatial, "{} is {}, but there are {} spatial axes", name, values, spatial);
        own[name] = spatial > 0 ? nb::cast(values[axis]) : nb::none();
      }
    });
    all[axis] = options_from<Options>(own);
  }
  return all;
}

template <class Options>
std::vector<core::WindowAxis> window_axes(const std::vector<Options>& all, std::size_t rank) {
  std::vector<core::WindowAxis> axes;
  for (std::size_t axis = 0; axis + 2 < rank; ++axis)
    axes.push_back({all[axis].stride[0], all[axis].left_padding[0], all[axis].right_padding[0], all[axis].dilation[0]});
  return axes;
}

Reference transform(const nb::callable& function, const nb::args& given, const nb::kwargs& keywords) {
  Call call;
  Operands operands{call};
  for (std::size_t number = 0; number < given.size(); ++number)
    operands.add(given[number], core::message("operand {}", {number}).c_str());
  TriedFunction tried{call, function};
  const core::BulkTransform options{options_from<weft::TransformOptions>(keywords), std::ref(tried), tried.can_watch()};
  core::SharedReference result;
  call.run([&] { core::run_step(call.executor(), {core::transform_in_bulk, &options}, operands.make(), &result); });
  return {result, call.device(), call.library()};
}

/// `view_of(tensor, library)` gets the elements' numbers, to learn where they go, and then their values, as a check.
Reference rearranged(const Reference& reference, const nb::callable& view_of) {
  Call call{reference.device};
  const auto moved = [&](const auto& make) {
    std::optional<DynamicTensor> given;
    call.run([&] { given = make(); });
    const Tensor chosen =
        call.take(view_of(Tensor{*given, reference.device}, reference.library), "the function's result");
    weft::check(chosen.view.type == DataType::float64 && chosen.device == reference.device,
                "reference_rearranged: the function must keep the type and the device");
    return chosen.view;
  };
  const DynamicView numbers =
      moved([&] { return core::numbered_elements(call.executor(), reference.result->shape()); });
  core::CompareCall same;
  same.tolerance = {.matching_nans = true};
  same.actual = moved([&] {
    const DynamicTensor copy = call.allocate(reference.result->shape(), DataType::float64);
    core::copy_view(call.executor(), reference.result->values.view(), copy.view());
    return copy;
  });
  weft::check(same.actual.shape == numbers.shape, "reference_rearranged: the function must always return one shape");
  core::SharedReference result;
  call.run([&] {
    result = core::gather_reference(call.executor(), *reference.result, numbers);
    same.expected = result->values.view();
    weft::check(same.run(call.executor()).mismatches() == 0,
                "reference_rearranged: the function must only move elements, whatever their values, or pad with zeros");
  });
  return {result, reference.device, reference.library};
}

void make_reference(Reference* self, nb::handle given_values, nb::handle given_bounds, nb::handle output) {
  Call call;
  const auto values = call.take_operand(given_values, "values");
  const auto bounds = call.take_operand(given_bounds, "bounds");
  const DataType type = type_named(output);
  core::SharedReference result;
  call.run([&] {
    result = core::reference_of(call.executor(), nullptr, values().values.value(), bounds().values.value(), type);
  });
  new (self) Reference{result, call.device(), call.library()};
}

} // namespace

void define_reference(nb::module_& module, const ReferenceSpelling& spelling, const ReferenceKind& kind) {
  constexpr std::size_t most_parameters = 6;
  weft::check(spelling.parameters.size() <= most_parameters, "{} has too many parameters", spelling.name);
  [&]<std::size_t... Fewer>(std::index_sequence<Fewer...>) {
    ((spelling.parameters.size() == Fewer + 1
          ? define_with(module, spelling, kind, std::make_index_sequence<Fewer + 1>{})
          : void()),
     ...);
  }(std::make_index_sequence<most_parameters>{});
}

core::DynamicConvolution Keywords<core::DynamicConvolution>::read(const nb::dict& given, std::size_t rank) {
  std::vector<Index> shape;
  for (const char* const name : {"input_shape", "weight_shape"})
    if (given.contains(name))
      if (const nb::object value = given.attr("pop")(name); !nb::try_cast(value, shape))
        refuse_type(name, "a sequence of integers", value);
  const auto all = along_each_axis<Shown>(given, rank);
  return {window_axes(all, rank), all[0].groups, all[0].precision, core::packed_model(shape, DataType::float64).shape};
}

core::DynamicPooling Keywords<core::DynamicPooling>::read(const nb::dict& given, std::size_t rank) {
  if (given.attr("get")("stride").is_none())
    given["stride"] = given.attr("get")("window");
  const auto all = along_each_axis<Shown>(given, rank);
  std::vector<Index> window;
  for (std::size_t axis = 0; axis + 2 < rank; ++axis)
    window.push_back(all[axis].window[0]);
  return {all[0].kind, window, window_axes(all, rank), all[0].precision, all[0].ceil_mode};
}

void bind_reference_class(nb::module_& module) {
  const auto moved_by = [](const char* function) {
    return [function](nb::handle self, const nb::args& arguments) {
      return call_python("weft._chaining", function, self, *arguments);
    };
  };
  nb::class_<Reference>(module, "Reference")
      .def("__init__", make_reference, "values"_a.none(), "bounds"_a.none(), "output"_a = "float32")
      .def("__getitem__", moved_by("indexed"))
      .def("reshape", moved_by("reshaped"))
      .def("permute", moved_by("permuted"))
      .def_prop_ro("T", [](nb::handle self) { return call_python("weft._chaining", "reversed_axes", self); })
      .def_prop_ro("mT", [](nb::handle self) { return call_python("weft._chaining", "swapped_last_axes", self); })
      .def_prop_ro("values",
                   [](const Reference& reference) { return Tensor{reference.result->values, reference.device}; })
      .def_prop_ro("bounds",
                   [](const Reference& reference) { return Tensor{reference.result->bounds, reference.device}; })
      .def_prop_ro("shape", [](const Reference& reference) { return tuple_of(reference.result->shape()); })
      .def_prop_ro("output", [](const Reference& reference) { return to_string(reference.result->model.output_type); })
      .attr("__iter__") = nb::none(); // or unpacking one that was taken for several would give its rows
  const auto fields_of = [](const weft::NumberFormat& format) {
    return nb::make_tuple(python_value(format.type), format.digits, python_value(format.rounding),
                          format.terms_per_step);
  };
  nb::dict number_formats;
  number_formats["tf32"] = fields_of(weft::tf32);
  number_formats["hopper_fp8_accumulator"] = fields_of(weft::hopper_fp8_accumulator);
  module.attr("number_formats") = number_formats;
  module.def("transform", transform, "function"_a, "operands"_a, "options"_a);
  module.def("rearranged", rearranged, "reference"_a, "view_of"_a);
}

} // namespace binding
