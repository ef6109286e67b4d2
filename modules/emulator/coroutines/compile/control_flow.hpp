// The loops of a function, and the order in which its lanes reconverge.
#pragma once
#include "ir.hpp"

#include <map>
#include <set>

namespace weft::emulator {

struct Loop {
  Block head;
  std::set<Block> blocks;

  [[nodiscard]] bool contains(Value value) const;

  /// Returns the conditions of the branches that can leave it.
  [[nodiscard]] Values exit_conditions() const;

  /// Returns whether every round computes the same value.
  [[nodiscard]] bool is_invariant(Value value) const;

  /// Returns whether a counter, stepped in every round, can end it.
  [[nodiscard]] bool is_counted() const;
};

class ControlFlow {
public:
  /// A block, or the return to the head of its loop.
  struct Step {
    Block block;
    const Loop* next_round_of = nullptr;
  };

  explicit ControlFlow(Value function);

  /// The innermost comes first.
  [[nodiscard]] std::vector<const Loop*> loops_around(Value instruction) const;

  /// A branch comes before its join, and a loop's body before its next round, which comes before its exits.
  [[nodiscard]] std::vector<Step> order() const;

  /// Returns whether every path from the instruction ends in an exception, a trap or a failed assertion.
  [[nodiscard]] bool is_doomed(Value instruction) const;

private:
  void find_loops(Block block, std::set<Block>& seen, std::set<Block>& open);
  void add_to_loop(Block head, Block latch);
  void place(Block block, std::set<Block>& seen, std::vector<Step>& backward) const;
  void find_doomed();

  std::vector<Block> blocks_;
  std::map<Block, std::vector<Block>> predecessors_;
  std::map<Block, Loop> loops_;
  std::set<Block> doomed_;
};

/// Returns whether the instruction reads and writes atomically.
bool is_update(Value instruction);

/// Returns whether its operands matter to anything but its own value.
bool has_effect(Value instruction);

/// Returns the instructions that are computed from a value without passing through memory, and their direct users.
std::set<Value> dependents_of(Value value);

} // namespace weft::emulator
