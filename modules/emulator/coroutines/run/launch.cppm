// One launch of a kernel, and what is found in it.
module;
#include <weft/emulator/host.hpp>
module weft.emulator:launch;
import weft.prelude.standard;
import weft.runtime;
import :quarantine;
import :regions;

namespace weft::emulator {

struct Finding {
  std::string key; ///< Its kind and its lines. Only the first with a key is kept.
  std::string text;
  std::string_view kind = {};
  std::array<std::string_view, 2> lines = {};
};

inline constexpr std::string_view uninitialised_read = "uninitialised read";

/// A thread at a place in the code.
struct Actor {
  std::uint32_t site = 0;
  std::uint32_t thread = 0;
  Index block = 0;
};

/// One line of a finding.
struct Deed {
  std::string_view verb;
  Actor actor;
};

constexpr Index volume(Triple size) { return Index{size.x} * size.y * size.z; }

constexpr Triple index_in(Triple size, Index number) {
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

class Launch {
public:
  Launch(const Kernel& launched, const Configuration& shape, const void* packed_arguments)
      : kernel{launched}, configuration{shape}, arguments(ceil_div(launched.argument_bytes, sizeof(CacheLine)) + 1) {
    __builtin_memcpy(arguments.data(), packed_arguments, kernel.argument_bytes);
  }

  [[nodiscard]] inline const Site& site(std::uint32_t number) const { return kernel.sites->items[number]; }
  [[nodiscard]] bool is_checked() const { return options.checks != KernelChecks::none(); }

  /// Adds a finding, unless there is one of its kind for these sites. `subject()` says what it is about. Thread-safe.
  void report(std::string_view kind, Deed first, std::optional<Deed> second, const std::invocable auto& subject) {
    const std::scoped_lock lock{mutex_};
    if (reported_.emplace(kind.data(), first.actor.site, second ? second->actor.site : 0).second)
      add(kind, first, second, subject());
  }

  /// A read that races with a write may have come first, and then the race is what to mend.
  void drop_consequences() {
    std::set<std::string_view> racing_lines;
    for (const Finding& finding : findings)
      if (finding.kind.starts_with("race"))
        racing_lines.insert(finding.lines.begin(), finding.lines.end());
    std::erase_if(findings, [&](const Finding& finding) {
      return finding.kind == uninitialised_read && racing_lines.contains(finding.lines[0]);
    });
  }

  /// Keeps the memory from being used again, which would look like a race.
  void free_at_end(void* pointer, std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    freed_.emplace_back(pointer, [bytes](void* block) { Quarantine::instance().add({block, Free{}}, bytes); });
  }

  const Kernel& kernel;
  const Configuration configuration;
  const EmulationOptions options = emulation_options();
  const std::shared_ptr<const RegionMap> regions = Regions::instance().now();
  std::vector<CacheLine> arguments;

  std::atomic<bool> is_stopped = false; ///< By a finding that the kernel cannot go on from.
  std::vector<Finding> findings;

private:
  static std::string text_of(Triple size, Index number) {
    const Triple index = index_in(size, number);
    return size.y == 1 && size.z == 1 ? std::to_string(index.x)
                                      : detail::message("({},{},{})", {index.x, index.y, index.z});
  }

  [[nodiscard]] std::string line_of(const Deed& deed) const {
    const Site& place = site(deed.actor.site);
    return detail::message("  thread {} of block {} {}{}{}{}\n",
                           {text_of(configuration.block, deed.actor.thread),
                            text_of(configuration.grid, deed.actor.block), deed.verb,
                            deed.actor.site != 0 ? " at " : "", place.line, place.callers});
  }

  void add(std::string_view kind, const Deed& first, const std::optional<Deed>& second, const std::string& subject) {
    const std::string_view one = site(first.actor.site).line;
    const std::string_view other = second ? site(second->actor.site).line : "";
    const std::string name = readable_name(kernel.symbol);
    findings.push_back(
        {detail::message("{} {} {} {}",
                         {kind, std::min(one, other), std::max(one, other), one.empty() ? name + subject : ""}),
         detail::message("{}: {}\n{}{}  in the kernel {}, with waves of {}\n",
                         {kind, subject, line_of(first), second ? line_of(*second) : "", name, options.wave}),
         kind,
         {one, other}});
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> freed_;
  std::set<std::tuple<const char*, std::uint32_t, std::uint32_t>> reported_;
};

/// Runs every block, and returns when all have ended.
void run_grid(Launch& launch);

/// Ends the launch, from inside the kernel.
[[noreturn]] void stop_kernel() noexcept;

/// Calls `visit(lane)` for each lane, from the lowest.
inline void each_lane(Lanes lanes, const auto& visit) {
  for (; lanes != 0; lanes &= lanes - 1)
    visit(static_cast<std::uint32_t>(std::countr_zero(lanes)));
}

} // namespace weft::emulator
