// Options by reflection: their names, their defaults and their enumerators have one home, the structs of C++.
#pragma once
#include "binding.hpp"

namespace binding {

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;
template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;
template <class T>
inline constexpr bool is_list = false;
template <class T>
inline constexpr bool is_list<weft::List<T>> = true;

using Seconds = std::chrono::duration<double>;

/// Calls `visit(name, field)` for each field that Python has.
template <class Options>
void each_field(Options& options, const auto& visit) {
  boost::pfr::for_each_field_with_name(options, [&]<class T>(std::string_view name, T& field) {
    if constexpr (!std::is_pointer_v<T>)
      visit(std::string{name}.c_str(), field);
  });
}

/// Reads keyword arguments, or the fields of a dataclass. One that is missing or None keeps the default of C++.
class Fields {
public:
  explicit Fields(nb::handle source);

  template <class T>
  Fields& read(const char* name, T& option) {
    if (const nb::object given = take(name); !given.is_none() && !assign(name, given, option))
      refuse_type(name, nullptr, given);
    return *this;
  }

  template <class Options>
  Fields& read_all(Options& options) {
    each_field(options, [&](const char* name, auto& field) { read(name, field); });
    return *this;
  }

  nb::object take(const char* name);

  /// Throws if there is a field that nothing has read.
  void finish() const;

private:
  template <class T>
  static bool assign(const char* name, nb::handle given, T& option) {
    if constexpr (std::is_enum_v<T>) {
      option = magic_enum::enum_value<T>(choice(name, given, magic_enum::enum_names<T>()));
      return true;
    } else {
      return nb::try_cast(given, option);
    }
  }
  static bool assign(const char* name, nb::handle given, DataType& option);
  static bool assign(const char* name, nb::handle given, Seconds& option);
  static bool assign(const char* name, nb::handle given, weft::BlockShape& option);
  static bool assign(const char* name, nb::handle given, weft::NumberFormat& option);
  static bool assign(const char* name, nb::handle given, weft::Precision& option);
  /// Of axes, one integer stands for a list of it.
  static bool assign(const char* name, nb::handle given, std::optional<std::vector<Index>>& option);
  template <std::size_t Rank>
  static bool assign(const char* /*name*/, nb::handle given, weft::Extent<Rank>& option) {
    if constexpr (Rank == 1)
      return nb::try_cast(given, option[0]);
    return false;
  }
  template <class T>
  static bool assign(const char* name, nb::handle given, weft::List<T>& option) {
    if (!nb::hasattr(given, "__dlpack__"))
      return nb::try_cast(given, static_cast<std::vector<T>&>(option));
    Call call;
    const Tensor tensor = call.take(given, name);
    const std::size_t rank = std::is_arithmetic_v<T> ? 1 : 2;
    weft::check(tensor.view.rank() == rank, "{} must have rank {}, and has the shape {}", name, rank,
                tensor.view.shape);
    call.run([&] { core::read_list(call.executor(), call.elements(tensor), option); });
    return true;
  }
  static std::size_t choice(const char* name, nb::handle given, std::span<const std::string_view> names);

  Visit visit_;
  nb::dict left_;
  std::vector<std::string> known_;
};

/// Returns the options that keyword arguments, or a dataclass, give.
template <class Options>
Options options_from(nb::handle source) {
  Options options{};
  Fields{source}.read_all(options).finish();
  return options;
}

/// Returns an option as Python spells it. None stands for a default that takes more than a plain value to say.
template <class T>
nb::object python_value(const T& option) {
  if constexpr (std::same_as<T, DataType>)
    return nb::cast(to_string(option));
  else if constexpr (std::is_enum_v<T>)
    return nb::cast(std::string{magic_enum::enum_name(option)});
  else if constexpr (std::same_as<T, weft::BlockShape>)
    return nb::make_tuple(option.rows, option.length);
  else if constexpr (std::same_as<T, Seconds>)
    return nb::cast(option.count());
  else if constexpr (std::is_arithmetic_v<T>)
    return nb::cast(option);
  else
    return nb::none();
}

template <class Options>
nb::dict python_fields(const Options& options) {
  nb::dict fields;
  each_field(options, [&](const char* name, const auto& field) { fields[name] = python_value(field); });
  return fields;
}

/// Returns the annotation of an option's type.
template <class T>
std::string python_type() {
  if constexpr (is_optional<T>) {
    return python_type<typename T::value_type>();
  } else if constexpr (is_list<T>) {
    return "Sequence[" + python_type<typename T::value_type>() + "] | TensorLike";
  } else if constexpr (is_vector<T>) {
    return "Sequence[" + python_type<typename T::value_type>() + "]";
  } else if constexpr (std::is_enum_v<T>) {
    std::string names;
    for (const std::string_view name : magic_enum::enum_names<T>())
      names.append(names.empty() ? "\"" : ", \"").append(name).append("\"");
    return "Literal[" + names + "]";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return std::same_as<T, bool> ? "bool" : std::integral<T> ? "int" : "float";
  } else if constexpr (std::same_as<T, weft::Extent<1>>) {
    return "int | Sequence[int]";
  } else {
    static_assert(std::same_as<T, weft::Precision>, "Python has no form for this type of option");
    return "Precision";
  }
}

} // namespace binding
