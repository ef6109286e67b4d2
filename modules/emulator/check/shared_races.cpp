#include "check/shared_races.hpp"

#include "machine/core.hpp"

#include <algorithm>

namespace weft::machine {
namespace {

constexpr std::size_t most_reads_put_aside = 4096;

} // namespace

void SharedRaces::note(Wave& wave, History& history, const Access& access) {
  const Range range = Range::of(access.offsets, access.bytes);
  if (range.end <=
      first_shared_address) // cooperative groups order their own scratch by what the card does, and not by the model
    return;
  if (access.kind == AccessKind::read && !access.author)
    return note_read(wave, history, access, range);
  if (range.overlaps(read_) && access.kind != AccessKind::read)
    insert_reads(history, range);
  history.check(wave, shadow_, access);
  history.insert(wave, shadow_, access);
  if (access.kind != AccessKind::read)
    written_.include(range);
}

void SharedRaces::note_read(Wave& wave, History& history, const Access& access, const Range& range) {
  if (range.overlaps(written_))
    history.check(wave, shadow_, access);
  if (reads_.size() == most_reads_put_aside)
    insert_reads(history, read_);
  reads_.emplace_back(*reinterpret_cast<const PerLane<std::uint32_t>*>(access.offsets), range, &wave,
                      access.instruction, wave.site(*access.instruction), wave.block->order.now, access.lanes,
                      access.bytes, access.unused_bytes);
  read_.include(range);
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
                    .site = read.site});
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
