// What fences and atomics order, as a graph. A thread's knowledge is one node, and all that can be reached from it.
module;
#include <weft/emulator/abi.hpp>
module weft.emulator:hand_overs;
import weft.prelude.standard;
import weft.core;

namespace weft::emulator {

/// The number of a node. Later nodes have higher ones, and 0 is no knowledge.
using Knowledge = std::uint32_t;

/// The accesses that a fence puts before whatever follows it.
struct Release {
  Index block = 0;
  Time barrier = 0; ///< All of the block's before this time,
  Time until = 0;   ///< and before this one those of
  Lanes lanes = 0;  ///< these lanes of the wave
  std::uint32_t first_thread = 0;
};

class HandOvers {
public:
  [[nodiscard]] inline bool empty() const { return nodes_.size() == 1; }

  Knowledge add(const Release& release, Knowledge before, Time now) { return push({release, now, {before, 0}}); }

  Knowledge join(Knowledge a, Knowledge b, Time now) {
    const auto [older, newer] = std::pair{std::min(a, b), std::max(a, b)};
    const Node& node = nodes_[newer];
    if (older == 0 || older == newer || node.parents[0] == older || node.parents[1] == older)
      return newer;
    return push({{}, now, {older, newer}});
  }

  /// Returns whether the knowledge includes an access.
  bool includes(Knowledge knowledge, Index block, std::uint32_t thread, Time time) {
    if (knowledge != search_.root)
      search_ = {knowledge, {knowledge}};
    const auto is_found = [&] {
      const auto whole = search_.times.find(key_of(block, whole_block));
      const auto own = search_.times.find(key_of(block, thread));
      return (whole != search_.times.end() && time < whole->second) ||
             (own != search_.times.end() && time < own->second);
    };
    // The newest nodes come first. One that is older than the access cannot include it.
    while (!is_found()) {
      if (search_.open.empty() || nodes_[*search_.open.rbegin()].made <= time)
        return false;
      visit(nodes_[search_.open.extract(std::prev(search_.open.end())).value()]);
    }
    return true;
  }

private:
  static constexpr std::uint32_t whole_block = 1024;

  struct Node {
    Release release;
    Time made;
    Knowledge parents[2];
  };

  /// It goes on where it stopped, since a thread that has learnt much usually makes many accesses.
  struct Search {
    Knowledge root = 0;
    std::set<Knowledge> open = {};
    std::unordered_map<Index, Time> times = {};
  };

  static Index key_of(Index block, std::uint32_t thread) { return block * (whole_block + 1) + thread; }

  Knowledge push(const Node& node) {
    nodes_.push_back(node);
    return static_cast<Knowledge>(nodes_.size() - 1);
  }

  void visit(const Node& node) {
    const auto learn = [&](std::uint32_t thread, Time until) {
      Time& known = search_.times[key_of(node.release.block, thread)];
      known = std::max(known, until);
    };
    if (node.release.lanes != 0)
      learn(whole_block, node.release.barrier);
    for (Lanes lanes = node.release.lanes; lanes != 0; lanes &= lanes - 1)
      learn(node.release.first_thread + std::countr_zero(lanes), node.release.until);
    for (const Knowledge parent : node.parents)
      if (parent != 0)
        search_.open.insert(parent);
  }

  std::deque<Node> nodes_{1};
  Search search_;
};

} // namespace weft::emulator
