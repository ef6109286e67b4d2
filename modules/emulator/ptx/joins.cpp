// The iterative algorithm of Cooper, Harvey and Kennedy (2001), on the reversed graph of single instructions.
#include "ptx/passes.hpp"

#include <algorithm>
#include <ranges>

namespace weft::machine {
namespace {

using Graph = std::vector<std::vector<std::uint32_t>>;

/// The node after the last instruction stands for the function's end.
Graph successors_in(const Function& function) {
  const auto end = static_cast<std::uint32_t>(function.code.size());
  Graph successors(end + 1);
  for (std::uint32_t at = 0; at < end; ++at) {
    const Instruction& instruction = function.code[at];
    if (instruction.flow == Flow::branch)
      successors[at] = {instruction.target};
    else if (instruction.flow == Flow::indexed_branch)
      successors[at] = instruction.table;
    else if (instruction.flow >= Flow::leave)
      successors[at] = {end};
    if (successors[at].empty() || instruction.is_guarded)
      successors[at].push_back(at + 1);
  }
  return successors;
}

std::vector<std::uint32_t> postorder_from_end(const Graph& successors) {
  Graph predecessors(successors.size());
  for (std::uint32_t at = 0; at < successors.size(); ++at)
    for (const std::uint32_t next : successors[at])
      predecessors[next].push_back(at);
  std::vector<bool> is_seen(successors.size());
  std::vector<std::uint32_t> order;
  for (std::vector open{static_cast<std::uint32_t>(successors.size() - 1)}; !open.empty();) {
    std::vector<std::uint32_t>& left = predecessors[open.back()];
    if (left.empty()) {
      order.push_back(open.back());
      open.pop_back();
      continue;
    }
    if (!is_seen[left.back()])
      open.push_back(left.back());
    is_seen[left.back()] = true;
    left.pop_back();
  }
  return order;
}

} // namespace

void find_joins(Function& function) {
  constexpr std::uint32_t unknown = ~0U;
  const Graph successors = successors_in(function);
  const std::vector<std::uint32_t> order = postorder_from_end(successors);
  const std::uint32_t end = order.back();
  std::vector<std::uint32_t> rank(successors.size());
  for (std::uint32_t index = 0; index < order.size(); ++index)
    rank[order[index]] = index;

  std::vector<std::uint32_t>& joins = function.joins;
  joins.assign(successors.size(), unknown);
  joins[end] = end;
  const auto meeting_of = [&](std::uint32_t a, std::uint32_t b) {
    while (a != b)
      rank[a] < rank[b] ? a = joins[a] : b = joins[b];
    return a;
  };
  for (bool has_changed = true; std::exchange(has_changed, false);)
    for (const std::uint32_t at : order | std::views::reverse | std::views::drop(1)) {
      std::uint32_t join = unknown;
      for (const std::uint32_t next : successors[at])
        if (joins[next] != unknown)
          join = join == unknown ? next : meeting_of(join, next);
      has_changed |= std::exchange(joins[at], join) != join;
    }
  std::ranges::replace(joins, unknown, end); // in a loop that nothing leaves
}

} // namespace weft::machine
