#include "check/clock.hpp"

#include <algorithm>
#include <array>

namespace weft::machine {

struct Clock::Node {
  bool is_leaf;
};

namespace {

constexpr int digit_bits = 2, fan_out = 1 << digit_bits;
using Link = std::shared_ptr<const Clock::Node>;

/// The lowest digits of a block's number choose its path, which ends as soon as it is that block's alone.
struct Branch : Clock::Node {
  std::array<Link, fan_out> children;
};

struct Leaf : Clock::Node {
  std::uint32_t block;
  BlockTimes times;
};

const Leaf& leaf_of(const Link& link) { return static_cast<const Leaf&>(*link); }

void drop_implied(BlockTimes& times) {
  PerLane<Time> of_waves{};
  for (const auto& [agent, time] : times.agents)
    if (agent >= first_wave_agent && agent < first_wave_agent + of_waves.size())
      of_waves[agent - first_wave_agent] = time;
  std::erase_if(times.agents, [&](const std::pair<Agent, Time>& one) {
    const auto& [agent, time] = one;
    return (agent < first_asynchronous_agent && time <= times.all_threads) ||
           (agent < first_wave_agent && time <= of_waves[agent / wave_lanes]);
  });
}

/// It may overlook an entry that a wave's implies.
bool covers(const BlockTimes& times, const BlockTimes& other) {
  auto own = times.agents.begin();
  return times.all_threads >= other.all_threads &&
         std::ranges::all_of(other.agents, [&](const std::pair<Agent, Time>& one) {
           while (own != times.agents.end() && own->first < one.first)
             ++own;
           return (own != times.agents.end() && own->first == one.first && own->second >= one.second) ||
                  (one.first < first_asynchronous_agent && times.all_threads >= one.second);
         });
}

Link join_leaves(const Link& left, const Link& right) {
  const BlockTimes& a = leaf_of(left).times;
  const BlockTimes& b = leaf_of(right).times;
  if (covers(a, b))
    return left;
  if (covers(b, a))
    return right;
  BlockTimes both{std::max(a.all_threads, b.all_threads)};
  both.agents.reserve(a.agents.size() + b.agents.size());
  auto other = b.agents.begin();
  for (auto [agent, time] : a.agents) {
    for (; other != b.agents.end() && other->first < agent; ++other)
      both.agents.push_back(*other);
    if (other != b.agents.end() && other->first == agent)
      time = std::max(time, other++->second);
    both.agents.emplace_back(agent, time);
  }
  both.agents.insert(both.agents.end(), other, b.agents.end());
  drop_implied(both);
  if (both == a || both == b)
    return both == a ? left : right;
  return std::make_shared<const Leaf>(Leaf{{true}, leaf_of(left).block, std::move(both)});
}

Link child_of(const Link& link, std::uint32_t digit, int shift) {
  if (!link->is_leaf)
    return static_cast<const Branch&>(*link).children[digit];
  return (leaf_of(link).block >> shift) % fan_out == digit ? link : nullptr;
}

Link join_nodes(const Link& left, const Link& right, int shift);

Link join_children(const Link& left, const Link& right, int shift) {
  Branch both{{false}, {}};
  for (std::uint32_t digit = 0; digit < fan_out; ++digit)
    both.children[digit] = join_nodes(child_of(left, digit, shift), child_of(right, digit, shift), shift + digit_bits);
  for (const Link* const old : {&left, &right})
    if (!(*old)->is_leaf && static_cast<const Branch&>(**old).children == both.children)
      return *old;
  return std::make_shared<const Branch>(std::move(both));
}

Link join_nodes(const Link& left, const Link& right, int shift) {
  if (!left || !right || left == right)
    return left ? left : right;
  if (left->is_leaf && right->is_leaf && leaf_of(left).block == leaf_of(right).block)
    return join_leaves(left, right);
  if (left->is_leaf || right->is_leaf)
    return join_children(left, right, shift);

  struct Remembered {
    Link left, right, both;
  };
  constexpr int index_bits = 16;
  static auto& remembered = *new std::array<Remembered, 1 << index_bits>; // checked launches run one at a time
  const auto key = reinterpret_cast<std::uint64_t>(left.get()) * 31 + reinterpret_cast<std::uint64_t>(right.get());
  // The clocks of one cluster change fast, and their dead joins would fill the table.
  const bool is_small = shift == 0 && std::ranges::all_of(static_cast<const Branch&>(*left).children,
                                                          [](const Link& child) { return !child || child->is_leaf; });
  Remembered& entry = remembered[key * 0x9e3779b97f4a7c15 >> (64 - (is_small ? 6 : index_bits))];
  if (entry.left != left || entry.right != right)
    entry = {left, right, join_children(left, right, shift)};
  return entry.both;
}

} // namespace

Time BlockTimes::of(Agent agent) const {
  const auto found = std::ranges::lower_bound(agents, agent, {}, &std::pair<Agent, Time>::first);
  if (found != agents.end() && found->first == agent)
    return found->second;
  return agent < first_asynchronous_agent ? all_threads : 0;
}

LaneMask BlockTimes::lanes_past(Agent first, Time time) const {
  LaneMask lanes = 0;
  for (auto at = std::ranges::lower_bound(agents, first, {}, &std::pair<Agent, Time>::first);
       at != agents.end() && at->first < first + wave_lanes; ++at)
    lanes |= time < at->second ? lane_bit(at->first - first) : 0;
  return lanes;
}

Clock::Clock(std::uint32_t block, BlockTimes times) {
  std::ranges::sort(times.agents);
  drop_implied(times);
  root_ = std::make_shared<const Leaf>(Leaf{{true}, block, std::move(times)});
}

const BlockTimes* Clock::find(std::uint32_t block) const {
  const Node* node = root_.get();
  for (std::uint32_t digits = block; node != nullptr && !node->is_leaf; digits /= fan_out)
    node = static_cast<const Branch*>(node)->children[digits % fan_out].get();
  const auto* const leaf = static_cast<const Leaf*>(node);
  return leaf != nullptr && leaf->block == block ? &leaf->times : nullptr;
}

void Clock::for_each(const std::function<void(std::uint32_t, const BlockTimes&)>& visit) const {
  for (std::vector open{root_}; !open.empty();) {
    const Link link = std::move(open.back());
    open.pop_back();
    if (link && link->is_leaf)
      visit(leaf_of(link).block, leaf_of(link).times);
    else if (link)
      std::ranges::copy(static_cast<const Branch&>(*link).children, std::back_inserter(open));
  }
}

void Clock::join(const Clock& other) {
  if (other.root_ && other.root_ != root_)
    root_ = join_nodes(root_, other.root_, 0);
}

} // namespace weft::machine
