#include "check/stream_races.hpp"

#include "machine/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <format>
#include <set>

namespace weft::machine {
namespace {

constexpr int open_to_host = PROT_READ | PROT_WRITE, most_faults_on_a_page = 64;

std::string describe_deed(const Work& work, bool writes, Site site) {
  return std::format("{}, on {}, {} it{}", work.name, work.timeline->name, writes ? "writes" : "reads",
                     site != 0 ? " at " + describe(site) : "");
}

} // namespace

void StreamClock::include(const Entry& entry) {
  const auto found = std::ranges::find(entries_, entry.first, &Entry::first);
  if (found != entries_.end())
    found->second = std::max(found->second, entry.second);
  else if (entry.second > entry.first->forgotten)
    entries_.push_back(entry);
}

void StreamClock::lower(const Entry& entry) {
  if (const auto found = std::ranges::find(entries_, entry.first, &Entry::first); found != entries_.end())
    found->second = std::min(found->second, entry.second);
}

void StreamClock::join(const StreamClock& other) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.second <= entry.first->forgotten; });
  for (const Entry& entry : other.entries_)
    include(entry);
}

bool StreamClock::covers(const Timeline& timeline, std::uint64_t number) const {
  return number <= timeline.forgotten || std::ranges::any_of(entries_, [&](const Entry& entry) {
           return entry.first.get() == &timeline && number <= entry.second;
         });
}

bool StreamClock::is_done() const {
  return std::ranges::all_of(entries_, [](const Entry& entry) { return entry.second <= entry.first->done; });
}

void StreamRaces::add(const std::shared_ptr<const Work>& work, const StreamClock& clock, std::span<const Touch> touches,
                      bool has_releases) {
  std::map<std::tuple<std::uint64_t, bool, bool>, std::vector<Run>> by_page;
  for (const Touch& touch : touches)
    for (std::uint64_t at = touch.address, end = touch.address + touch.bytes, next = 0; at < end; at = next) {
      const std::uint64_t page = at / page_bytes * page_bytes;
      next = std::min(end, page + page_bytes);
      by_page[{page, touch.writes, touch.is_strong}].push_back(
          {static_cast<std::uint16_t>(at - page), static_cast<std::uint16_t>(next - page), touch.site});
    }

  std::vector<Conflict> conflicts;
  std::set<const Work*> signalled_by; // kernels that run side by side may hand data over through a flag
  for (auto& [key, runs] : by_page) {
    const auto& [page, writes, is_strong] = key;
    std::ranges::sort(runs, {}, &Run::first);
    std::vector<Mark>& marks = marks_[page];
    std::erase_if(marks, [&](const Mark& mark) {
      if (mark.work != work && mark.work->precedes(clock)) {
        const bool is_repeated = (writes || !mark.writes) && mark.is_strong == is_strong && mark.runs == runs;
        return is_repeated || mark.work->number <= mark.work->timeline->forgotten;
      }
      const bool may_conflict = mark.work != work && (writes || mark.writes);
      for (auto own = runs.cbegin(), other = mark.runs.cbegin();
           may_conflict && own != runs.cend() && other != mark.runs.cend();) {
        if (own->end <= other->first || other->end <= own->first) {
          ++(own->end <= other->first ? own : other);
          continue;
        }
        if (!is_strong || !mark.is_strong)
          conflicts.push_back({page + std::max(own->first, other->first),
                               {mark.work, mark.writes, false, false, {*other}},
                               {work, writes, false, false, {*own}}});
        else if (has_releases && mark.has_releases)
          signalled_by.insert(mark.work.get());
        break;
      }
      return false;
    });
    marks.push_back({work, writes, is_strong, has_releases, std::move(runs)});

    if (const Allocation* const allocation = memory_.find(page);
        allocation != nullptr && allocation->is_host_visible() && allocation->kind != MemoryKind::registered &&
        !memory_.is_open_to_host) {
      const int present = protection_.contains(page) ? protection_[page] : open_to_host;
      wanted_protection_.try_emplace(page, present).first->second &= writes ? PROT_NONE : PROT_READ;
      if (is_strong && writes)
        flag_clocks_.try_emplace(work.get(), clock).first->second.include({work->timeline, work->number});
    }
  }
  apply_protection();

  std::erase_if(conflicts,
                [&](const Conflict& conflict) { return signalled_by.contains(conflict.earlier.work.get()); });
  std::set<std::tuple<const Work*, Site, Site>> told;
  for (const Conflict& conflict : conflicts)
    if (told.emplace(conflict.earlier.work.get(), conflict.earlier.runs[0].site, conflict.later.runs[0].site).second)
      report(conflict);
}

void StreamRaces::report(const Conflict& conflict) const {
  const auto& [address, earlier, later] = conflict;
  const Allocation* const allocation = memory_.nearest(address);
  tell(
      "race in global memory", earlier.runs[0].site, later.runs[0].site,
      [&] {
        return std::format(": {}\n  {}\n  {}\n  {}",
                           allocation != nullptr ? allocation->describe(address) : "freed memory",
                           describe_deed(*earlier.work, earlier.writes, earlier.runs[0].site),
                           describe_deed(*later.work, later.writes, later.runs[0].site),
                           earlier.work->timeline == later.work->timeline
                               ? "missing: a griddepcontrol.wait before that, since its launch lets it start early"
                               : "and nothing orders the two streams");
      },
      std::min(earlier.work->name, later.work->name) + std::max(earlier.work->name, later.work->name));
}

void StreamRaces::protect(std::uint64_t page, const StreamClock& waited) {
  int allowed = open_to_host;
  for (const Mark& mark : marks_[page])
    if (!mark.work->precedes(waited))
      allowed &= mark.writes ? PROT_NONE : PROT_READ;
  wanted_protection_[page] = allowed;
}

void StreamRaces::apply_protection() {
  for (auto first = wanted_protection_.begin(), end = first; first != wanted_protection_.end(); first = end) {
    std::uint64_t bytes = 0;
    bool is_changed = false;
    for (; end != wanted_protection_.end() && end->first == first->first + bytes && end->second == first->second;
         ++end, bytes += page_bytes) {
      is_changed |=
          std::exchange(protection_.try_emplace(end->first, open_to_host).first->second, end->second) != end->second;
      if (end->second == open_to_host)
        protection_.erase(end->first);
    }
    if (is_changed)
      mprotect(reinterpret_cast<void*>(first->first), bytes, first->second);
  }
  wanted_protection_.clear();
}

void StreamRaces::settle(const StreamClock& waited, bool is_idle) {
  if (is_idle)
    for (const auto& [timeline, number] : waited.entries())
      timeline->forgotten = std::max(timeline->forgotten, number);
  for (const auto& [page, allowed] : protection_)
    protect(page, waited);
  apply_protection();
}

void StreamRaces::forget_all() {
  if (!marks_.empty())
    marks_ = decltype(marks_){};
  flag_clocks_.clear();
  faults_.clear();
}

void StreamRaces::forget(std::uint64_t address, std::uint64_t bytes) {
  protection_.erase(protection_.lower_bound(address), protection_.lower_bound(address + bytes));
}

void StreamRaces::guard_again(const StreamClock& waited) {
  for (const std::uint64_t page : std::exchange(opened_, {}))
    if (memory_.find(page) != nullptr)
      protect(page, waited);
  apply_protection();
}

bool StreamRaces::guards(std::uint64_t address) const {
  return protection_.contains(address / page_bytes * page_bytes);
}

StreamClock StreamRaces::note_host_access(std::uint64_t address, bool writes, const StreamClock& waited) {
  const std::uint64_t page = address / page_bytes * page_bytes;
  StreamClock signalled;
  for (const Mark& mark : marks_[page]) {
    const auto run = std::ranges::find_if(
        mark.runs, [&](const Run& one) { return address - page >= one.first && address - page < one.end; });
    if (run == mark.runs.end() || mark.work->precedes(waited) || !(writes || mark.writes))
      continue;
    if (mark.is_strong) {
      signalled.join(flag_clocks_[mark.work.get()]);
      continue;
    }
    tell(
        "race with the host", run->site, 0,
        [&] {
          return std::format(": {}\n  {}\n  the host {} it, and has not waited for that",
                             memory_.find(page)->describe(address), describe_deed(*mark.work, mark.writes, run->site),
                             writes ? "writes" : "reads");
        },
        mark.work->name);
  }
  if (++faults_[page] < most_faults_on_a_page)
    opened_.push_back(page);
  wanted_protection_[page] = open_to_host;
  apply_protection();
  return signalled;
}

} // namespace weft::machine
