#include "check/visits.hpp"

#include "check/advice.hpp"
#include "machine/core.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

void report_visit(const Block& visited, const Visit& visit, std::string_view kind, std::string_view missing) {
  visit.visitor->report(kind, visit.site, 0, [&] {
    return std::format("\n  {} uses the shared memory of {} by {} at {}\n  missing: {}",
                       visit.visitor->name(first_lane(visit.lanes)), visited.launch->name_block(visited.number),
                       instruction_at(visit.site).name, describe(visit.site), missing);
  });
}

void report_late(const Block& visited, const Visit& visit) {
  if (visit.needs_wait)
    report_visit(visited, visit, "copy in flight at the exit",
                 "a wait on the copy's mbarrier, before that block exits");
  else
    report_visit(visited, visit, "shared memory of a block that may have exited",
                 "a cluster barrier or a wait on an mbarrier, after this and before that block exits");
}

bool is_known_in(const Block& block, const Visit& visit) {
  LaneMask unknown = visit.lanes;
  for (const Wave& wave : block.waves)
    for (const int lane : LanesOf{unknown == 0 ? 0 : wave.order.lanes_differ ? wave.lanes : 1})
      unknown = Viewpoint{wave, lane, true}.unordered(visit.author, unknown);
  return unknown == 0;
}

void check_groups(const Wave& wave, const Groups& groups, std::string_view family, std::string_view suffix) {
  if (const std::optional<Groups::InFlight> work = groups.oldest())
    report_visit(*wave.block, {{}, work->lanes, &wave, work->site, 0, true}, "copy in flight at the exit",
                 missing_wait(family, work->later_groups ? std::optional{0U} : std::nullopt, suffix) +
                     ", before the exit");
}

} // namespace

void note_visit(Wave& wave, Block& visited, const Instruction& instruction, LaneMask lanes,
                std::optional<Author> author, bool needs_wait) {
  const Visit visit{author.value_or(Author{wave.block->number, wave.block->order.now, wave.agent()}),
                    lanes,
                    &wave,
                    wave.site(instruction),
                    wave.cluster_phase,
                    needs_wait};
  if (&visited != wave.block && !Viewpoint{wave, first_lane(lanes), true}.knows_of(visited.number))
    report_visit(visited, visit, "shared memory of a block that may not have started", "a cluster barrier before this");
  if (visited.live_waves == 0)
    report_late(visited, visit);
  const auto same = std::ranges::find_if(visited.visits, [&](const Visit& other) {
    return other.visitor == &wave && other.author.block == visit.author.block &&
           other.author.agent == visit.author.agent && other.lanes == lanes && other.needs_wait == needs_wait;
  });
  (same != visited.visits.end() ? *same : visited.visits.emplace_back()) = visit;
}

void check_exit(Wave& last) {
  const Block& block = *last.block;
  for (const Visit& visit : block.visits)
    if ((visit.needs_wait || block.passed_cluster_phase <= visit.cluster_phase) && !is_known_in(block, visit))
      report_late(block, visit);
  for (const Wave& wave : block.waves) {
    check_groups(wave, wave.bulk_reads, "cp.async.bulk", ".read");
    if (last.checks().strict) // the card itself waits for these, and CuTe's tutorials rely on it
      check_groups(wave, wave.copies, "cp.async", "");
  }
}

} // namespace weft::machine
