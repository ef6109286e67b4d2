// Numbers the places where a thread waits, so that lanes reconverge if the lowest number always goes first.
#include "control_flow.hpp"
#include "device_code.hpp"

#include <algorithm>

namespace weft::emulator {
namespace {

bool is_wait(Value instruction) { return calls(instruction, "weft_emulator_wait"); }

bool is_fence(Value instruction) {
  const auto operation = is_wait(instruction) ? constant_of(LLVMGetOperand(instruction, 0)) : std::nullopt;
  return operation == static_cast<std::uint64_t>(Operation::block_fence) ||
         operation == static_cast<std::uint64_t>(Operation::device_fence);
}

/// Whether it is a wave operation for whichever lanes are together.
bool needs_convergence(Value instruction) {
  if (!is_wait(instruction) || constant_of(LLVMGetOperand(instruction, 1)) == 1)
    return false;
  const auto operation = static_cast<Operation>(
      constant_of(LLVMGetOperand(instruction, 0)).value_or(static_cast<std::uint64_t>(Operation::barrier)));
  return operation >= Operation::sync_wave && operation < Operation::barrier;
}

class Suspender {
public:
  Suspender(DeviceCode& code, Value function) : code_{code}, function_{function}, flow_{function} {}

  void run() {
    for (Value instruction : instructions_of(function_))
      add_implied_fence(instruction);
    const Values instructions = instructions_of(function_);
    has_fence_ = std::ranges::any_of(instructions, is_fence);
    for (Value instruction : instructions)
      classify(instruction);
    if (!is_thread(function_)) {
      for (Value instruction : instructions)
        if (is_wait(instruction))
          code_.refuse(instruction, "weft cannot emulate a barrier, fence or wave operation in a recursive function");
      return;
    }

    const std::vector<ControlFlow::Step> order = flow_.order();
    std::map<const Loop*, Value> causes; // found first, since suspending deletes the waits
    for (const ControlFlow::Step& step : order)
      for (Value instruction : step.next_round_of != nullptr ? instructions : Values{})
        if (step.next_round_of->contains(instruction) &&
            (polls_.contains(instruction) || needs_convergence(instruction)))
          if (Value& cause = causes[step.next_round_of]; cause == nullptr || polls_.contains(instruction))
            cause = instruction;
    std::map<const Loop*, Round> rounds;
    for (const auto& [loop, cause] : causes)
      rounds[loop] = {code_.location_of(cause), polls_.contains(cause), loop->is_counted()};
    for (Value instruction : instructions)
      if (polls_.contains(instruction))
        add_poll(instruction);

    for (const ControlFlow::Step& step : order)
      if (step.next_round_of == nullptr)
        suspend_at_waits(step.block);
      else if (rounds.contains(step.next_round_of))
        suspend_at_head(step.block, rounds[step.next_round_of]);
  }

private:
  struct Round {
    Location location;
    bool polls = false;
    bool is_counted = false;
  };

  /// Every atomic read acquires, so only a release needs one.
  void add_implied_fence(Value instruction) {
    const bool is_exchange = LLVMIsAAtomicCmpXchgInst(instruction) != nullptr;
    const bool is_a_fence = LLVMIsAFenceInst(instruction) != nullptr;
    if (!is_update(instruction) && !is_a_fence && LLVMIsAStoreInst(instruction) == nullptr)
      return;
    const LLVMAtomicOrdering order =
        is_exchange ? LLVMGetCmpXchgSuccessOrdering(instruction) : LLVMGetOrdering(instruction);
    if (order < LLVMAtomicOrderingRelease)
      return;
    const Operation fence = is_marked(instruction, block_scope_mark) ? Operation::block_fence : Operation::device_fence;
    build_before(instruction);
    build_call(
        code_.module, "weft_emulator_wait", integer_type(64),
        {integer(8, static_cast<std::uint64_t>(fence)), integer(1, 0), integer(64, 0), integer(64, 0), integer(8, 0)});
  }

  /// Finds the reads by which a thread may wait for another.
  void classify(Value instruction) {
    const bool is_load = LLVMIsALoadInst(instruction) != nullptr;
    if (!is_load && !is_update(instruction))
      return;
    const std::vector<const Loop*> loops = flow_.loops_around(instruction);
    const bool is_plain = is_load && LLVMGetOrdering(instruction) == LLVMAtomicOrderingNotAtomic;
    if (is_plain && LLVMGetVolatile(instruction) == 0) {
      if (!loops.empty() && is_bare_spin(instruction, *loops.front()))
        polls_.insert(instruction);
      return;
    }
    if (LLVMIsAAtomicCmpXchgInst(instruction) != nullptr)
      mark_first_guess(instruction);
    const std::set<Value> dependents = dependents_of(instruction);
    if (std::ranges::none_of(dependents, has_effect))
      return;

    // A volatile read is atomic where it waits for a flag. Where it reads data, it is no excuse for a race.
    const bool may_spin = std::ranges::any_of(loops, [](const Loop* loop) { return !loop->is_counted(); });
    const bool decides = std::ranges::any_of(dependents, condition_of);
    const bool is_awaited =
        (may_spin && decides) || (!loops.empty() && waits_in(instruction, dependents, *loops.front()));
    const bool is_flag = is_plain && (is_awaited || (has_fence_ && decides));
    if (is_flag)
      mark(instruction, flag_mark);
    if (is_flag || !is_plain)
      mark(instruction, observed_mark);
    if (!is_plain && (is_awaited || is_load || std::ranges::any_of(dependents, tests_equality)))
      mark(instruction, tested_mark);
    if (may_spin || is_awaited || (!is_plain && !loops.empty()))
      polls_.insert(instruction);
  }

  static bool tests_equality(Value instruction) {
    return LLVMIsAICmpInst(instruction) != nullptr && LLVMGetICmpPredicate(instruction) <= LLVMIntNE;
  }

  /// Whether the read can end the loop, or is of one address in a loop that has no count.
  static bool waits_in(Value read, const std::set<Value>& dependents, const Loop& loop) {
    const auto is_dependent = [&](Value condition) { return condition == read || dependents.contains(condition); };
    return std::ranges::any_of(loop.exit_conditions(), is_dependent) ||
           (!loop.is_counted() && loop.is_invariant(LLVMGetOperand(read, 0)));
  }

  /// Whether the loop can end only if another thread changes what the load reads.
  static bool is_bare_spin(Value load, const Loop& loop) {
    if (LLVMIsAPHINode(LLVMGetFirstInstruction(loop.head)) != nullptr || !loop.is_invariant(LLVMGetOperand(load, 0)))
      return false;
    for (Block block : loop.blocks)
      for (Value instruction : instructions_of(block))
        if (LLVMIsAStoreInst(instruction) != nullptr || is_update(instruction) || calls(instruction, "llvm.mem") ||
            calls(instruction, "clock") || calls(instruction, "weft_emulator_clock"))
          return false;
    return true;
  }

  /// The usual loop around a compare-and-swap starts from a plain read of the same address, which may be stale.
  static void mark_first_guess(Value exchange) {
    std::set<Value> seen;
    for (Values open{LLVMGetOperand(exchange, 1)}; !open.empty();) {
      Value value = open.back();
      open.pop_back();
      if (LLVMIsAInstruction(value) == nullptr || value == exchange || !seen.insert(value).second)
        continue;
      if (LLVMIsALoadInst(value) == nullptr)
        std::ranges::copy(operands_of(value), std::back_inserter(open));
      else if (have_one_origin(LLVMGetOperand(value, 0), LLVMGetOperand(exchange, 0)))
        mark(value, flag_mark);
    }
  }

  static bool have_one_origin(Value a, Value b) {
    Value first = origin_of(a);
    Value second = origin_of(b);
    return first == second ||
           (calls(first, "weft_emulator_hook_shared") && calls(second, "weft_emulator_hook_shared") &&
            LLVMGetOperand(first, 2) == LLVMGetOperand(second, 2));
  }

  Value seen() {
    if (seen_ == nullptr)
      seen_ = add_local(function_, integer_type(64));
    return seen_;
  }

  void add_poll(Value read) {
    build_after(read);
    Value value = LLVMIsAAtomicCmpXchgInst(read) != nullptr ? LLVMBuildExtractValue(builder(), read, 0, "") : read;
    Type type = LLVMTypeOf(value);
    if (type == pointer_type())
      value = LLVMBuildPtrToInt(builder(), value, integer_type(64), "");
    else if (LLVMGetTypeKind(type) != LLVMIntegerTypeKind)
      value = LLVMBuildBitCast(builder(), value, integer_type(8 * size_of(code_.module, type)), "");
    code_.build_hook("poll",
                     {seen(), LLVMGetOperand(read, 0), LLVMBuildIntCast2(builder(), value, integer_type(64), 0, "")});
  }

  /// Returns the operation's result.
  Value build_suspension(Value site, const Values& operation) const {
    Values arguments{site, integer(32, 0)};
    arguments.insert(arguments.end(), operation.begin(), operation.end());
    code_.build_hook("wait", arguments);
    build_call(intrinsic_in(code_.module, "llvm.coro.suspend.retcon", {pointer_type()}), {});
    return code_.build_hook("result");
  }

  void suspend_at_waits(Block block) {
    for (Value wait : instructions_of(block)) {
      if (!is_wait(wait))
        continue;
      build_before(wait);
      Values operation = operands_of(wait);
      operation.pop_back(); // the callee
      replace(wait, build_suspension(code_.add_site(wait), operation));
    }
  }

  void suspend_at_head(Block head, const Round& round) {
    build_at_head(head);
    if (round.polls)
      code_.build_hook("end_round", {seen(), add_local(function_, LLVMArrayType2(integer_type(64), 2)),
                                     integer(1, round.is_counted ? 1 : 0)});
    Value site = code_.add_site(LLVMGetBasicBlockTerminator(head));
    code_.sites.back().location = round.location;
    build_suspension(site, {integer(8, static_cast<std::uint64_t>(Operation::next_round)), integer(1, 0),
                            integer(64, 0), integer(64, 0), integer(8, 0)});
  }

  DeviceCode& code_;
  Value function_;
  ControlFlow flow_;
  bool has_fence_ = false;
  std::set<Value> polls_;
  Value seen_ = nullptr;
};

} // namespace

void add_suspensions(DeviceCode& code) {
  for (Value function : code.functions())
    Suspender{code, function}.run();
}

} // namespace weft::emulator
