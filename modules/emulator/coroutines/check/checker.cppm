// Checks each access of a launch: where it lies, whether it was written, and what it races with.
module;
#include <weft/emulator/hooks.hpp>
module weft.emulator:checker;
import weft.prelude.standard;
import weft.runtime;
import :launch;
import :ordering;
import :races;
import :regions;
import :shadow;

namespace weft::emulator {

class Checker;

/// What the checker keeps for a running block.
struct CheckedBlock {
  Checker* checker = nullptr;
  BlockClock clock = {};
  std::vector<SharedCells> slots = {};
  std::deque<SharedShadow> shared = {};
  /// What a pointer of unknown origin may lead to: the threads' frames and stack, and the built-in variables.
  std::function<bool(std::uintptr_t)> is_private = {};
};

class Checker {
public:
  explicit Checker(Launch& launch)
      : ordering{static_cast<std::uint32_t>(volume(launch.configuration.block)),
                 static_cast<std::uint32_t>(launch.options.wave)},
        launch_{launch}, last_shadows_(launch.kernel.sites->count) {}

  /// Tells that no block is running.
  void pause() {
    races_.judge_stores();
    if (ordering.pause())
      for (auto& [region, shadow] : shadows_)
        shadow.keep_first_stamps();
  }

  void judge_stores() { races_.judge_stores(); }

  /// An access as the kernel makes it.
  struct Attempt {
    const Thread& thread;
    CheckedBlock& block;
    std::uintptr_t address;
    std::uintptr_t origin;
    std::size_t bytes;
    std::uint32_t site;
  };

  /// Returns the address to use.
  inline std::uintptr_t access(const Attempt& attempt) {
    if (attempt.bytes == 0)
      return attempt.address;
    if (writes(kind_of(attempt)))
      races_.judge_stores();
    if (GlobalShadow* const last = last_shadows_[attempt.site]; last != nullptr &&
                                                                last->region->holds(attempt.address, attempt.bytes) &&
                                                                last->region->holds(attempt.origin, 1))
      return access_global(attempt, *last);
    for (SharedShadow& shadow : attempt.block.shared)
      if (shadow.region.holds(attempt.origin, 0))
        return access_shared(attempt, shadow);
    return access_elsewhere(attempt);
  }

  /// Reports an access that must not happen, and returns harmless memory for it.
  std::uintptr_t refuse(const Attempt& attempt, bool is_enabled, std::string_view kind, const auto& subject) {
    if (!is_enabled)
      return attempt.address;
    launch_.report(kind, deed_of(attempt), std::nullopt, subject);
    // A loop that has run past its array may never end.
    constexpr Index most_refusals = 1 << 22;
    constexpr std::size_t most_bytes = 1 << 26;
    if (++refusals_ > most_refusals || attempt.bytes > most_bytes)
      stop_kernel();
    std::vector<CacheLine>& scratch = scratch_[writes(kind_of(attempt)) ? 1 : 0];
    scratch.assign(attempt.bytes / sizeof(CacheLine) + 1, {});
    return reinterpret_cast<std::uintptr_t>(scratch.data());
  }

  [[nodiscard]] Launch& launch() const { return launch_; }

  Ordering ordering;

private:
  [[nodiscard]] Access kind_of(const Attempt& attempt) const {
    return static_cast<Access>(launch_.site(attempt.site).access);
  }

  [[nodiscard]] Deed deed_of(const Attempt& attempt) const {
    return {verb_of(kind_of(attempt)), {attempt.site, attempt.thread.number, attempt.block.clock.number}};
  }

  std::uintptr_t refuse_outside(const Attempt& attempt, const Region& region) {
    return refuse(attempt, launch_.options.checks.bounds, "out of bounds", [&] {
      return region.describe(region.holds(attempt.address, 1) ? region.end() : attempt.address, attempt.bytes);
    });
  }

  [[nodiscard]] bool is_misaligned(const Attempt& attempt) const {
    return (attempt.address & (launch_.site(attempt.site).alignment - 1)) != 0 && launch_.options.checks.alignment;
  }

  [[gnu::cold]] std::uintptr_t refuse_misaligned(const Attempt& attempt, const Region& region) {
    return refuse(attempt, true, "misaligned access", [&] {
      return detail::message("{} is not at a multiple of {} bytes",
                             {region.describe(attempt.address, 0), launch_.site(attempt.site).alignment});
    });
  }

  /// Makes the touch, after the ordering has seen it.
  Touch touch_of(const Attempt& attempt, const Region& region, bool is_shared) {
    const Site& site = launch_.site(attempt.site);
    const Access kind = kind_of(attempt);
    if (kind > Access::write) {
      const Scope scope = site.is_block_scoped != 0 || is_shared ? block_scope : device_scope;
      if (site.is_observed != 0)
        ordering.acquire(attempt.block.clock, attempt.thread.number, attempt.address, scope);
      if (writes(kind))
        ordering.publish(attempt.block.clock, attempt.thread.number, attempt.address, scope);
    }
    return {{ordering.now(), attempt.thread.number, kind, site.is_block_scoped != 0, attempt.site},
            attempt.block.clock,
            region,
            attempt.address,
            attempt.bytes,
            is_shared};
  }

  [[nodiscard]] Need need_of(const Attempt& attempt) const {
    return launch_.options.checks.uninitialised ? static_cast<Need>(launch_.site(attempt.site).needs_written)
                                                : Need::none;
  }

  void report_unwritten(const Attempt& attempt, const Region& region) {
    launch_.report(uninitialised_read, Deed{"reads it", deed_of(attempt).actor}, std::nullopt,
                   [&] { return "nothing has written " + region.describe(attempt.address, attempt.bytes); });
  }

  [[gnu::noinline]] std::uintptr_t access_shared(const Attempt& attempt, SharedShadow& shadow) {
    if (!shadow.region.holds(attempt.address, attempt.bytes))
      return refuse_outside(attempt, shadow.region);
    if (is_misaligned(attempt))
      return refuse_misaligned(attempt, shadow.region);
    if (races_.note(touch_of(attempt, shadow.region, true), shadow) < need_of(attempt))
      report_unwritten(attempt, shadow.region);
    return attempt.address;
  }

  [[gnu::noinline]] void track_writes(const Attempt& attempt, Region& region, std::size_t offset) {
    if (need_of(attempt) != Need::none && region.written_of(offset, attempt.bytes) < need_of(attempt))
      report_unwritten(attempt, region);
    if (writes(kind_of(attempt)))
      region.mark_written(offset, attempt.bytes);
  }

  [[gnu::noinline]] void note_global(const Attempt& attempt, GlobalShadow& shadow) {
    races_.note(touch_of(attempt, *shadow.region, false), shadow);
  }

  [[gnu::always_inline]] inline std::uintptr_t access_global(const Attempt& attempt, GlobalShadow& shadow) {
    Region& region = *shadow.region;
    if (is_misaligned(attempt))
      return refuse_misaligned(attempt, region);
    const std::size_t offset = attempt.address - region.begin;
    if (!region.is_written())
      track_writes(attempt, region, offset);
    const Access kind = kind_of(attempt);
    const Stamp stamp{ordering.now(), attempt.thread.number, kind, 0, attempt.site};
    if (kind > Access::write || !races_.note_quickly(stamp, shadow, offset, attempt.bytes))
      note_global(attempt, shadow);
    return attempt.address;
  }

  /// Memory that was allocated since the launch counts too, as that of a kernel's own `malloc` is.
  [[nodiscard]] RegionMap::Entry entry_at(std::uintptr_t address) const {
    const RegionMap::Entry* const then = launch_.regions->find(address);
    if (then != nullptr && !then->is_freed)
      return *then;
    const std::shared_ptr<Region> now = Regions::instance().now()->find_live(reinterpret_cast<const void*>(address));
    const bool is_the_kernels = now != nullptr && now->is_from_kernel;
    return is_the_kernels || (then == nullptr && now != nullptr) ? RegionMap::Entry{now}
           : then != nullptr                                     ? *then
                                                                 : RegionMap::Entry{};
  }

  /// A pointer may lie a little before its region, as one for counting from 1 does.
  static bool may_lead_to(std::uintptr_t origin, const Region& of_origin, const Region& region) {
    constexpr std::uintptr_t most_before = 4096;
    return &of_origin == &region || of_origin.is_piece ||
           (origin != of_origin.begin && region.begin - origin <= most_before);
  }

  [[gnu::noinline]] std::uintptr_t access_elsewhere(const Attempt& attempt) {
    if (attempt.block.is_private(attempt.address))
      return attempt.address;
    for (SharedShadow& shadow : attempt.block.shared)
      if (shadow.region.holds(attempt.address, 1))
        return access_shared(attempt, shadow);

    // No owner of a region is alive in here, since a refusal may never return.
    const auto look_up = [&](std::uintptr_t address) {
      const RegionMap::Entry entry = entry_at(address);
      GlobalShadow* const shadow =
          entry.region != nullptr ? &shadows_.try_emplace(entry.region.get(), entry.region).first->second : nullptr;
      return std::pair{shadow, entry.is_freed};
    };
    const auto [shadow, is_freed] = look_up(attempt.address);
    const auto [origin, is_origin_freed] = look_up(attempt.origin);
    const bool checks_bounds = launch_.options.checks.bounds;
    if (origin != nullptr && !is_origin_freed &&
        (shadow == nullptr || !may_lead_to(attempt.origin, *origin->region, *shadow->region)))
      return refuse_outside(attempt, *origin->region);
    if (shadow == nullptr)
      return refuse(attempt, checks_bounds, "out of bounds", [&] {
        return std::string{attempt.origin == 0 ? "the pointer is null" : "the address is not in device memory"};
      });
    if (is_freed)
      return refuse(attempt, checks_bounds, "use after free",
                    [&] { return shadow->region->describe(attempt.address, attempt.bytes); });
    if (!shadow->region->holds(attempt.address, attempt.bytes))
      return refuse_outside(attempt, *shadow->region);
    last_shadows_[attempt.site] = shadow;
    return access_global(attempt, *shadow);
  }

  Launch& launch_;
  RaceFinder races_{launch_, ordering};
  std::unordered_map<const Region*, GlobalShadow> shadows_;
  std::vector<GlobalShadow*> last_shadows_; ///< By site.
  std::vector<CacheLine> scratch_[2];
  Index refusals_ = 0;
};

namespace {

CheckedBlock& checked(const BlockValues* block) { return *static_cast<CheckedBlock*>(block->checker); }

std::uintptr_t number_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

} // namespace

extern "C" {

void* weft_emulator_access(Thread* thread, const BlockValues* block, void* address, const void* origin,
                           std::uint64_t bytes, std::uint32_t site) noexcept {
  return reinterpret_cast<void*>(
      checked(block).checker->access({*thread, checked(block), number_of(address), number_of(origin), bytes, site}));
}

void* weft_emulator_overrun(Thread* thread, const BlockValues* block, void* address, std::int64_t offset,
                            std::uint64_t size, std::uint64_t bytes, std::uint32_t site) noexcept {
  Checker& checker = *checked(block).checker;
  return reinterpret_cast<void*>(checker.refuse({*thread, checked(block), number_of(address), 0, bytes, site},
                                                checker.launch().options.checks.bounds, "out of bounds", [&] {
                                                  const auto step = static_cast<Index>(bytes);
                                                  return detail::message(
                                                      "element {} of {}, which has {}",
                                                      {offset / step, checker.launch().site(site).array, size / bytes});
                                                }));
}

void weft_emulator_undefined(Thread* thread, const BlockValues* block, std::uint32_t shuffle_site,
                             std::uint32_t site) noexcept {
  Launch& launch = checked(block).checker->launch();
  const Index number = checked(block).clock.number;
  if (launch.options.checks.masks)
    launch.report("shuffle from an inactive lane",
                  {"gets a value that depends on it", {shuffle_site, thread->number, number}},
                  Deed{"stores that value, or by it", {site, thread->number, number}},
                  [] { return std::string{"the lane that is read takes no part"}; });
}

void weft_emulator_misaligned(Thread* thread, const BlockValues* block, std::uint32_t site) noexcept {
  Launch& launch = checked(block).checker->launch();
  if (launch.options.checks.alignment)
    launch.report("misaligned access", {"passes it", {site, thread->number, checked(block).clock.number}}, std::nullopt,
                  [] { return std::string{"a matrix and its rows must start at multiples of 16 bytes"}; });
}
}

} // namespace weft::emulator
