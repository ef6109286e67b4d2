#include "check/clock.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace weft::machine {

/// It stands for the blocks whose numbers differ from `first` only in so many low bits. Neighbouring blocks mostly run
/// at about one time, and so work on the same few nodes.
struct Clock::Node {
  std::uint32_t first;
  int bits;

  [[nodiscard]] bool is_leaf() const { return bits == 0; }
};

namespace {

constexpr int digit_bits = 2, fan_out = 1 << digit_bits;
using Link = std::shared_ptr<const Clock::Node>;

/// It has at least two children.
struct Branch : Clock::Node {
  std::array<Link, fan_out> children;
};

struct Leaf : Clock::Node {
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
  return std::make_shared<const Leaf>(Leaf{*left, std::move(both)});
}

std::uint32_t digit_of(std::uint32_t block, int bits) { return (block >> (bits - digit_bits)) % fan_out; }

/// Returns a child of the node as if it were a branch of so many bits.
const Link& child_of(const Link& link, std::uint32_t digit, int bits) {
  static const Link none;
  if (link->bits == bits)
    return static_cast<const Branch&>(*link).children[digit];
  return digit_of(link->first, bits) == digit ? link : none;
}
const Link& child_of(const Link&& link, std::uint32_t digit, int bits) = delete;

struct Join {
  Link left, right, both;
};

/// Returns where a join of those is remembered, if it is. Checked launches run one at a time.
Join& place_of_join(const Link& left, const Link& right) {
  constexpr int index_bits = 13;
  static auto& joins = *new std::array<Join, 1 << index_bits>;
  const auto key = reinterpret_cast<std::uint64_t>(left.get()) * 31 + reinterpret_cast<std::uint64_t>(right.get());
  return joins[key * 0x9e3779b97f4a7c15 >> (64 - index_bits)];
}

/// Two clocks may hold much the same in other nodes, and meet again and again. A join of fewer steps is not worth
/// remembering: it would push out the others, and keep dead nodes until they have left the cache.
constexpr std::size_t least_remembered_steps = 12;

/// It adds the nodes that it visits to `steps`.
Link join_nodes(const Link& left, const Link& right, std::size_t& steps) {
  if (!left || !right || left == right)
    return left ? left : right;
  const int bits =
      std::max({left->bits, right->bits, (std::bit_width(left->first ^ right->first) + 1) / digit_bits * digit_bits});
  const std::size_t before = steps++;
  if (bits == 0)
    return join_leaves(left, right);
  Join& entry = place_of_join(left, right);
  if (entry.left == left && entry.right == right)
    return entry.both;

  Branch branch{{static_cast<std::uint32_t>(std::uint64_t{left->first} >> bits << bits), bits}, {}};
  for (std::uint32_t digit = 0; digit < fan_out; ++digit)
    branch.children[digit] = join_nodes(child_of(left, digit, bits), child_of(right, digit, bits), steps);
  const auto is_same = [&](const Link& old) {
    return old->bits == bits && static_cast<const Branch&>(*old).children == branch.children;
  };
  Link both = is_same(left) ? left : is_same(right) ? right : std::make_shared<const Branch>(std::move(branch));
  if (steps - before >= least_remembered_steps)
    entry = {left, right, both};
  return both;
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
  root_ = std::make_shared<const Leaf>(Leaf{{block, 0}, std::move(times)});
}

const BlockTimes* Clock::find(std::uint32_t block) const {
  const Node* node = root_.get();
  while (node != nullptr && !node->is_leaf())
    node = static_cast<const Branch*>(node)->children[digit_of(block, node->bits)].get();
  return node != nullptr && node->first == block ? &static_cast<const Leaf*>(node)->times : nullptr;
}

void Clock::for_each(const std::function<void(std::uint32_t, const BlockTimes&)>& visit) const {
  for (std::vector open{root_}; !open.empty();) {
    const Link link = std::move(open.back());
    open.pop_back();
    if (link && link->is_leaf())
      visit(link->first, leaf_of(link).times);
    else if (link)
      std::ranges::copy(static_cast<const Branch&>(*link).children, std::back_inserter(open));
  }
}

void Clock::join(const Clock& other) {
  if (std::size_t steps = 0; other.root_ && other.root_ != root_)
    root_ = join_nodes(root_, other.root_, steps);
}

} // namespace weft::machine
