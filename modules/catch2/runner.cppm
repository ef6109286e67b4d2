export module weft.catch2:runner;
import weft.prelude.standard;
import weft;

export namespace weft {

/// Catch2's main, with each case in a process of its own, and with the options in docs/catch2.md.
/// `weft::catch2_main` calls it. Returns the exit status.
[[nodiscard]] int run_catch2(int argc, char** argv);

/// Returns a seed that follows Catch2's `--rng-seed`.
[[nodiscard]] Seed test_seed(std::uint64_t sequence = 0);

/// Skips the running case unless the filter lets it run here, or if it is a known bug here and those were not asked
/// for. Any other category must be a tag, and throws.
void skip_unless(const CaseFilter& filter);

} // namespace weft

namespace weft {

/// Returns a new path without an extension under `--save-failures`, or none without that option.
std::optional<std::string> next_failure_path();

struct ChildOutcome {
  int exit_status = -1;
  std::string abnormal_end; ///< Why it did not exit by itself.
};

/// Runs this program again, with more variables in its environment. A limit of 0 is none.
ChildOutcome run_child(char** argv, std::vector<std::string> variables, double limit_seconds);

} // namespace weft
