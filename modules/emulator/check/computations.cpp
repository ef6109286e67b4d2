#include "check/computations.hpp"

#include <algorithm>
#include <unordered_set>

namespace weft::machine {
namespace {

constexpr std::size_t longest = 1024;

bool only_computes(const Instruction& instruction) {
  if (instruction.flow != Flow::next || instruction.effect == Effect::atomic)
    return instruction.flow == Flow::branch;
  return instruction.effect == Effect::store ? instruction.memory.space == Space::local
                                             : !instruction.outputs.empty() || instruction.is_check;
}

struct Region {
  std::vector<std::uint32_t> instructions; ///< The nearest first.
  bool is_closed = true;                   ///< No way leaves it but at its end.
};

/// Follows all ways from `first`, up to `end` or to whatever does more than compute.
Region region_between(const Function& function, std::uint32_t first, std::optional<std::uint32_t> end) {
  Region region{{first}};
  std::unordered_set seen{first};
  const auto reach = [&](std::uint32_t next) {
    region.is_closed &= next != first;
    if (next != end && seen.insert(next).second)
      region.instructions.push_back(next);
  };
  for (std::size_t index = 0; index < region.instructions.size() && (region.is_closed || !end); ++index) {
    const std::uint32_t at = region.instructions[index];
    const Instruction& instruction = function.code[at];
    if (index >= longest || !only_computes(instruction)) {
      region.is_closed = false;
      continue;
    }
    if (instruction.flow == Flow::branch)
      reach(instruction.target);
    if (instruction.flow != Flow::branch || instruction.is_guarded)
      reach(at + 1);
  }
  return region;
}

} // namespace

std::optional<Computation> computation_from(const Function& function, const Instruction& guarded) {
  const auto first = static_cast<std::uint32_t>(&guarded - function.code.data());
  if (guarded.effect == Effect::store)
    return std::nullopt;
  // Ways meet at the target of a branch, which may well lie before them.
  std::vector ends{first + 1};
  for (const std::uint32_t at : region_between(function, first, std::nullopt).instructions)
    if (function.code[at].flow == Flow::branch && function.code[at].target != first)
      ends.push_back(function.code[at].target);

  for (const std::uint32_t end : ends)
    if (const Region region = region_between(function, first, end); region.is_closed) {
      Computation computation{&function.code[end], {}};
      for (const std::uint32_t at : region.instructions)
        std::ranges::copy_if(
            function.code[at].outputs, std::back_inserter(computation.results), [&](const Register& name) {
              return function.live_ranges[name.id].first <= end && end <= function.live_ranges[name.id].second;
            });
      return computation;
    }
  return std::nullopt;
}

} // namespace weft::machine
