module;
#include <weft/hip.hpp>

#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers_templated.hpp>
export module weft.catch2:matchers;
import weft.prelude.standard;
import weft;
import weft.kernel;
import :runner;

WEFT_KEEP_LAUNCH_SYNTAX;

namespace weft {

void save_text(const std::string& path, const std::string& text);

template <class Side>
void save_values(const std::string& path, const Side& side) {
  if constexpr (detail::Quantized<Side>)
    save_npy(path, detail::restored(detail::executor_between<typename Side::Space, HostSpace>(), side));
  else if constexpr (!TensorLike<const Side>)
    save_npy(path, side.values);
  else if constexpr (detail::NamedNumber<detail::ElementOf<const Side>>)
    save_npy(path, side);
}

template <class Actual, class Expected>
std::string save_failure(const std::string& path, const Actual& actual, const Expected& expected,
                         const std::string& picture) {
  const auto saved = try_call([&] {
    std::filesystem::create_directories(std::filesystem::path{path}.parent_path());
    save_text(path + ".svg", picture);
    save_values(path + ".actual.npy", actual);
    save_values(path + ".expected.npy", expected);
  });
  return saved ? "saved as " + path + ".svg, .actual.npy and .expected.npy\n" : saved.status().message() + "\n";
}

/// Returns whether the first element is a NaN that no arithmetic makes, as the poison in unwritten memory is.
bool starts_with_poison(const detail::DynamicView& tensor);

struct Equality {};

auto compare_sides(const auto& actual, const auto& expected, const auto&... options) {
  return compare(actual, expected, options...);
}

template <class Actual, class Expected>
auto compare_sides(const Actual& actual, const Expected& expected, const Equality& equality) {
  if constexpr (detail::Quantized<Actual> && detail::Quantized<Expected>)
    return compare(actual, expected, Bitwise{});
  else if constexpr (requires { expected.bounds; })
    return compare_sides(actual, expected.values, equality);
  else
    return compare(actual, expected, Tolerance{.matching_nans = true});
}

/// It owns an expected side that is a temporary, and refers to any other.
template <class Expected, class... Options>
class CompareMatcher : public Catch::Matchers::MatcherGenericBase {
  static_assert(
      TensorLike<Expected> || detail::Quantized<std::remove_cvref_t<Expected>> || requires(Expected expected) {
        expected.bounds;
      }, "the expected side must be a tensor, a view or a Reference: host_view makes a view of your own memory");

public:
  CompareMatcher(const char* claim, Expected&& expected, const Options&... options)
      : claim_{claim}, expected_{std::forward<Expected>(expected)}, options_{options...} {}

  template <class Actual>
    requires detail::NumberTensor<Actual> || detail::Quantized<Actual>
  bool match(const Actual& actual) const {
    detail::check_no_pending_error("a comparison");
    const auto result =
        std::apply([&](const auto&... options) { return compare_sides(actual, expected_, options...); }, options_);
    report_ = result.report();
    if constexpr (TensorLike<const Actual> && (std::same_as<Options, Equality> || ...))
      if (result.passed() && result.statistics().largest_expected == 0 &&
          starts_with_poison(detail::dynamic_view(actual.view()))) {
        report_ = "both tensors hold only the NaN that fills fresh memory, so nothing has written them\n";
        return false;
      }
    if constexpr (requires { result.picture(); }) {
      if (!result.passed())
        if (const auto path = next_failure_path())
          report_ += save_failure(*path, actual, expected_, result.picture());
    }
    return result.passed();
  }

  std::string describe() const override {
    return detail::message("{}\n{}replay with --rng-seed {}", {claim_, wrapped(report_), test_seed().value});
  }

private:
  const char* claim_;
  Expected expected_;
  std::tuple<Options...> options_;
  mutable std::string report_;
};

/// Takes the verdict and the report of `judge(actual)`.
template <class Judge>
class JudgeMatcher : public Catch::Matchers::MatcherGenericBase {
public:
  JudgeMatcher(const char* claim, Judge judge) : claim_{claim}, judge_{std::move(judge)} {}

  bool match(const detail::NumberTensor auto& actual) const {
    const auto result = judge_(actual);
    report_ = result.report();
    return result.passed();
  }

  std::string describe() const override {
    return detail::message("{}\n{}replay with --rng-seed {}", {claim_, wrapped(report_), test_seed().value});
  }

private:
  const char* claim_;
  Judge judge_;
  mutable std::string report_;
};

} // namespace weft

export namespace weft {

/// `REQUIRE_THAT(actual, IsCloseTo(expected, options...))` takes what `compare` takes, and prints its report.
template <class Expected, class... Options>
[[nodiscard]] auto IsCloseTo(Expected&& expected, const Options&... options) { // NOLINT(readability-identifier-naming)
  static_assert(!(Number<Options> || ...), "give IsCloseTo a Tolerance{.absolute = a, .relative = r}, not a number");
  return CompareMatcher<Expected, Options...>{"is close to the expected tensor", std::forward<Expected>(expected),
                                              options...};
}

/// Every element has the expected value. The types may differ, +0 equals -0, and NaN equals NaN.
/// Two quantized tensors must have the same codes and scales.
template <class Expected>
[[nodiscard]] auto IsEqualTo(Expected&& expected) { // NOLINT(readability-identifier-naming)
  return CompareMatcher<Expected, Equality>{"equals the expected tensor", std::forward<Expected>(expected), {}};
}

/// `REQUIRE_THAT(indices, IsTopKOf(scores))` prints the report of `compare_top_k`. It owns scores that are a temporary.
template <class Scores>
[[nodiscard]] auto IsTopKOf(Scores&& scores, const TopKOptions& options = {}) { // NOLINT(readability-identifier-naming)
  return JudgeMatcher{"holds the top k of the scores",
                      [kept = std::tuple<Scores>{std::forward<Scores>(scores)}, options](const auto& indices) {
                        return compare_top_k(indices, std::get<0>(kept), options);
                      }};
}

/// `REQUIRE_THAT(output, IsRepeatable(run))` prints the report of `compare_runs`.
template <std::invocable Run>
[[nodiscard]] auto IsRepeatable(Run run, int runs = 10) { // NOLINT(readability-identifier-naming)
  return JudgeMatcher{"has the same bits after every run",
                      [run = std::move(run), runs](const auto& output) { return compare_runs(output, run, runs); }};
}

/// `REQUIRE_THAT(guarded, HasIntactGuards())` prints the report of `check_guards`.
class HasIntactGuards : public Catch::Matchers::MatcherGenericBase {
public:
  template <class T, std::size_t Rank, class Space>
  bool match(const GuardedTensor<T, Rank, Space>& tensor) const {
    report_ = tensor.check_guards().report();
    return report_.empty();
  }

  std::string describe() const override {
    return detail::message("has intact guards\n{}replay with --rng-seed {}", {wrapped(report_), test_seed().value});
  }

private:
  mutable std::string report_;
};

} // namespace weft

export namespace Catch::Matchers {
// NOLINTNEXTLINE(misc-unused-using-decls): importers use them
using Catch::Matchers::operator!, Catch::Matchers::operator&&, Catch::Matchers::operator||;
} // namespace Catch::Matchers

/// A failure names a tensor by its type and layout. Its report shows the elements that matter.
template <weft::detail::NumberTensor X>
struct Catch::StringMaker<X> {
  static std::string convert(const X& tensor) {
    using Value = weft::detail::ValueOf<weft::detail::ElementOf<const X>>;
    return weft::detail::message(
        "a {} tensor of {}, {},",
        {weft::detail::SpaceOf<const X>::name, to_string(weft::data_type_of<Value>), tensor.view().layout()});
  }
};

template <weft::detail::Quantized X>
struct Catch::StringMaker<X> {
  static std::string convert(const X& tensor) {
    return weft::detail::message("a quantized {} tensor of {}, {},",
                                 {X::Space::name, to_string(tensor.format().element), tensor.shape()});
  }
};

template <>
struct Catch::StringMaker<weft::Status> {
  static std::string convert(const weft::Status& status) { return status.ok() ? "success" : status.message(); }
};

template <>
struct Catch::StringMaker<weft::DataType> {
  static std::string convert(weft::DataType type) { return to_string(type); }
};
