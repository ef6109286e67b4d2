// A copy of a source's kernels and of all that they call, and the steps that make it run on the scheduler.
#pragma once
#include "ir.hpp"
#include "source_text.hpp"

#include <weft/emulator/abi.hpp>

#include <map>
#include <set>

namespace weft::emulator {

/// A place in the user's code.
struct Location {
  std::string line;
  std::string callers;
};

struct SiteRecord {
  Location location = {};
  std::string array = {};
  Access access = Access::read;
  std::uint64_t alignment = 1;
  bool is_block_scoped = false;
  bool is_observed = false;
  bool is_tested = false;
  Need needs_written = Need::none;
};

struct VariableRecord {
  std::string symbol;
  Type type;
  std::uint64_t alignment;
};

struct ParameterRecord : Parameter {
  std::uint64_t alignment;
  bool is_in_memory; ///< The function gets a pointer to a copy.
};

struct KernelRecord {
  std::string name;
  std::vector<ParameterRecord> parameters;
  std::uint64_t argument_bytes = 0;
  std::uint64_t most_threads = 1024;
  std::set<std::uint32_t> shared_slots = {};
};

// The marks that tell later steps what earlier ones have found out about an access.
inline constexpr std::string_view block_scope_mark = "weft.block_scope";
inline constexpr std::string_view flag_mark = "weft.flag"; ///< A load that counts as atomic.
inline constexpr std::string_view observed_mark = "weft.observed";
inline constexpr std::string_view tested_mark = "weft.tested";

inline constexpr std::string_view hook_prefix = "weft_emulator_hook_";
inline constexpr const char* thread_suffix = ".thread";

class DeviceCode {
public:
  DeviceCode(Module copy, const SourceFacts& source_facts) : module{copy}, facts{source_facts} {}

  /// Returns the kernels' coroutines, and the recursive functions that could not be inlined into them.
  [[nodiscard]] Values functions() const;

  /// The innermost line that is not in a system header comes first.
  [[nodiscard]] Location location_of(Value instruction) const;

  Value add_site(Value instruction, SiteRecord site = {});

  /// Builds a call of a hook of hooks.hpp, or of the library, for the running thread.
  Value build_hook(std::string_view name, const Values& arguments = {}) const;

  /// Prints a compile error. The compile fails once all are printed.
  void refuse(Value instruction, const std::string& reason);

  Module module;
  const SourceFacts& facts;
  std::vector<KernelRecord> kernels;
  std::vector<SiteRecord> sites{1};
  std::vector<VariableRecord> shared; ///< By slot.
  std::set<std::string> errors;
};

inline bool is_thread(Value function) { return name_of(function).ends_with(thread_suffix); }

// The steps, in their order. All come before any optimisation but inlining and SROA, which would hide faults.

/// Makes a coroutine of each of the host's kernels, with its callees inlined, and drops all else.
void make_threads(DeviceCode& code, Module host);

/// Part of that: gives each access the alignment of its type.
void restore_alignments(const DeviceCode& code);

/// Kernels read memory as one type after another, so nothing else may use the notes on types.
void drop_type_notes(Module module);

/// Replaces built-in and shared variables, and the calls and arithmetic in which a GPU differs from the host.
void replace_builtins(DeviceCode& code);

/// Suspends a thread at barriers, fences and wave operations, and in loops that must let others catch up.
void add_suspensions(DeviceCode& code);

/// For the checked copy: reports a store of a value that depends on a shuffle from an inactive lane.
void track_undefined_values(DeviceCode& code);

/// For the checked copy: passes each access by the checker.
void hook_accesses(DeviceCode& code);

/// Links both copies into the host's module, whose kernels become launches.
void link_into_host(Module host, const DeviceCode& checked, Module unchecked);

/// Returns whether the function is one of the C library's on floats.
bool is_maths_function(Value function);

} // namespace weft::emulator
