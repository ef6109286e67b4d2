// Every bug of the corpus is found, at its own lines, and the right kernels compute what a GPU does.
#include "catch.hpp"
#include "corpus/corpus.hpp"

#include <fstream>
#include <map>
#include <set>
#include <string>
import tests.support;
import weft;

#include "findings.hpp"

namespace {

using Names = std::set<std::string>;

/// HIP has no wmma, and a lane of AMD's that spins keeps the one with the lock from going on.
const Names only_for_nvidia = {"staged_matrices", "lock_for_every_thread", "lock_that_is_kept"};

/// Threads that skip a last barrier or vote have exited, and nothing waits for those.
const Names legal = {"tail_skips_a_barrier", "full_mask_for_the_tail"};
/// The barrier of a cooperative group may be met at several places.
const Names legal_on_nvidia = {"barrier_on_both_sides"};
/// Their threads are all in one wave of 64, which runs in lock step.
const Names legal_on_amd = {"last_wave_of_a_sum", "neighbouring_halves",   "volatile_reset",
                            "halves_sync_apart",  "shuffle_is_no_barrier", "shuffle_in_a_branch"};

std::string findings_of(corpus::Run run) {
  return tests::error_of([&] { return corpus::digest_of(run, weft::synchronize); });
}

/// Returns the lines of a file that a report names as those of a thread.
std::vector<int> lines_in(const std::string& report, const std::string& file) {
  std::vector<int> lines;
  const std::string prefix = " at " + file + ":";
  for (std::size_t at = 0; (at = report.find("  thread ", at + 1)) != std::string::npos;)
    if (const std::size_t place = report.find(prefix, at); place < report.find('\n', at))
      lines.push_back(std::stoi(report.substr(place + prefix.size())));
  return lines;
}

} // namespace

TEST_CASE("each right kernel of the corpus gives the bits that an H100 gave", "[emulator]") {
  std::map<std::string, std::uint64_t> digests;
  std::ifstream file{DIGESTS};
  for (std::string name; file >> name;)
    file >> std::hex >> digests[name];
  REQUIRE(digests.size() == corpus::entries().size());

  for (const bool is_checked : {true, false}) {
    const tests::ScopedEmulation scope{{.checks = is_checked ? weft::KernelChecks{} : weft::KernelChecks::none()}};
    for (const corpus::Entry& entry : corpus::entries()) {
      CAPTURE(entry.name, is_checked);
      CHECK(corpus::digest_of(entry.right, weft::synchronize) == digests.at(entry.name));
    }
  }
}

TEST_CASE("each right kernel of the corpus is quiet with waves of 64", "[emulator]") {
  const tests::ScopedEmulation scope{{.wave = 64}};
  for (const corpus::Entry& entry : corpus::entries()) {
    CAPTURE(entry.name);
    if (entry.buggy != nullptr && !only_for_nvidia.contains(entry.name)) // the samples are written for 32 lanes
      CHECK(findings_of(entry.right) == "");
  }
}

TEST_CASE("each bug of the corpus is found in its own kernel, the same on every run", "[emulator]") {
  std::map<std::string, int> first_lines;
  for (const corpus::Entry& entry : corpus::entries()) {
    const int first_line = std::exchange(first_lines[entry.file], entry.last_line);
    for (const int wave : {32, 64}) {
      if (entry.buggy == nullptr || (entry.wave != 0 && entry.wave != wave) ||
          (wave == 64 && only_for_nvidia.contains(entry.name)))
        continue;
      const tests::ScopedEmulation scope{{.wave = wave, .deadlock_seconds = 0.05}};
      const std::string report = findings_of(entry.buggy);
      CAPTURE(entry.name, wave, report);
      if (legal.contains(entry.name) || (wave == 32 ? legal_on_nvidia : legal_on_amd).contains(entry.name)) {
        CHECK(report.empty());
        continue;
      }
      // HIP compares each mask with the lanes that are there, and waits for none.
      const bool is_of_a_mask = wave == 64 && std::string_view{entry.finding} == "divergent wave operation";
      CHECK(report.starts_with(is_of_a_mask ? "bad mask" : entry.finding));
      const std::vector<int> lines = lines_in(report, entry.file);
      CHECK(lines.size() >= (report.starts_with("race") ? 2U : 1U));
      for (const int line : lines) {
        CHECK(line > first_line);
        CHECK(line < entry.last_line);
      }
      CHECK(findings_of(entry.buggy) == report);
    }
  }
}
