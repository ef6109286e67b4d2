// Runs one of AMD's waves, which is two of the machine's waves if it has 64 lanes.
//
// Each instruction runs for both halves before the next does. At a branch that parts the lanes, each way runs in turn
// up to the branch's immediate post-dominator, where all go on together. So an operation across lanes finds just those
// active that it would on the card.
#include "machine/core.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

class LockStepRun {
public:
  explicit LockStepRun(Wave& first) : halves_{&first, first.other_half()}, levels_{first.levels} {}

  WaveTurn run() {
    WideMask alive = 0;
    bool is_blocked = false;
    each_half(~WideMask{0}, [&](Wave& half, int shift, LaneMask) {
      alive |= WideMask{half.alive} << shift;
      is_blocked |= half.is_at_barrier;
    });
    if (is_blocked || alive == 0)
      return is_blocked ? WaveTurn::blocked : WaveTurn::ended;
    if (levels_.empty())
      start(alive);
    while (!levels_.empty())
      if (const Level& top = levels_.back(); top.lanes == 0 || top.pc == top.join)
        levels_.pop_back();
      else if (const std::optional<WaveTurn> turn = run_level())
        return *turn;
    return WaveTurn::ended;
  }

private:
  /// Calls `visit` with each half that has any of the lanes, the number of its first, and its share of them.
  template <class Visit>
  [[gnu::always_inline]] void each_half(WideMask lanes, Visit visit) {
    for (const int shift : {0, wave_lanes})
      if (const auto own = static_cast<LaneMask>(lanes >> shift); own != 0 && halves_[shift / wave_lanes] != nullptr)
        visit(*halves_[shift / wave_lanes], shift, own);
  }

  void start(WideMask lanes) {
    halves_[0]->absence = {};
    const Function* const kernel = halves_[0]->launch().kernel->entry;
    Level& level = levels_.emplace_back(Level{{}, kernel, 0, 0, end_of(*kernel), lanes});
    each_half(lanes, [&](Wave& half, int shift, LaneMask) { level.frames[shift / wave_lanes] = half.paths[0].frame; });
  }

  static std::uint32_t end_of(const Function& function) { return static_cast<std::uint32_t>(function.code.size()); }

  /// Runs the top level until the stack changes or the turn ends.
  std::optional<WaveTurn> run_level() {
    Level& level = levels_.back();
    each_half(level.lanes, [&](Wave& half, int shift, LaneMask) { half.enter(*level.frames[shift / wave_lanes]); });
    while (level.pc != level.join) {
      const Instruction& instruction = level.function->code[level.pc++];
      WideMask lanes = 0;
      each_half(level.lanes, [&](Wave& half, int shift, LaneMask present) {
        const LaneMask own = guarded_lanes(half, instruction, present);
        lanes |= WideMask{own} << shift;
        if (own != 0 && instruction.flow <= Flow::together)
          carry_out(half, instruction, own);
      });
      if (instruction.flow == Flow::next || lanes == 0) [[likely]]
        continue;
      switch (instruction.flow) {
      case Flow::whole_wave: instruction.execute(*halves_[0], instruction, all_lanes); break;
      case Flow::barrier: return arrive(instruction);
      case Flow::branch: return branch(instruction.target, lanes);
      case Flow::indexed_branch:
      case Flow::call: return split_by_target(instruction, lanes), std::nullopt;
      case Flow::leave:
      case Flow::exit: return leave(instruction, lanes), std::nullopt;
      default:
        if (const Pause pause = take_pause(); pause != Pause::none)
          return yield(pause == Pause::courtesy ? WaveTurn::interrupted : WaveTurn::spinning);
      }
    }
    return std::nullopt;
  }

  Pause take_pause() {
    Pause pause = Pause::none;
    each_half(~WideMask{0},
              [&](Wave& half, int, LaneMask) { pause = std::max(pause, std::exchange(half.pause, Pause::none)); });
    return pause;
  }

  /// Others read where a wave waits from its paths.
  void show_place(WideMask lanes, std::uint32_t pc, Path::State state) {
    const Level& level = levels_.back();
    each_half(~WideMask{0}, [](Wave& half, int, LaneMask) { half.paths.clear(); });
    each_half(lanes, [&](Wave& half, int shift, LaneMask own) {
      if ((own & half.alive) != 0 && level.frames[shift / wave_lanes] != nullptr)
        half.paths.push_back({level.frames[shift / wave_lanes], pc, own & half.alive, state});
    });
  }

  WaveTurn yield(WaveTurn turn) {
    show_place(levels_.back().lanes, levels_.back().pc, Path::State::yielded);
    return turn;
  }

  /// Lanes may skip a barrier on their way to the exit, and not on their way to another.
  void check_absence(const Instruction& barrier) {
    Absence& absence = halves_[0]->absence;
    const WideMask present = levels_.back().lanes;
    const int lane = std::countr_zero((present & absence.lanes) != 0 ? present & absence.lanes : present);
    const Wave& own = *halves_[lane / wave_lanes];
    const Site site = own.site(barrier);
    const auto name = [&](int number) { return halves_[number / wave_lanes]->name(number % wave_lanes); };
    if ((present & absence.lanes) != 0)
      own.report("divergent barrier", absence.barrier, site, [&] {
        return std::format("\n  {} waits at {}\n  {} was not with it, and waits at {}", name(absence.present_lane),
                           describe(absence.barrier), name(lane), describe(site));
      });
    absence = {~present, site, lane};
  }

  /// A wave arrives as a whole, whichever lanes are active.
  WaveTurn arrive(const Instruction& barrier) {
    if (barrier.modes.immediate == aligned_barrier && halves_[0]->checks().barriers)
      check_absence(barrier);
    show_place(~WideMask{0}, levels_.back().pc - 1, Path::State::gathering);
    each_half(~WideMask{0}, [](Wave& half, int, LaneMask) {
      if (!half.paths.empty())
        arrive_at_barrier(half);
    });
    return WaveTurn::blocked;
  }

  /// Makes the top level wait at the join of the branch that it has just run, and returns it as it was.
  Level wait_at_join() {
    Level way = levels_.back();
    const std::uint32_t join = way.function->joins[way.pc - 1];
    if (join == way.join)
      levels_.pop_back();
    else
      levels_.back().pc = join;
    way.join = join;
    return way;
  }

  void push(Level way, std::uint32_t pc, WideMask lanes) {
    std::tie(way.pc, way.lanes) = std::pair{pc, lanes};
    if (lanes != 0 && pc != way.join)
      levels_.push_back(way);
  }

  std::optional<WaveTurn> branch(std::uint32_t target, WideMask lanes) {
    const bool is_backward = target < levels_.back().pc;
    if (lanes == levels_.back().lanes) {
      levels_.back().pc = target;
    } else {
      const Level way = wait_at_join();
      push(way, target, lanes);
      push(way, way.pc, way.lanes & ~lanes);
    }
    Core& core = halves_[0]->core();
    if (is_backward && ++loops_ % loops_between_stops == 0)
      core.stop_if_told();
    if (loops_ < loops_in_a_turn)
      return std::nullopt;
    ++halves_[0]->block->cluster->far_yields;
    ++core.changes; // it may well be working
    return yield(WaveTurn::interrupted);
  }

  void split_by_target(const Instruction& instruction, WideMask lanes) {
    std::map<std::uint64_t, WideMask> by_target;
    each_half(lanes, [&](Wave& half, int shift, LaneMask own) {
      report_if_undefined(half, instruction, instruction.inputs[0], own, "branches on it");
      for (const int lane : LanesOf{own}) {
        const std::uint64_t target = half.get(instruction.inputs[0], lane);
        if (instruction.flow != Flow::call && target >= instruction.table.size())
          half.fail(Fault::illegal_instruction, "bad branch", instruction, lane, "jumps past the end of a table");
        by_target[target] |= WideMask{1} << (shift + lane);
      }
    });
    const Level from = instruction.flow == Flow::call ? levels_.back() : wait_at_join();
    for (const auto& [target, same] : by_target)
      instruction.flow == Flow::call ? call(from, same) : push(from, instruction.table[target], same);
    if (instruction.flow != Flow::call)
      push(from, from.pc, from.lanes & ~lanes);
  }

  void call(const Level& caller, WideMask lanes) {
    Level callee{{}, nullptr, caller.depth + 1, 0, 0, lanes};
    each_half(lanes, [&](Wave& half, int shift, LaneMask own) {
      half.enter(*caller.frames[shift / wave_lanes]);
      callee.frames[shift / wave_lanes] = call_function(half, {half.frame, caller.pc - 1, own}).frame;
      callee.function = callee.frames[shift / wave_lanes]->function;
      callee.join = end_of(*callee.function);
    });
    levels_.push_back(callee);
  }

  void leave(const Instruction& instruction, WideMask lanes) {
    const Level from = levels_.back();
    const bool exits = instruction.flow == Flow::exit;
    for (Level& level : levels_)
      if (exits || (level.depth == from.depth && level.function == from.function))
        level.lanes &= ~lanes;
    each_half(lanes, [&](Wave& half, int, LaneMask own) {
      if (!exits)
        return void(leave_function(half, {half.frame, from.pc - 1, own}));
      for (Frame* frame = half.frame; frame != nullptr; frame = frame->caller)
        frame->lanes &= ~own;
      half.alive &= ~own;
      if (half.alive == 0) {
        half.paths.clear();
        leave_barriers(half);
      }
    });
  }

  std::array<Wave*, 2> halves_;
  std::vector<Level>& levels_;
  std::uint32_t loops_ = 0;
};

} // namespace

WaveTurn run_in_lock_step(Wave& wave) {
  return wave.index % 2 == 0 || !wave.launch().has_wide_waves ? LockStepRun{wave}.run() : WaveTurn::ended;
}

} // namespace weft::machine
