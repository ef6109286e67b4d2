#include "check/shared_races.hpp"

#include "machine/core.hpp"

#include <algorithm>

namespace weft::machine {
namespace {

constexpr std::size_t most_reads_put_aside = 4096;

} // namespace

void SharedRaces::note(Wave& wave, History& history, const Access& access) {
  Range range;
  for (int lane = 0; lane < wave_lanes; ++lane)
    range.include({access.offsets[lane], access.offsets[lane]});
  range.end += access.bytes;

  const bool is_plain_read = access.kind == AccessKind::read;
  if (!is_plain_read && range.overlaps(read_))
    insert_reads(history, range);
  if (!is_plain_read || range.overlaps(written_))
    history.check(wave, shadow_, access);

  // Within a call, the site would be lost with the frame.
  if (is_plain_read && !access.author && wave.frame->caller == nullptr) {
    if (reads_.size() == most_reads_put_aside)
      insert_reads(history, read_);
    reads_.push_back({*reinterpret_cast<const PerLane<std::uint32_t>*>(access.offsets), range, &wave, access.instruction,
                      wave.block->order.now, access.lanes, access.bytes, access.unused_bytes});
    read_.include(range);
    return;
  }
  history.insert(wave, shadow_, access);
  if (!is_plain_read)
    written_.include(range);
}

void SharedRaces::insert_reads(History& history, const Range& range) {
  Range remaining;
  std::erase_if(reads_, [&](const PutAside& read) {
    if (!read.range.overlaps(range)) {
      remaining.include(read.range);
      return false;
    }
    Wave& wave = *read.wave;
    history.insert(wave, shadow_,
                   {.instruction = read.instruction,
                    .kind = AccessKind::read,
                    .lanes = read.lanes,
                    .offsets = read.offsets.data(),
                    .bytes = read.bytes,
                    .unused_bytes = read.unused_bytes,
                    .author = Author{wave.block->number, read.time, wave.agent()},
                    .site = site_of(*wave.launch().kernel->entry, *read.instruction, 0)});
    return true;
  });
  read_ = remaining;
}

void SharedRaces::forget_reads_put_aside() {
  reads_.clear();
  read_ = {};
}

void SharedRaces::forget() {
  forget_reads_put_aside();
  written_ = {};
}

} // namespace weft::machine
