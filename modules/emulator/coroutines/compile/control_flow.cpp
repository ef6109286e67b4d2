#include "control_flow.hpp"

#include <algorithm>

namespace weft::emulator {
namespace {

Value without_casts(Value value) {
  while (LLVMIsACastInst(value) != nullptr)
    value = LLVMGetOperand(value, 0);
  return value;
}

bool is_step_of(Value value, Value counter) {
  value = without_casts(value);
  return (LLVMIsABinaryOperator(value) != nullptr || LLVMIsAGetElementPtrInst(value) != nullptr) &&
         without_casts(LLVMGetOperand(value, 0)) == counter;
}

} // namespace

bool is_update(Value instruction) {
  return LLVMIsAAtomicRMWInst(instruction) != nullptr || LLVMIsAAtomicCmpXchgInst(instruction) != nullptr;
}

bool has_effect(Value instruction) {
  return LLVMIsAStoreInst(instruction) != nullptr || LLVMIsATerminatorInst(instruction) != nullptr ||
         LLVMIsALoadInst(instruction) != nullptr || is_update(instruction) ||
         (callee_of(instruction) != nullptr && !calls(instruction, "llvm."));
}

std::set<Value> dependents_of(Value value) {
  std::set<Value> found;
  for (Values open{value}; !open.empty();) {
    const Values users = users_of(open.back());
    open.pop_back();
    for (Value user : users)
      if (found.insert(user).second && LLVMIsALoadInst(user) == nullptr)
        open.push_back(user);
  }
  return found;
}

bool Loop::contains(Value value) const {
  return LLVMIsAInstruction(value) != nullptr && blocks.contains(LLVMGetInstructionParent(value));
}

Values Loop::exit_conditions() const {
  Values conditions;
  for (Block block : blocks)
    if (Value condition = condition_of(LLVMGetBasicBlockTerminator(block));
        condition != nullptr &&
        !std::ranges::all_of(successors_of(block), [&](Block next) { return blocks.contains(next); }))
      conditions.push_back(condition);
  return conditions;
}

bool Loop::is_invariant(Value value) const {
  if (!contains(value))
    return true;
  if (LLVMIsALoadInst(value) != nullptr) { // of a built-in variable
    Value origin = origin_of(LLVMGetOperand(value, 0));
    return calls(origin, "weft_emulator_hook_") && !calls(origin, "weft_emulator_hook_shared");
  }
  if (callee_of(value) != nullptr)
    return calls(value, "weft_emulator_hook_") && !calls(value, "weft_emulator_hook_result");
  return (LLVMIsABinaryOperator(value) != nullptr || LLVMIsACastInst(value) != nullptr ||
          LLVMIsAGetElementPtrInst(value) != nullptr) &&
         std::ranges::all_of(operands_of(value), [&](Value operand) { return is_invariant(operand); });
}

bool Loop::is_counted() const {
  const Values conditions = exit_conditions();
  for (Value counter = LLVMGetFirstInstruction(head); LLVMIsAPHINode(counter) != nullptr;
       counter = LLVMGetNextInstruction(counter)) {
    const auto is_stepped = [&](Value incoming) { return !contains(incoming) || is_step_of(incoming, counter); };
    if (!std::ranges::all_of(operands_of(counter), is_stepped))
      continue;
    const std::set<Value> dependents = dependents_of(counter);
    if (std::ranges::any_of(conditions, [&](Value condition) { return dependents.contains(condition); }))
      return true;
  }
  return false;
}

ControlFlow::ControlFlow(Value function) : blocks_{blocks_of(function)} {
  for (Block block : blocks_)
    for (Block next : successors_of(block))
      predecessors_[next].push_back(block);
  std::set<Block> seen;
  std::set<Block> open;
  find_loops(blocks_.front(), seen, open);
  find_doomed();
}

std::vector<const Loop*> ControlFlow::loops_around(Value instruction) const {
  std::vector<const Loop*> around;
  for (const auto& [head, loop] : loops_)
    if (loop.contains(instruction))
      around.push_back(&loop);
  std::ranges::sort(around, {}, [](const Loop* loop) { return loop->blocks.size(); });
  return around;
}

std::vector<ControlFlow::Step> ControlFlow::order() const {
  std::set<Block> seen;
  std::vector<Step> steps;
  place(blocks_.front(), seen, steps);
  std::ranges::reverse(steps);
  return steps;
}

bool ControlFlow::is_doomed(Value instruction) const { return doomed_.contains(LLVMGetInstructionParent(instruction)); }

void ControlFlow::find_loops(Block block, std::set<Block>& seen, std::set<Block>& open) {
  seen.insert(block);
  open.insert(block);
  for (Block next : successors_of(block))
    if (open.contains(next))
      add_to_loop(next, block);
    else if (!seen.contains(next))
      find_loops(next, seen, open);
  open.erase(block);
}

void ControlFlow::add_to_loop(Block head, Block latch) {
  Loop& loop = loops_.try_emplace(head, Loop{head, {head}}).first->second;
  for (std::vector open{latch}; !open.empty();) {
    Block member = open.back();
    open.pop_back();
    if (loop.blocks.insert(member).second)
      open.insert(open.end(), predecessors_[member].begin(), predecessors_[member].end());
  }
}

/// Places all that follows the block, and then the block.
void ControlFlow::place(Block block, std::set<Block>& seen, std::vector<Step>& backward) const {
  if (!seen.insert(block).second)
    return;
  if (const auto headed = loops_.find(block); headed != loops_.end()) {
    const Loop& loop = headed->second;
    for (Block member : blocks_) // not the loop's own set, whose order changes from run to run
      if (loop.blocks.contains(member))
        for (Block next : successors_of(member))
          if (!loop.blocks.contains(next))
            place(next, seen, backward);
    backward.push_back({block, &loop});
  }
  std::vector<Block> successors = successors_of(block);
  std::ranges::reverse(successors); // so that the sides of a branch keep the order of the source
  for (Block next : successors)
    place(next, seen, backward);
  backward.push_back({block});
}

void ControlFlow::find_doomed() {
  const auto is_lost = [&](Block block) {
    Value last = LLVMGetBasicBlockTerminator(block);
    Value before = LLVMGetPreviousInstruction(last);
    return LLVMIsAReturnInst(last) == nullptr && (before == nullptr || !calls(before, "llvm.coro.end")) &&
           std::ranges::all_of(successors_of(block), [&](Block next) { return doomed_.contains(next); });
  };
  for (std::vector<Block> open = blocks_; !open.empty();) {
    Block block = open.back();
    open.pop_back();
    const bool is_unwinding = std::ranges::any_of(instructions_of(block), LLVMIsALandingPadInst);
    if ((is_unwinding || is_lost(block)) && doomed_.insert(block).second)
      open.insert(open.end(), predecessors_[block].begin(), predecessors_[block].end());
  }
}

} // namespace weft::emulator
