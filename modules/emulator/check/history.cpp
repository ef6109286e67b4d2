// Remembers accesses for the race checker.
//
// Each cell has a list of accesses for each kind. The invariant: if an access that has left a list races with a later
// one, then so does one that is still there. One leaves when a later one of its kind, or a plain write, happens after
// it. A new one is left out if its thread is there already, with no sync since; if one there is by a block that ended
// without a release, which nothing can follow; or if two threads are there that only the block's barrier can order.
#include "check/cells.hpp"
#include "machine/core.hpp"

#include <numeric>

namespace weft::machine {
namespace {

using namespace cells;

constexpr std::uint32_t most_records = std::numeric_limits<Stamp>::max() / wave_lanes;

} // namespace

Stamp* Shadow::plane(AccessKind kind) const { return planes_[std::popcount(kinds_ & (set_of(kind) - 1))].get(); }

Stamp* Shadow::make_plane(AccessKind kind) {
  if (!contains(kinds_, kind)) {
    planes_.insert(planes_.begin() + std::popcount(kinds_ & (set_of(kind) - 1)), std::make_unique<Stamp[]>(cells()));
    kinds_ |= set_of(kind);
  }
  return plane(kind);
}

void Shadow::drop_empty_planes() {
  for (const int kind : LanesOf{kinds_})
    if (const Stamp* const stamps = plane(AccessKind(kind));
        std::all_of(stamps, stamps + cells(), [](Stamp stamp) { return stamp == 0; })) {
      planes_.erase(planes_.begin() + std::popcount(kinds_ & (set_of(AccessKind(kind)) - 1)));
      kinds_ &= ~set_of(AccessKind(kind));
    }
}

void Shadow::narrow_cells_to(std::uint32_t bytes) {
  const int halvings = cell_shift_ - std::countr_zero(bytes);
  if (halvings <= 0)
    return;
  cell_shift_ -= halvings;
  for (std::unique_ptr<Stamp[]>& plane : planes_) {
    auto finer = std::make_unique_for_overwrite<Stamp[]>(cells());
    for (std::uint32_t cell = 0; cell < cells(); ++cell)
      finer[cell] = plane[cell >> halvings];
    plane = std::move(finer);
  }
}

void History::add(const Record& record) {
  if (count_ == chunks_.size() * chunk_records)
    chunks_.push_back(std::make_unique_for_overwrite<Record[]>(chunk_records));
  record_at(count_++) = record;
}

Stamp History::older_than(Stamp stamp) const {
  return seen_from(-static_cast<int>(stamp % wave_lanes), record_of(stamp).older);
}

class History::Inserting {
public:
  Inserting(History& history, Wave& wave, const Access& access)
      : history_{history}, wave_{wave}, access_{access},
        author_{access.author.value_or(Author{wave.block->number, wave.block->order.now, wave.agent()})} {
    const Traits& traits = wave.launch().kernel->traits;
    // A later read may have seen a strong write, or a strong read may have seen one: they are not interchangeable.
    may_stand_in_ = access.kind == read || (access.kind != write && !traits.observes);
    only_barriers_order_ = !traits.releases;
  }

  /// Returns the cell's new stamp, for an access by `lanes`, of which `lane` is one.
  Stamp stamp_over(Stamp old, int lane, LaneMask lanes) {
    const Key key{history_.is_live(old) ? seen_from(lane, old) : 0, std::rotr(lanes, lane)};
    if (key != last_key_) {
      Viewpoint view{wave_, lane};
      last_number_ =
          history_.is_live(old) && is_covered(old, lanes) ? 0 : number_of({without_ordered(old, view), key.second});
      last_key_ = view.is_particular && access_.only_lane < 0 ? Key{} : key;
    }
    return last_number_ != 0 ? last_number_ * wave_lanes + lane : old;
  }

  /// Stamps cells whose lists are alike. Returns false if each lane must be asked after all.
  bool stamp_alike(Stamp* plane, const DenseCells cells) {
    const Stamp first = stamp_over(plane[cells.first], cells.lane, lane_bit(cells.lane));
    if (last_key_ == Key{})
      return false;
    if (last_number_ != 0)
      std::iota(plane + cells.first, plane + cells.first + cells.count, first);
    return true;
  }

  /// For an access that one lane makes of many chunks. Their cells mostly have one stamp.
  void stamp_chunks(const Shadow& shadow, Stamp* plane) {
    Stamp before = ~Stamp{0};
    Stamp after = 0;
    for_each_cell(shadow, access_, [&](std::uint32_t cell, int /*index*/) {
      if (plane[cell] != before) [[unlikely]]
        after = stamp_over(before = plane[cell], access_.only_lane, lane_bit(access_.only_lane));
      plane[cell] = after;
    });
  }

private:
  using Key = std::pair<Stamp, LaneMask>;

  [[nodiscard]] bool is_covered(Stamp head, LaneMask lanes) const {
    const Record& newest = history_.record_of(head);
    const BlockOrder& order = wave_.block->order;
    if (author_.agent >= first_asynchronous_agent && newest.author() == author_)
      return true;
    if (newest.block != author_.block)
      return may_stand_in_ && wave_.core().has_ended_unreleased(newest.block);
    if (!may_stand_in_ || author_.time > order.now || author_.agent != wave_.agent())
      return false;
    if (only_barriers_order_ && newest.has_two_apart && newest.time >= order.last_barrier && newest.time <= order.now)
      return true;
    const Time since = std::max(order.last_barrier, wave_.order.last_tick);
    for (Stamp stamp = head; lanes != 0 && history_.is_live(stamp); stamp = history_.older_than(stamp)) {
      const Record& record = history_.record_of(stamp);
      if (record.block != author_.block || record.agent != author_.agent || record.time < since ||
          record.time > order.now)
        break;
      lanes &= ~history_.lanes_of(stamp);
    }
    return lanes == 0;
  }

  Stamp without_ordered(Stamp stamp, Viewpoint& view) const {
    for (; history_.is_live(stamp); stamp = history_.older_than(stamp)) {
      const Record& record = history_.record_of(stamp);
      // A read that was put aside is older than what its wave has learnt since, so only its own thread's give way.
      const bool precedes = access_.site != 0
                                ? record.block == author_.block && record.agent == author_.agent &&
                                      record.time <= author_.time && history_.lanes_of(stamp) == lane_bit(view.lane)
                                : view.unordered(record.author(), history_.lanes_of(stamp)) == 0;
      if (!precedes)
        return seen_from(view.lane, stamp);
    }
    return 0;
  }

  std::uint32_t number_of(Key key) {
    for (const auto& [made_for, number] : std::span{made_}.first(std::min(made_count_, made_.size())))
      if (made_for == key)
        return number;
    if (history_.next_number() == most_records)
      wave_.fail(Fault::launch_failure, "too large a launch", *access_.instruction, first_lane(access_.lanes),
                 "makes one access more than the 2^27 of whole waves that the checker can remember");
    if (site_ == 0)
      site_ = access_.site != 0 ? access_.site : wave_.site(*access_.instruction);
    const Record* const older = key.first != 0 ? &history_.record_of(key.first) : nullptr;
    const bool has_two_apart =
        older != nullptr && older->block == author_.block && older->time >= wave_.block->order.last_barrier &&
        ((older->agent != author_.agent && !(wave_.includes(older->agent) && wave_.includes(author_.agent))) ||
         older->has_two_apart ||
         (!wave_.launch().kernel->traits.syncs_lanes && !wave_.is_in_lock_step() &&
          std::rotl(older->lanes, static_cast<int>(key.first % wave_lanes)) != key.second));
    const Record record{site_, author_.block, author_.time, key.second, key.first, author_.agent, has_two_apart};
    // The parts of one large copy or product share a record.
    if (author_.agent < first_asynchronous_agent || history_.count_ == 0 ||
        history_.record_at(history_.count_ - 1) != record)
      history_.add(record);
    made_[made_count_++ % made_.size()] = {key, history_.next_number() - 1};
    return history_.next_number() - 1;
  }

  History& history_;
  Wave& wave_;
  const Access& access_;
  Author author_;
  bool may_stand_in_, only_barriers_order_;
  Site site_ = 0;
  Key last_key_;
  std::uint32_t last_number_ = 0; ///< 0 if the cell stays as it is.
  std::array<std::pair<Key, std::uint32_t>, 8> made_;
  std::size_t made_count_ = 0;
};

void History::insert(Wave& wave, Shadow& shadow, const Access& access) {
  fit_cells(shadow, access);
  Stamp* const plane = shadow.make_plane(access.kind);

  // A plain write comes after all the others, or has been reported. An update that is used has seen the strong writes.
  const bool sees_writes = access.instruction->effect == Effect::atomic && access.instruction->memory.is_result_used;
  const unsigned superseded = access.kind == write                         ? ~set_of(write)
                              : sees_writes && access.kind == strong_write ? strong_writes & ~block_scoped
                                                                           : 0;
  const DenseCells dense{shadow, access};
  for (const int kind : LanesOf{shadow.kinds() & superseded}) {
    Stamp* const other = shadow.plane(AccessKind(kind));
    std::fill_n(other + dense.first, dense.count, 0);
    if (dense.count == 0)
      for_each_cell(shadow, access, [other](std::uint32_t cell, int /*index*/) { other[cell] = 0; });
  }

  Inserting inserting{*this, wave, access};
  if (access.only_lane >= 0)
    return inserting.stamp_chunks(shadow, plane);
  const bool is_done = dense.are_alike(plane, first_number_ * wave_lanes) && inserting.stamp_alike(plane, dense);
  for (LaneMask rest = is_done ? 0 : access.lanes; rest != 0;) {
    const int lane = first_lane(rest);
    LaneMask neighbours = 0; // of one address
    do
      neighbours |= rest & -rest;
    while ((rest &= rest - 1) != 0 && access.offsets[first_lane(rest)] == access.offsets[lane]);
    for_each_cell(shadow, access, lane,
                  [&](std::uint32_t cell) { plane[cell] = inserting.stamp_over(plane[cell], lane, neighbours); });
  }

  if (sees_writes && access.kind == block_write) {
    Access as_read = access;
    as_read.kind = block_read;
    insert(wave, shadow, as_read);
  }
}

bool History::forget() {
  const bool has_room = next_number() < most_records / 2;
  first_number_ = has_room ? next_number() : 1;
  count_ = 0;
  return has_room;
}

void History::set_author(std::uint32_t first, std::uint32_t end, const Author& author) {
  for (std::uint32_t number = std::max(first, first_number_); number < end; ++number)
    if (Record& record = record_at(number - first_number_);
        record.time == not_yet) // reads that were put aside lie between
      std::tie(record.block, record.time, record.agent) = std::tie(author.block, author.time, author.agent);
}

void History::add_touches(const Shadow& shadow, std::uint64_t address, std::uint32_t bytes,
                          std::vector<Touch>& touches) const {
  const int shift = shadow.cell_shift();
  for (const int kind : LanesOf{shadow.kinds()}) {
    const Stamp* const plane = shadow.plane(AccessKind(kind));
    for (std::uint32_t cell = 0, end = 0; cell < shadow.cells(); cell = end) {
      end = std::find_if(plane + cell, plane + shadow.cells(),
                         [own = plane[cell]](Stamp other) { return (own ^ other) >= wave_lanes; }) -
            plane;
      if (is_live(plane[cell]))
        append(touches, touch_of(AccessKind(kind), address + (cell << shift),
                                 std::min(end << shift, bytes) - (cell << shift), record_of(plane[cell]).site));
    }
  }
}

} // namespace weft::machine
