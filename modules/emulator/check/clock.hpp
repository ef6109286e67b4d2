// A vector clock over the threads of a launch.
//
// A launch has millions of threads, and under one lock each comes to know of all before it. So a clock is a persistent
// trie by block, and clocks share what they have in common. A join visits only the nodes in which two clocks differ,
// and remembers its results, which keeps a chain of locks or a barrier of the whole grid near linear time.
#pragma once
#include "machine/lanes.hpp"

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace weft::machine {

/// Each block counts its own time, which advances whenever one of its threads synchronises.
using Time = std::uint32_t;

/// Whatever makes accesses in a block: a thread, all the threads of a wave, a warpgroup's products, the kernel before
/// this one, or the copies that an mbarrier awaits. check/proxies.hpp has the fenced agents.
using Agent = std::uint16_t;
inline constexpr Agent first_wave_agent = 1024, first_asynchronous_agent = 2048;
inline constexpr Agent first_warpgroup_agent = first_asynchronous_agent, earlier_kernel_agent = 2056;
inline constexpr Agent first_mbarrier_agent = 2064, first_fenced_agent = 0xe000;

/// Which accesses of one block are known: those made before these times.
struct BlockTimes {
  Time all_threads = 0;
  std::vector<std::pair<Agent, Time>> agents = {}; ///< In order, and none that `all_threads` or its wave implies.

  [[nodiscard]] Time of(Agent agent) const;
  /// Returns those of 32 agents whose own entries are past that time.
  [[nodiscard]] LaneMask lanes_past(Agent first, Time time) const;
  bool operator==(const BlockTimes&) const = default;
};

class Clock {
public:
  Clock() = default;
  Clock(std::uint32_t block, BlockTimes times);

  [[nodiscard]] explicit operator bool() const { return root_ != nullptr; }
  /// Returns null if nothing is known of that block.
  [[nodiscard]] const BlockTimes* find(std::uint32_t block) const;
  void for_each(const std::function<void(std::uint32_t block, const BlockTimes&)>& visit) const;
  void join(const Clock& other);

  struct Node;

private:
  std::shared_ptr<const Node> root_;
};

} // namespace weft::machine
