// Which accesses of a launch come before which. One clock ticks at each barrier, wave sync, fence and change of block.
module;
#include <weft/emulator/abi.hpp>
module weft.emulator:ordering;
import weft.prelude.standard;
import weft.core;
import :hand_overs;
import :launch;

namespace weft::emulator {

enum Scope : std::uint8_t { block_scope, device_scope };

/// What a thread has to do with fences and atomics.
struct ThreadKnowledge {
  Knowledge known = 0;
  Knowledge fenced[2]{};    ///< What its atomics hand over, by scope.
  Knowledge acquired[2]{};  ///< What it last got from one, so that spinning adds no nodes.
  Knowledge published = 0;  ///< The same for what it last gave,
  std::uintptr_t where = 0; ///< and where.
};

/// When the threads of one block last met.
struct BlockClock {
  Index number = 0;
  Time start = 0;
  Time barrier = 0;
  std::vector<Time> wave_syncs; ///< Of each whole wave.
  /// For each thread and each lane of its wave, the time before which that lane's accesses come before the thread's.
  /// It is empty until only some lanes meet.
  std::vector<Time> lane_syncs;
  std::vector<ThreadKnowledge> knowledge; ///< Empty until a thread has any.
};

class Ordering {
public:
  Ordering(std::uint32_t block_threads, std::uint32_t wave_width) : threads_{block_threads}, width_{wave_width} {}

  [[nodiscard]] inline Time now() const { return now_; }

  /// Accesses before this time are of blocks that have ended and have handed nothing over.
  [[nodiscard]] inline Time isolated_until() const { return isolated_until_; }

  [[nodiscard]] Index block_at(Time time) const { return std::prev(turns_.upper_bound(time))->second; }

  /// Returns whether an earlier access comes before what a thread does now.
  inline bool is_ordered(Time time, std::uint32_t earlier_thread, const BlockClock& block, std::uint32_t thread) {
    if (time < grid_barrier_)
      return true;
    if (is_of_block(time, block) &&
        (earlier_thread == thread || time < block.barrier || time < synced_until(block, earlier_thread, thread)))
      return true;
    return !block.knowledge.empty() && block.knowledge[thread].known != 0 &&
           hand_overs_.includes(block.knowledge[thread].known, block_at(time), earlier_thread, time);
  }

  [[nodiscard]] inline bool is_of_block(Time time, const BlockClock& block) const {
    return time >= turn_start_ || (time >= block.start && block_at(time) == block.number);
  }

  void start(BlockClock& block, Index number) {
    block.number = number;
    block.start = block.barrier = tick();
    block.wave_syncs.resize(ceil_div(threads_, width_));
    block.knowledge.clear();
  }

  void give_turn_to(const BlockClock& block) {
    if (turns_.empty() || turns_.rbegin()->second != block.number) {
      turn_start_ = tick();
      turns_.emplace_hint(turns_.end(), turn_start_, block.number);
    }
  }

  /// Tells that no block is running. Returns whether all accesses so far are isolated.
  bool pause() {
    if (hand_overs_.empty() && grid_barrier_ == 0)
      isolated_until_ = tick();
    return isolated_until_ == now_;
  }

  void pass_grid_barrier() { grid_barrier_ = tick(); }

  void pass_barrier(BlockClock& block) {
    block.barrier = tick();
    share(block, [&](const auto& visit) {
      for (std::uint32_t thread = 0; thread < threads_; ++thread)
        visit(thread);
    });
  }

  void sync_lanes(BlockClock& block, std::uint32_t first, Lanes lanes) {
    const Time time = tick();
    if (std::cmp_equal(std::popcount(lanes), std::min(width_, threads_ - first)))
      block.wave_syncs[first / width_] = time;
    else
      sync_some_lanes(block, first, lanes, time);
    share(block, [&](const auto& visit) { each_lane(lanes, [&](std::uint32_t lane) { visit(first + lane); }); });
  }

  /// Lanes that know the same share their nodes.
  void fence(BlockClock& block, std::uint32_t first, Lanes lanes, Scope scope) {
    block.knowledge.resize(threads_);
    const Time time = tick();
    while (lanes != 0) {
      const std::uint32_t lead = first + std::countr_zero(lanes);
      Knowledge released = block.knowledge[lead].known;
      Lanes alike = 0;
      each_lane(lanes,
                [&](std::uint32_t lane) { alike |= Lanes{block.knowledge[first + lane].known == released} << lane; });
      lanes &= ~alike;

      std::map<Time, Lanes> synced{{time, alike}};
      for (std::uint32_t lane = 0; lane < width_; ++lane) {
        Time until = 0;
        each_lane(alike,
                  [&](std::uint32_t own) { until = std::max(until, synced_until(block, first + lane, first + own)); });
        if (until > block.barrier)
          synced[until] |= Lanes{1} << lane;
      }
      for (const auto [until, covered] : synced)
        released = hand_overs_.add({block.number, block.barrier, until, covered, first}, released, time);
      each_lane(alike, [&](std::uint32_t lane) {
        for (int within = block_scope; within <= scope; ++within)
          block.knowledge[first + lane].fenced[within] = released;
      });
    }
  }

  /// An atomic read learns what was published at its address. As on real GPUs, it needs no fence after it.
  void acquire(BlockClock& block, std::uint32_t thread, std::uintptr_t address, Scope scope) {
    for (int within = block_scope; within <= scope && !published_.empty(); ++within) {
      const auto found = published_.find(place_of(block, address, within));
      if (found == published_.end())
        continue;
      block.knowledge.resize(threads_);
      ThreadKnowledge& own = block.knowledge[thread];
      if (own.acquired[within] != found->second)
        own.known = hand_overs_.join(own.known, found->second, now_);
      own.acquired[within] = found->second;
    }
  }

  /// An atomic write publishes what the thread's last fence has released.
  void publish(BlockClock& block, std::uint32_t thread, std::uintptr_t address, Scope scope) {
    if (block.knowledge.empty())
      return;
    ThreadKnowledge& own = block.knowledge[thread];
    if (own.fenced[block_scope] == 0 || (own.published == own.fenced[block_scope] && own.where == address))
      return;
    own.published = own.fenced[block_scope];
    own.where = address;
    for (int within = block_scope; within <= scope; ++within) {
      Knowledge& there = published_[place_of(block, address, within)];
      there = hand_overs_.join(there, own.fenced[within], now_);
    }
  }

private:
  using Place = std::pair<std::uintptr_t, Index>;

  static Place place_of(const BlockClock& block, std::uintptr_t address, int scope) {
    return {address, scope == block_scope ? block.number : -1};
  }

  Time tick() {
    check(now_ < std::numeric_limits<Time>::max(), "the checker cannot follow more than 2^32 barriers in one launch");
    return ++now_;
  }

  [[nodiscard]] inline Time synced_until(const BlockClock& block, std::uint32_t other, std::uint32_t thread) const {
    if ((other ^ thread) >= width_)
      return 0;
    const Time whole = block.wave_syncs[thread >> std::countr_zero(width_)];
    return block.lane_syncs.empty() ? whole
                                    : std::max(whole, block.lane_syncs[thread * width_ + (other & (width_ - 1))]);
  }

  void sync_some_lanes(BlockClock& block, std::uint32_t first, Lanes lanes, Time time) const {
    block.lane_syncs.resize(std::size_t{threads_} * width_);
    Time merged[64]{};
    each_lane(lanes, [&](std::uint32_t lane) {
      for (std::uint32_t other = 0; other < width_; ++other)
        merged[other] = std::max(merged[other], block.lane_syncs[(first + lane) * width_ + other]);
      merged[lane] = time;
    });
    each_lane(lanes, [&](std::uint32_t lane) {
      __builtin_memcpy(&block.lane_syncs[(first + lane) * width_], merged, width_ * sizeof(Time));
    });
  }

  /// Threads that meet learn what any of them knows, and may hand over what any has released.
  void share(BlockClock& block, const auto& each_thread) {
    if (block.knowledge.empty())
      return;
    const auto share_field = [&](const auto& field_of) {
      Knowledge all = 0;
      Knowledge last = 0;
      each_thread([&](std::uint32_t thread) {
        const Knowledge own = field_of(block.knowledge[thread]);
        if (own != last)
          all = hand_overs_.join(all, own, now_);
        last = own;
      });
      each_thread([&](std::uint32_t thread) { field_of(block.knowledge[thread]) = all; });
    };
    share_field([](ThreadKnowledge& own) -> Knowledge& { return own.known; });
    share_field([](ThreadKnowledge& own) -> Knowledge& { return own.fenced[block_scope]; });
    share_field([](ThreadKnowledge& own) -> Knowledge& { return own.fenced[device_scope]; });
  }

  std::uint32_t threads_;
  std::uint32_t width_;
  Time now_ = 1;
  Time turn_start_ = 0;
  Time grid_barrier_ = 0;
  Time isolated_until_ = 0;
  std::map<Time, Index> turns_; ///< Which block has run since when.
  HandOvers hand_overs_;
  std::map<Place, Knowledge> published_;
};

} // namespace weft::emulator
