export module weft.timer:measure;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :timing;

namespace weft {

/// A tensor that a timed call must leave as it is.
struct TimedInput {
  template <TensorLike X>
  TimedInput(const X& tensor) : view{detail::dynamic_view(tensor.view())} {}

  explicit TimedInput(detail::DynamicView tensor) : view{std::move(tensor)} {}

  detail::DynamicView view;
};

/// What a `Comparison` and a `GuardResult` are.
template <class T>
concept Reporting = requires(const T& result) {
  { result.passed() } -> std::same_as<bool>;
  { result.report() } -> std::convertible_to<std::string>;
};

/// A function that says whether a call's results are right.
class ResultCheck {
public:
  ResultCheck() = default;

  template <std::invocable Function>
    requires Reporting<std::invoke_result_t<Function>> || std::same_as<std::invoke_result_t<Function>, bool>
  ResultCheck(Function function)
      : failure{[function]() mutable -> std::optional<std::string> { return failure_of(function()); }} {}

  /// Returns none if they are.
  std::function<std::optional<std::string>()> failure;

private:
  static std::optional<std::string> failure_of(bool passed) {
    return passed ? std::nullopt : std::optional<std::string>{""};
  }

  /// A kernel that writes only zeros is very fast.
  static std::optional<std::string> failure_of(const Reporting auto& result) {
    bool is_proof = result.passed();
    if constexpr (requires { result.conclusive(); })
      is_proof = is_proof && result.conclusive();
    return is_proof ? std::nullopt : std::optional{result.report()};
  }
};

} // namespace weft

export namespace weft {

/// What `measure` does around the calls that it times. None of it is timed.
struct TimerSteps {
  std::function<void()> set_up = {};   ///< Before each call, for a kernel that works in place.
  std::vector<TimedInput> inputs = {}; ///< The timing is refused if a call changes one of these tensors.
  /// Gives the inputs values from a new seed before each timed call, so that no call can remember its result.
  std::function<void(Seed)> refresh = {};
  /// Must pass after timing, on fresh inputs. It returns a `bool`, or what `compare` or `check_guards` does.
  ResultCheck check = {};
};

} // namespace weft

namespace weft {

Timing time_calls(detail::DynamicExecutor executor, const TimerOptions& options, const TimerSteps& steps,
                  const std::function<void()>& call);

/// Returns how many copies of so many bytes no cache of the current device holds.
std::size_t copies_past_the_cache(std::size_t bytes);

} // namespace weft

export namespace weft {

/// Times what a call queues on the stream, which is current meanwhile. On `Cpu{}` it times the call itself.
/// The last arguments are `call`, or `steps, call`.
/// It throws if the call leaves work on another stream, if a launch fails, or if one of the steps finds a fault.
template <class StepsOrCall = TimerSteps, std::invocable... Call>
  requires(sizeof...(Call) == (std::invocable<StepsOrCall&> ? 0 : 1))
[[nodiscard]] Timing measure(const Executor auto& executor, const TimerOptions& options, StepsOrCall first,
                             Call... call) {
  if constexpr (sizeof...(Call) == 0)
    return time_calls(executor, options, {}, std::ref(first));
  else
    return time_calls(executor, options, first, std::ref(call)...);
}

/// The same, on the current stream.
template <class StepsOrCall = TimerSteps, std::invocable... Call>
[[nodiscard]] Timing measure(const TimerOptions& options, StepsOrCall first, Call... call) {
  return measure(current_stream(), options, std::move(first), std::move(call)...);
}

/// Times a plain copy that reads and writes `bytes` in all: the ceiling of a kernel that moves as much.
/// The executor is a stream, or `Cpu{}`.
[[nodiscard]] Timing measure_ceiling(std::size_t bytes, bool cold_cache = false,
                                     detail::DynamicExecutor executor = current_stream());

/// Copies of a call's buffers, which it takes in turn, so that none is still in the cache when its turn comes again.
/// It makes at most 4,096, which are too few for that if a call touches only some kilobytes.
template <class Buffers>
class Rotating {
public:
  /// `bytes` is what one call touches, and `make()` returns one copy.
  Rotating(std::size_t bytes, const std::invocable auto& make) {
    for (std::size_t left = copies_past_the_cache(bytes); left > 0; --left)
      copies_.push_back(make());
  }

  /// Goes on to the next copy, and returns it.
  Buffers& next() {
    at_ = (at_ + 1) % copies_.size();
    return current();
  }
  [[nodiscard]] Buffers& current() { return copies_[at_]; }
  [[nodiscard]] std::vector<Buffers>& all() { return copies_; }

private:
  std::vector<Buffers> copies_;
  std::size_t at_ = 0;
};

template <std::invocable Make>
Rotating(std::size_t, const Make&) -> Rotating<std::invoke_result_t<Make>>;

} // namespace weft
