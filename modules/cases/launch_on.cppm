export module weft.cases:launch_on;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// Where `launch_on` runs its body.
struct Concurrency {
  int threads = 1;
  int streams = 0; ///< For each thread on each device. 0 is the default stream.
  int devices = 0; ///< Counted from device 0. 0 is the caller's current device.
};

/// Which run of a body this is.
struct RunContext {
  int thread;
  int stream;
  int device;
};

/// How often `launch_on` ran its body.
struct LaunchResult {
  int runs = 0;
  std::string skip_reason; ///< Empty unless nothing ran.
};

namespace detail {
/// Sets what `launch_on` calls on its caller's thread when it skips. A test framework's binding throws its skip there.
void set_skip_handler(void (*handler)(const std::string& reason));

/// Returns how many idle streams `launch_on` holds for the current device.
[[nodiscard]] std::size_t stream_pool_size();
} // namespace detail

} // namespace weft

namespace weft {
LaunchResult run_concurrently(const Concurrency& concurrency, void (*run)(const void*, const RunContext&),
                              const void* body);
}

export namespace weft {

/// Runs `body()` or `body(context)` on all threads at once, each over its streams and devices, which the body
/// finds current. When all have finished, it throws one `Error` for every exception and stream error, naming each run.
/// With too few devices it runs nothing and skips the test.
template <class Body>
  requires std::invocable<const Body&> || std::invocable<const Body&, const RunContext&>
LaunchResult launch_on(const Concurrency& concurrency, const Body& body) {
  const auto call = [&body]([[maybe_unused]] const RunContext& context) {
    if constexpr (std::invocable<const Body&>)
      body();
    else
      body(context);
  };
  return run_concurrently(
      concurrency,
      [](const void* erased, const RunContext& context) { (*static_cast<decltype(&call)>(erased))(context); }, &call);
}

/// Makes or destroys the idle streams that `launch_on` holds for the current device, until there are so many.
/// It makes more when a launch needs them.
void resize_stream_pool(std::size_t streams);

/// A thread-safe `REQUIRE_THAT`: throws `Error` unless `matcher.match(value)`. It takes Catch2's matchers.
template <class Value, class Matcher>
  requires requires(const Value& value, const Matcher& matcher) {
    { matcher.match(value) } -> std::convertible_to<bool>;
    { matcher.toString() } -> std::convertible_to<std::string>;
  }
void check_that(const Value& value, const Matcher& matcher,
                std::source_location where = std::source_location::current()) {
  if (!matcher.match(value))
    detail::fail(ErrorCode::check_failed, "{}:{}: failed: {}", where.file_name(), where.line(), matcher.toString());
}

} // namespace weft
