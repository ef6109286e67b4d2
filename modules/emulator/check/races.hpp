// Remembers accesses, and finds two that nothing orders. races.cpp states the model.
#pragma once
#include "check/findings.hpp"
#include "check/order.hpp"

#include <span>

namespace weft::machine {

/// A record's number, and below it a lane.
using Stamp = std::uint32_t;

/// The latest accesses of each kind to each cell of some memory. A cell is as wide as the narrowest access so far.
class Shadow {
public:
  explicit Shadow(std::uint32_t bytes = 0) : bytes_{bytes} {}

  [[nodiscard]] int cell_shift() const { return cell_shift_; }
  [[nodiscard]] std::uint32_t cells() const { return ((bytes_ - 1) >> cell_shift_) + 1; }
  /// As bits: the kinds that have a plane.
  [[nodiscard]] unsigned kinds() const { return kinds_; }
  [[nodiscard]] Stamp* plane(AccessKind kind) const;
  Stamp* make_plane(AccessKind kind);
  void drop_empty_planes();
  void narrow_cells_to(std::uint32_t bytes);

private:
  std::uint32_t bytes_;
  std::uint16_t kinds_ = 0;
  std::uint8_t cell_shift_ = 4;
  std::vector<std::unique_ptr<Stamp[]>> planes_; ///< In the order of their kinds.
};

/// Lanes whose reads have raced, with the number of one of the launch's deferred races.
struct RacedLanes {
  LaneMask lanes = 0;
  std::uint32_t race = 0;
};

/// One instruction's accesses to the memory of one shadow.
struct Access {
  const Instruction* instruction;
  AccessKind kind;
  LaneMask lanes;
  const std::uint32_t* offsets; ///< By lane.
  std::uint32_t bytes;
  std::uint32_t unused_bytes = 0;    ///< As bits.
  std::uint64_t address = 0;         ///< The generic one of offset 0.
  const std::byte* memory = nullptr; ///< Likewise.
  const std::byte* values = nullptr; ///< What a store is about to write, lane after lane.
  std::optional<Author> author = {}; ///< If it is not the wave, now.
  int only_lane = -1;                ///< If one lane makes all the accesses, and `lanes` only counts them.
  Site site = 0;                     ///< If it is not the wave's present one.

  bool may_be_cached = false;
  RacedLanes* raced = nullptr; ///< If it is given, races within the block go there and are not told.

  [[nodiscard]] int lane_of(int index) const { return only_lane >= 0 ? only_lane : index; }
};

/// Bytes that a launch has touched, for the comparison with other streams.
struct [[gnu::packed]] Touch {
  std::uint64_t address : 56, bytes : 40; // a launch may leave one for every few bytes
  bool writes : 1;
  bool is_strong : 1 = false;
  Site site : 30 = 0;
};

class History {
public:
  /// Reports the earlier accesses with which this one races.
  void check(Wave& wave, Shadow& shadow, const Access& access);
  void insert(Wave& wave, Shadow& shadow, const Access& access);

  /// Forgets all accesses, at no cost. Returns false if the shadows must be emptied as well.
  bool forget();

  /// Records are numbered in order, so that the asynchronous ones among them can be given their author later.
  [[nodiscard]] std::uint32_t next_number() const { return first_number_ + count_; }
  [[nodiscard]] Site site_of(std::uint32_t number) const { return record_at(number - first_number_).site; }
  void set_author(std::uint32_t first, std::uint32_t end, const Author& author);

  void add_touches(const Shadow& shadow, std::uint64_t address, std::uint32_t bytes, std::vector<Touch>& touches) const;

private:
  /// An access by some lanes, and a link to an older one of the same cell. Lanes are counted from that of the stamp,
  /// so one record serves all the cells of a regular access.
  struct Record {
    Site site;
    std::uint32_t block;
    Time time;
    LaneMask lanes;
    Stamp older;
    Agent agent;
    bool has_two_apart; ///< With the older ones it has two threads of one block that only its barrier can order.

    [[nodiscard]] Author author() const { return {block, time, agent}; }
    bool operator==(const Record&) const = default;
  };
  class Checking;
  class Inserting;

  [[nodiscard]] bool is_live(Stamp stamp) const { return stamp / wave_lanes >= first_number_; }
  [[nodiscard]] const Record& record_of(Stamp stamp) const { return record_at(stamp / wave_lanes - first_number_); }
  [[nodiscard]] LaneMask lanes_of(Stamp stamp) const { return std::rotl(record_of(stamp).lanes, stamp % wave_lanes); }
  [[nodiscard]] Stamp older_than(Stamp stamp) const;

  [[nodiscard]] Record& record_at(std::uint32_t index) const {
    return chunks_[index / chunk_records][index % chunk_records];
  }
  void add(const Record& record);

  static constexpr std::uint32_t chunk_records = 256;
  std::vector<std::unique_ptr<Record[]>> chunks_;
  std::uint32_t count_ = 0;
  std::uint32_t first_number_ = 1;
};

} // namespace weft::machine
