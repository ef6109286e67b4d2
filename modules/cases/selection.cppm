// Naming test cases, and choosing which to run.
export module weft.cases:selection;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// Makes identifiers from a test's parameters. No two that one object makes are equal.
class TestNames {
public:
  /// `gemm_-1.5_(2,-3)_` becomes `gemm_n1p5_2rn3i`, and a repeat gets `_t2`, `_t3` and so on.
  /// Any other character that an identifier cannot hold becomes `_`.
  std::string make(std::string_view parameters);

  /// Returns a line for each name that held a `*`, which stands for a parameter that was never set.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

private:
  std::map<std::string, int> uses_;
  std::vector<std::string> warnings_;
};

/// When a case runs. The list may grow.
enum class Category : std::uint8_t { quick, pre_checkin, nightly, multi_gpu, hmm, known_bug, benchmark };

/// Returns `quick`, `pre_checkin`, `nightly`, `multi_gpu`, `HMM`, `known_bug` or `benchmark`.
[[nodiscard]] std::string to_string(Category category);

namespace detail {
/// The inverse, in any letter case. An unknown name throws.
[[nodiscard]] Category parse_category(std::string_view name);
} // namespace detail

/// What a `CaseFilter` decides by.
struct TestPlatform {
  std::string operating_system; ///< Such as `linux`.
  std::string architecture;     ///< As in `DeviceInfo`, or empty without a GPU.

  [[nodiscard]] static TestPlatform current();
};

/// Where a case runs. Each list is split on colons, commas and white space, and matched in any letter case.
/// It may use `*` and `?`, and suffixes such as `:xnack-` are ignored. An empty list allows everything.
struct CaseFilter {
  Category category = Category::quick;
  std::string operating_systems = {};
  std::string architectures = {};
  std::string known_bug_platforms = {}; ///< Architectures or operating systems. Here, empty means none.
  std::function<bool(const TestPlatform&)> predicate = {};

  /// Returns `known_bug` on a listed platform, and else `category`.
  [[nodiscard]] Category category_on(const TestPlatform& platform) const;

  /// Returns why the case does not run there, or none if it does.
  [[nodiscard]] std::optional<std::string> skip_reason(const TestPlatform& platform) const;
};

} // namespace weft
