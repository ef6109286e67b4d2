// PTX has a new register for nearly every value, and a slot for each would not stay in the cache. A register lives from
// the first to the last instruction at which it is live, and those ranges are packed by a linear scan. Lanes that have
// drifted apart do no harm to that, since a slot is shared only by registers of one width, and so lane by lane.
#include "ptx/passes.hpp"

#include <algorithm>
#include <queue>
#include <span>
#include <utility>

namespace weft::machine {
namespace {

struct BasicBlock {
  std::uint32_t first, last;
  std::vector<std::uint32_t> predecessors = {};
};

struct Range {
  std::uint32_t first = ~0U, last = 0;

  void include(std::uint32_t at) {
    first = std::min(first, at);
    last = std::max(last, at);
  }
};

std::span<const std::uint32_t> targets_of(const Instruction& instruction) {
  if (instruction.flow == Flow::indexed_branch)
    return instruction.table;
  return {&instruction.target, instruction.flow == Flow::branch ? 1U : 0U};
}

bool ends_block(const Instruction& instruction) {
  return instruction.flow >= Flow::branch && instruction.flow != Flow::call;
}

std::vector<BasicBlock> basic_blocks(const Function& function) {
  const std::vector<bool> starts = block_starts(function);
  std::vector<BasicBlock> blocks;
  std::vector<std::uint32_t> block_at;
  for (std::uint32_t at = 0; at < function.code.size(); ++at) {
    if (starts[at])
      blocks.push_back({at, at});
    blocks.back().last = at;
    block_at.push_back(static_cast<std::uint32_t>(blocks.size() - 1));
  }
  for (std::uint32_t index = 0; index < blocks.size(); ++index) {
    const Instruction& last = function.code[blocks[index].last];
    for (const std::uint32_t target : targets_of(last))
      blocks[block_at[target]].predecessors.push_back(index);
    if (!ends_block(last) || last.is_guarded)
      blocks[index + 1].predecessors.push_back(index);
  }
  return blocks;
}

/// How one register is used: the blocks that read it before they write it, and those that write all of it.
struct Usage {
  Register name;
  Range range;
  std::vector<std::uint32_t> read_in, written_in;
};

std::vector<Usage> usages_of(const Function& function, std::span<const BasicBlock> blocks,
                             const std::vector<bool>& is_temporary) {
  std::vector<Usage> usages(function.register_count);
  const auto ends_with = [](const std::vector<std::uint32_t>& list, std::uint32_t block) {
    return !list.empty() && list.back() == block;
  };
  for (std::uint32_t block = 0; block < blocks.size(); ++block)
    for (std::uint32_t at = blocks[block].first; at <= blocks[block].last; ++at) {
      const Instruction& instruction = function.code[at];
      const auto usage_of = [&](const Register& name) -> Usage& {
        usages[name.id].name = name;
        usages[name.id].range.include(at);
        return usages[name.id];
      };
      for_each_read(instruction, [&](const Register& name) {
        if (Usage& usage = usage_of(name); !ends_with(usage.written_in, block) && !ends_with(usage.read_in, block))
          usage.read_in.push_back(block);
      });
      for (const Register& name : instruction.outputs)
        if (Usage& usage = usage_of(name); !instruction.is_guarded || is_temporary[name.id])
          usage.written_in.push_back(block);
    }
  return usages;
}

/// Walks back from the reads to the writes. Returns whether it reached the function's start.
bool extend_over_live_blocks(Usage& usage, std::span<const BasicBlock> blocks,
                             std::vector<std::uint32_t>& visited_for) {
  bool reaches_start = false;
  for (std::vector<std::uint32_t> open = std::move(usage.read_in); !open.empty();) {
    const std::uint32_t block = open.back();
    open.pop_back();
    if (std::exchange(visited_for[block], usage.name.id) == usage.name.id)
      continue;
    reaches_start |= block == 0;
    usage.range.include(blocks[block].first);
    for (const std::uint32_t predecessor : blocks[block].predecessors) {
      usage.range.include(blocks[predecessor].last);
      if (!std::ranges::binary_search(usage.written_in, predecessor))
        open.push_back(predecessor);
    }
  }
  return reaches_start;
}

} // namespace

std::vector<bool> block_starts(const Function& function) {
  std::vector<bool> starts(function.code.size() + 1);
  starts[0] = true;
  for (std::size_t at = 0; at < function.code.size(); ++at) {
    for (const std::uint32_t target : targets_of(function.code[at]))
      starts[target] = true;
    if (ends_block(function.code[at]))
      starts[at + 1] = true;
  }
  return starts;
}

void assign_slots(Function& function, const std::vector<bool>& is_temporary) {
  const auto new_slot = [&](Width width) {
    return std::exchange(function.register_bytes,
                         function.register_bytes + slot_bytes * (width == Width::wide ? 2 : 1));
  };
  const std::vector<BasicBlock> blocks = basic_blocks(function);
  std::vector<Usage> usages = usages_of(function, blocks, is_temporary);
  std::vector<Slot> slots(function.register_count);
  for (Preset& preset : function.presets) {
    slots[preset.target.id] = preset.target.slot = new_slot(preset.target.width);
    usages[preset.target.id] = {};
  }
  std::erase_if(usages, [](const Usage& usage) { return usage.range.first > usage.range.last; });

  std::vector<std::uint32_t> visited_for(blocks.size(), ~0U);
  for (Usage& usage : usages)
    if (extend_over_live_blocks(usage, blocks, visited_for))
      function.unwritten.push_back(usage.name);
  std::ranges::stable_sort(usages, {}, [](const Usage& usage) { return usage.range.first; });

  // An output never takes the slot of its instruction's input, unless they are one register.
  using Lease = std::pair<std::uint32_t, Slot>; // until which instruction
  std::array<std::priority_queue<Lease, std::vector<Lease>, std::greater<>>, 3> leases;
  function.live_ranges.resize(function.register_count);
  for (const Usage& usage : usages) {
    function.live_ranges[usage.name.id] = {usage.range.first, usage.range.last};
    auto& of_width = leases[static_cast<int>(usage.name.width)];
    const bool can_reuse = !of_width.empty() && of_width.top().first < usage.range.first;
    slots[usage.name.id] = can_reuse ? of_width.top().second : new_slot(usage.name.width);
    if (can_reuse)
      of_width.pop();
    of_width.emplace(usage.range.last, slots[usage.name.id]);
  }

  const auto place = [&](Register& name) { name.slot = slots[name.id]; };
  std::ranges::for_each(function.unwritten, place);
  for (Instruction& instruction : function.code) {
    for_each_read(instruction, place);
    std::ranges::for_each(instruction.outputs, place);
    instruction.out = instruction.outputs.empty() ? 0 : instruction.outputs[0].slot;
    for (std::size_t index = 0; index < std::min(instruction.in.size(), instruction.inputs.size()); ++index)
      instruction.in[index] = instruction.inputs[index].slot;
  }
}

} // namespace weft::machine
