// Makes a Python function, with its signature, of a reference of the run-time core.
#pragma once
#include "options.hpp"

namespace binding {

/// What Python sees of a reference.
struct ReferenceSpelling {
  const char* name;
  /// The operands in order, with `?` after one that may be None. Any further name is that of an option.
  std::vector<std::string> parameters;
  const char* docstring;
  std::string required_option = {};
};

/// A reference, free of the type of its options.
struct ReferenceKind {
  std::size_t operands;
  std::size_t results;
  /// Each option's name, annotation and default.
  std::vector<std::array<std::string, 3>> options;
  /// Gets the keyword arguments, and the rank of the first operand. The second result owns the step's options.
  std::function<std::pair<core::Step, std::shared_ptr<void>>(const nb::dict&, std::size_t)> step;
};

void bind_reference_class(nb::module_& module);
void define_reference(nb::module_& module, const ReferenceSpelling& spelling, const ReferenceKind& kind);

/// The struct whose fields a reference's keyword arguments are, and how they become the core's options.
template <class Options>
struct Keywords {
  using Shown = Options;
  static Options read(const nb::dict& given, std::size_t /*rank*/) { return options_from<Options>(given); }
};

template <>
struct Keywords<core::DynamicConvolution> {
  using Shown = weft::ConvolutionOptions<1>;
  static core::DynamicConvolution read(const nb::dict& given, std::size_t rank);
};

template <>
struct Keywords<core::DynamicPooling> {
  using Shown = weft::PoolingOptions<1>;
  static core::DynamicPooling read(const nb::dict& given, std::size_t rank);
};

template <auto Function>
void bind(nb::module_& module, const ReferenceSpelling& spelling) {
  using Signature = core::StepSignature<decltype(Function)>;
  using Options = Signature::Options;
  ReferenceKind kind{Signature::operands, Signature::results, {}, [](const nb::dict& given, std::size_t rank) {
                       const auto options = std::make_shared<Options>(Keywords<Options>::read(given, rank));
                       return std::pair<core::Step, std::shared_ptr<void>>{core::step_of<Function>(*options), options};
                     }};
  const typename Keywords<Options>::Shown defaults{};
  each_field(defaults, [&]<class T>(const char* name, const T& field) {
    kind.options.push_back({name, python_type<T>(), nb::repr(python_value(field)).c_str()});
  });
  define_reference(module, spelling, kind);
}

} // namespace binding
