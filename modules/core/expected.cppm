export module weft.core:expected;
import weft.prelude.standard;
import :check;
import :error;

export namespace weft {

/// A `T`, or the `Status` that says why there is none. `T` may be `void`.
template <class T>
class [[nodiscard]] Expected {
  using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

public:
  explicit Expected(Stored value) : value_{std::move(value)} {}

  /// Throws unless `failure` is one.
  static Expected failed(Status failure) {
    check(!failure.ok(), "Expected::failed: the status is a success");
    Expected result;
    result.status_ = std::move(failure);
    return result;
  }

  [[nodiscard]] bool has_value() const noexcept { return value_.has_value(); }
  explicit operator bool() const noexcept { return has_value(); }
  [[nodiscard]] const Status& status() const noexcept { return status_; }

  /// Returns the value, or throws the failure.
  Stored& value() & { return value_of(*this); }
  const Stored& value() const& { return value_of(*this); } // NOLINT(modernize-use-nodiscard): also called to throw
  Stored value() && { return std::move(value_of(*this)); }

private:
  Expected() = default;

  static auto& value_of(auto& self) {
    if (!self.value_)
      detail::fail(self.status_.code(), "{}", self.status_.message());
    return *self.value_;
  }

  std::optional<Stored> value_;
  Status status_;
};

/// Calls `function(arguments...)`, and returns its result or its exception as an `Expected`.
template <class... Arguments, std::invocable<Arguments...> Function>
auto try_call(Function&& function, Arguments&&... arguments) {
  using Value = std::remove_cvref_t<std::invoke_result_t<Function, Arguments...>>;
  try {
    if constexpr (std::is_void_v<Value>) {
      std::invoke(std::forward<Function>(function), std::forward<Arguments>(arguments)...);
      return Expected<void>{{}};
    } else {
      return Expected<Value>{std::invoke(std::forward<Function>(function), std::forward<Arguments>(arguments)...)};
    }
  } catch (...) {
    return Expected<Value>::failed(detail::current_exception_status());
  }
}

} // namespace weft
