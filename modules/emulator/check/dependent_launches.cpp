#include "check/dependent_launches.hpp"

#include "check/cells.hpp"
#include "machine/core.hpp"

namespace weft::machine {
namespace {

Clock after_wait() { return {earlier_kernel.block, {0, {{earlier_kernel.agent, earlier_kernel.time + 1}}}}; }

bool has_waited(Viewpoint& view) { return view.unordered(earlier_kernel, 1) == 0; }

} // namespace

void wait_for_earlier_kernel(Wave& wave, const Instruction& /*instruction*/, LaneMask lanes) {
  wave.block->has_waited_for_earlier_kernel = true;
  if (wave.checks().races && wave.launch().may_start_early)
    acquire(wave, lanes, {after_wait(), {}, {}});
}

void free_next_kernel(Wave& wave, const Instruction& /*instruction*/, LaneMask /*lanes*/) {
  if (wave.checks().races && !wave.core().is_trial() && !std::exchange(wave.block->has_freed_next_kernel, true) &&
      !wave.block->has_waited_for_earlier_kernel)
    ++wave.launch().early_freeing_blocks;
}

Clock wait_known_to(const Wave& wave, int lane) {
  Viewpoint view{wave, lane, true};
  return wave.launch().may_start_early && has_waited(view) ? after_wait() : Clock{};
}

void note_early_touches(Wave& wave, const Access& access) {
  std::vector<Touch>& touches = wave.launch().early_touches;
  for (const int index : LanesOf{access.lanes}) {
    Viewpoint view{wave, access.lane_of(index), true};
    if (!has_waited(view))
      cells::append(touches, cells::touch_of(access.kind, access.address + access.offsets[index], access.bytes,
                                             wave.site(*access.instruction)));
    else if (!view.is_particular)
      return;
  }
}

} // namespace weft::machine
