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

/// Claims a path without an extension under `--save-failures`, which no other failure has. Returns none without that
/// option, or when the case has saved its share. Thread-safe.
std::optional<std::string> next_failure_path();

/// Has the runner warn of a comparison that zeros would have passed, or fail it under `--strict`. It is reported at the
/// next end of an assertion, a section or the case. Thread-safe.
void note_inconclusive(std::string report);

/// Has the runner print the text with each failure, until the case starts over for its next section or value.
void note_generated(const std::string& text);

/// Breaks long lines at spaces, before Catch2 does so at any punctuation, such as the point of a number.
std::string wrapped(std::string_view text);

} // namespace weft
