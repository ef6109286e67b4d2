module weft.catch2:case_tags;
import weft.prelude.standard;
import weft;

extern "C++" {
namespace Catch {
class TestCaseHandle;
struct TestCaseInfo;
} // namespace Catch
}

namespace weft {

/// In the order of declaration, in which a case's number is its identity.
const std::vector<Catch::TestCaseHandle>& all_cases();

/// The first call wakes the GPU.
const TestPlatform& this_platform();

/// Returns a complaint if the filter limits a case to a platform that cannot exist, where it would never run.
std::optional<std::string> misspelling_in(const CaseFilter& filter);

/// A case, and what its tags tell the runner.
struct TaggedCase {
  std::size_t number; ///< In the order of declaration.
  CaseFilter filter;
  std::vector<Category> tagged;
  bool keeps_memory = false;

  explicit TaggedCase(std::size_t case_number);

  [[nodiscard]] const Catch::TestCaseInfo& info() const;

  /// Neither wakes the GPU unless a tag asks about it.
  [[nodiscard]] std::vector<Category> categories() const;
  [[nodiscard]] std::optional<std::string> reason_not_to_run_here() const;

  [[nodiscard]] std::string category_names(std::string_view separator) const;
};

} // namespace weft
