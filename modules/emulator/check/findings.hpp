// What is checked, and how a finding is told: at once, and once for each pair of source lines.
#pragma once
#include "ptx/code.hpp"

#include <functional>
#include <set>

namespace weft::machine {

struct Checks {
  bool races = true, barriers = true, masks = true, uninitialised = true, bounds = true, alignment = true;
  bool strict = false;

  [[nodiscard]] bool tracks_values() const { return uninitialised || masks; }
  [[nodiscard]] bool any() const { return races || barriers || tracks_values(); }
};

/// An instruction with the calls that led to it. 0 is none.
using Site = std::uint32_t;

[[nodiscard]] Site site_of(const Function& function, const Instruction& instruction, Site caller);
[[nodiscard]] const Instruction& instruction_at(Site site);

/// Returns the instructions by which two sites of a kernel leave the innermost call that they share.
[[nodiscard]] std::pair<const Instruction*, const Instruction*> where_they_part(Site one, Site other);

/// For a module that is about to go. Its sites must not be used again.
void forget_sites(const Module& module);

/// Returns the user's line, with the library's line inside it and the lines of its callers.
[[nodiscard]] std::string describe(Site site);

/// Whether the instruction is in CUB, rocPRIM or Thrust, or in something that those call.
[[nodiscard]] bool is_within_algorithms(Site site);

/// Whether one of its lines is in a file whose path ends so.
[[nodiscard]] bool passes_through(Site site, std::string_view file);

[[nodiscard]] std::string demangled(std::string_view symbol);

/// Returns a symbol as the source spells it. That of a function's own variable is only its last part.
[[nodiscard]] std::string source_name(std::string_view symbol);

class Findings {
public:
  explicit Findings(std::function<void(const std::string&)> show) : show_{std::move(show)} {}

  /// Shows `kind` and then `text()`, unless it has told that kind for those lines before.
  /// `subject` tells apart findings that have no lines.
  void tell(std::string_view kind, Site site, Site other, const std::function<std::string()>& text,
            std::string_view subject = {});
  /// Lets all be told again.
  void forget();

private:
  std::function<void(const std::string&)> show_;
  std::set<std::tuple<std::string_view, Site, Site>> told_sites_;
  std::set<std::string> told_lines_;
};

/// They are printed, and added to the file that the weft command reads.
class ProcessFindings : public Findings {
public:
  ProcessFindings();

  /// Returns those that are held, each of which may then be found again.
  [[nodiscard]] std::string take_held();

  bool are_held = false;      ///< For the next call that waits, and not printed.
  bool are_unnoticed = false; ///< Some were printed, and no weft command will fail for them.
  bool has_seen_cuda = false; ///< If not, calls get HIP's names.

private:
  std::vector<std::string> held_;
};

[[nodiscard]] ProcessFindings& findings_of_process();

inline void tell(std::string_view kind, Site site, Site other, const std::function<std::string()>& text,
                 std::string_view subject = {}) {
  findings_of_process().tell(kind, site, other, text, subject);
}

} // namespace weft::machine
