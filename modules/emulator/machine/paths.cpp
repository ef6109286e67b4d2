// Runs one wave.
//
// Lanes that have parted are on several paths. The one with the deepest call and the lowest instruction goes first, and
// stops where another stands, so lanes mostly meet again where a compiler meant them to. Nothing rests on that: an
// instruction that needs other lanes waits for them, and a path that polls lets the others go first.
#include "machine/core.hpp"

#include <algorithm>
#include <format>
#include <numeric>

namespace weft::machine {
namespace {

using State = Path::State;

class WaveRun {
public:
  explicit WaveRun(Wave& wave)
      : wave_{wave}, paths_{wave.paths},
        stays_apart_{wave.core().schedule == Schedule::interleaved && wave.launch().kernel->traits.sees_divergence} {}

  WaveTurn run() {
    for (Path& path : paths_)
      if (path.state == State::yielded)
        path.state = State::ready;
    while (!is_blocked_ && (run_next_path() || complete_gathering())) {
    }
    if (paths_.empty())
      return WaveTurn::ended;
    return is_blocked_ ? WaveTurn::blocked : is_interrupted_ ? WaveTurn::interrupted : WaveTurn::spinning;
  }

private:
  bool run_next_path() {
    const auto goes_before = [](const Path& a, const Path& b) {
      return std::tuple{a.state, -a.frame->depth, a.pc} < std::tuple{b.state, -b.frame->depth, b.pc};
    };
    const auto first = std::ranges::min_element(paths_, goes_before);
    if (first == paths_.end() || first->state != State::ready)
      return false;
    Path path = *first;
    paths_.erase(first);
    std::uint32_t next_path = ~0U;
    if (!stays_apart_)
      std::erase_if(paths_, [&](const Path& other) {
        if (other.frame != path.frame || other.state != State::ready)
          return false;
        path.lanes |= other.pc == path.pc ? other.lanes : 0;
        next_path = other.pc == path.pc ? next_path : std::min(next_path, other.pc);
        return other.pc == path.pc;
      });
    run_path(path, next_path);
    return true;
  }

  void run_path(Path path, std::uint32_t stop) {
    wave_.enter(*path.frame);
    const Instruction* const code = path.frame->function->code.data();
    const LaneMask present = path.lanes;
    for (std::uint32_t pc = path.pc;; ++pc) {
      if (pc >= stop)
        return paths_.push_back({path.frame, pc, present});
      const Instruction& instruction = code[pc];
      const LaneMask lanes = guarded_lanes(wave_, instruction, present);
      if (lanes == 0)
        continue;
      if (instruction.flow == Flow::next) [[likely]] {
        carry_out(wave_, instruction, lanes);
      } else if (instruction.flow == Flow::branch && lanes == present &&
                 (instruction.target > pc || (++loops_ < loops_in_a_turn && loops_ % loops_between_stops != 0))) {
        pc = instruction.target - 1;
      } else if (!goes_on(instruction, lanes)) {
        if (lanes != present)
          paths_.push_back({path.frame, pc + 1, present & ~lanes});
        return divert({path.frame, pc, lanes});
      }
    }
  }

  /// Carries out an instruction that needs the scheduler only at times, and returns whether its lanes simply go on.
  bool goes_on(const Instruction& instruction, LaneMask lanes) {
    if (instruction.flow == Flow::may_yield)
      carry_out(wave_, instruction, lanes);
    else if (instruction.flow != Flow::together || !execute_together(instruction, lanes))
      return false;
    return wave_.pause == Pause::none;
  }

  /// Returns the lanes that name the same members as the first of them.
  [[nodiscard]] LaneMask group_of(const Instruction& instruction, LaneMask lanes) const {
    const LaneMask* const members = wave_.values<LaneMask>(instruction.in[0]);
    return lanes & lanes_where([&, own = members[first_lane(lanes)]](int lane) { return members[lane] == own; });
  }

  /// The usual case, in which all the lanes that it needs are on this path.
  bool execute_together(const Instruction& instruction, LaneMask lanes) {
    const LaneMask* const members = wave_.values<LaneMask>(instruction.in[0]);
    if (lanes == all_lanes && std::reduce(members, members + wave_lanes, all_lanes, std::bit_and{}) == all_lanes)
      return carry_out(wave_, instruction, lanes), true;
    for (LaneMask rest = lanes, group = 0; rest != 0; rest &= ~group)
      if (group = group_of(instruction, rest); (members[first_lane(rest)] & wave_.alive) != group)
        return false;
    for (LaneMask rest = lanes, group = 0; rest != 0; rest &= ~group)
      carry_out(wave_, instruction, group = group_of(instruction, rest));
    return true;
  }

  /// Sends lanes wherever their instruction leads.
  void divert(Path path) {
    const Instruction& instruction = path.instruction();
    if (wave_.pause != Pause::none) {
      is_interrupted_ |= wave_.pause == Pause::courtesy;
      return paths_.push_back({path.frame, path.pc + (std::exchange(wave_.pause, Pause::none) == Pause::retry ? 0 : 1),
                               path.lanes, State::yielded});
    }
    switch (instruction.flow) {
    case Flow::branch: return branch(path, instruction.target);
    case Flow::indexed_branch:
    case Flow::call: return split_by_target(path);
    case Flow::leave: return paths_.push_back(leave_function(wave_, path));
    case Flow::exit: return exit(path);
    default: paths_.push_back({path.frame, path.pc, path.lanes, State::gathering});
    }
  }

  void branch(const Path& path, std::uint32_t target) {
    wave_.core().stop_if_told();
    const bool has_run_long = target <= path.pc && ++loops_ >= loops_in_a_turn;
    is_interrupted_ |= has_run_long;
    wave_.block->cluster->far_yields += has_run_long ? 1 : 0;
    wave_.core().changes += has_run_long ? 1 : 0; // it may well be working
    paths_.push_back({path.frame, target, path.lanes, has_run_long ? State::yielded : State::ready});
  }

  void split_by_target(const Path& path) {
    const Instruction& instruction = path.instruction();
    report_if_undefined(wave_, instruction, instruction.inputs[0], path.lanes, "branches on it");
    for (LaneMask rest = path.lanes, same = 0; rest != 0; rest &= ~same) {
      wave_.enter(*path.frame);
      const std::uint64_t target = wave_.get(instruction.inputs[0], first_lane(rest));
      same = rest & lanes_where([&](int lane) { return wave_.get(instruction.inputs[0], lane) == target; });
      if (instruction.flow == Flow::call)
        paths_.push_back(call_function(wave_, {path.frame, path.pc, same}));
      else if (target < instruction.table.size())
        branch({path.frame, path.pc, same}, instruction.table[target]);
      else
        wave_.fail(Fault::illegal_instruction, "bad branch", instruction, first_lane(same),
                   "jumps past the end of a table");
    }
  }

  void exit(const Path& path) {
    for (Frame* frame = path.frame; frame != nullptr; frame = frame->caller)
      frame->lanes &= ~path.lanes;
    wave_.alive &= ~path.lanes;
    if (wave_.alive == 0)
      leave_barriers(wave_);
  }

  /// Lets lanes go on that have all come to the operation for which they wait. Returns whether any could.
  bool complete_gathering() {
    LaneMask at_barriers = 0;
    for (const Path& path : paths_)
      if (path.state == State::gathering && path.instruction().flow == Flow::barrier)
        at_barriers |= path.lanes;
    if (at_barriers != 0 && at_barriers == wave_.alive) {
      const std::uint64_t events = wave_.block->cluster->events;
      arrive_at_barrier(wave_);
      // The wave that completes a barrier goes on first. In one schedule it is last, as it was before the barrier.
      // So it always is with Triton, whose deferred races need the first wave to go first.
      const bool keeps_order = wave_.core().schedule == Schedule::reversed || wave_.launch().dialect == Dialect::triton;
      is_blocked_ = wave_.is_at_barrier || (keeps_order && wave_.block->cluster->events != events);
      return true;
    }

    std::vector<Path> incomplete;
    for (const Path& path : paths_)
      for (LaneMask rest = path.state == State::gathering ? path.lanes & ~at_barriers : 0; rest != 0;) {
        wave_.enter(*path.frame);
        const LaneMask members = wave_.values<LaneMask>(path.instruction().in[0])[first_lane(rest)];
        LaneMask arrived = 0;
        std::vector<Path> parts = gathered(path.instruction(), members, arrived);
        rest &= ~arrived;
        if ((members & wave_.alive & ~arrived) == 0)
          return execute_parts(parts, members), true;
        if (incomplete.empty())
          incomplete = std::move(parts);
      }
    if (incomplete.empty() || std::ranges::find(paths_, State::yielded, &Path::state) != paths_.end())
      return false;
    report_divergence(incomplete);
    execute_parts(incomplete, all_lanes);
    return true;
  }

  /// Returns the lanes that wait at an operation like this one, with these members, by path.
  std::vector<Path> gathered(const Instruction& like, LaneMask members, LaneMask& arrived) {
    std::vector<Path> parts;
    for (const Path& path : paths_) {
      const Instruction& instruction = path.instruction();
      if (path.state != State::gathering || instruction.execute != like.execute ||
          instruction.modes.operation != like.modes.operation || instruction.inputs.size() != like.inputs.size() ||
          instruction.outputs.size() != like.outputs.size())
        continue;
      wave_.enter(*path.frame);
      const LaneMask* const own = wave_.values<LaneMask>(instruction.in[0]);
      if (const LaneMask lanes = path.lanes & lanes_where([&](int lane) { return own[lane] == members; }); lanes != 0) {
        arrived |= lanes;
        const auto same_place = std::ranges::find_if(
            parts, [&](const Path& part) { return part.frame == path.frame && part.pc == path.pc; });
        if (same_place != parts.end())
          same_place->lanes |= lanes;
        else
          parts.push_back({path.frame, path.pc, lanes});
      }
    }
    return parts;
  }

  void execute_parts(const std::vector<Path>& parts, LaneMask members) {
    LaneMask lanes = 0;
    for (const Path& part : parts) {
      lanes |= part.lanes;
      wave_.enter(*part.frame);
      if (const LaneMask outsiders = part.lanes & ~members; outsiders != 0 && wave_.checks().masks)
        wave_.report("bad mask", part.instruction(), first_lane(outsiders),
                     std::format("is not in its own mask, {:#x},", members));
    }
    if (parts.size() == 1)
      carry_out(wave_, parts[0].instruction(), lanes);
    else
      execute_across_paths(parts, lanes);
    std::erase_if(paths_, [&](Path& path) { return (path.lanes &= ~lanes) == 0; });
    const Pause pause = std::exchange(wave_.pause, Pause::none);
    is_interrupted_ |= pause == Pause::courtesy;
    for (const Path& part : parts)
      paths_.push_back({part.frame, part.pc + (pause == Pause::retry ? 0 : 1), part.lanes,
                        pause == Pause::none ? State::ready : State::yielded});
  }

  /// Lanes may meet at different instructions, as in the two arms of an `if`. The first one's runs for all, and the
  /// other lanes borrow their places in its registers.
  void execute_across_paths(const std::vector<Path>& parts, LaneMask lanes) {
    struct Loan {
      Register name;
      int lane;
      std::uint64_t value;
    };
    const Path& host = parts[0];
    const Instruction& instruction = host.instruction();
    const auto read = [&](Frame& frame, const std::vector<Register>& names, const std::vector<Register>& for_names,
                          LaneMask of) {
      std::vector<Loan> values;
      wave_.enter(frame);
      for (std::size_t index = 0; index < names.size(); ++index)
        for (const int lane : LanesOf{of})
          values.push_back({for_names[index], lane, wave_.get(names[index], lane)});
      return values;
    };
    const auto write = [&](Frame& frame, const std::vector<Loan>& values) {
      wave_.enter(frame);
      for (const Loan& loan : values) {
        wave_.set(loan.name, loan.lane, loan.value);
        frame.undefined.define(loan.name, lane_bit(loan.lane));
      }
    };

    const auto guests = std::span{parts}.subspan(1);
    const auto old_inputs = read(*host.frame, instruction.inputs, instruction.inputs, lanes & ~host.lanes);
    const auto old_outputs = read(*host.frame, instruction.outputs, instruction.outputs, lanes & ~host.lanes);
    for (const Path& guest : guests)
      write(*host.frame, read(*guest.frame, guest.instruction().inputs, instruction.inputs, guest.lanes));
    carry_out(wave_, instruction, lanes);
    std::vector<std::vector<Loan>> results;
    for (const Path& guest : guests)
      results.push_back(read(*host.frame, instruction.outputs, guest.instruction().outputs, guest.lanes));
    write(*host.frame, old_inputs);
    write(*host.frame, old_outputs);
    for (std::size_t index = 0; index < guests.size(); ++index)
      write(*guests[index].frame, results[index]);
  }

  void report_divergence(const std::vector<Path>& parts) {
    if (!wave_.checks().barriers)
      return;
    const Path& waiter = parts[0];
    wave_.enter(*waiter.frame);
    const Site site = wave_.site(waiter.instruction());
    LaneMask missing = wave_.values<LaneMask>(waiter.instruction().in[0])[first_lane(waiter.lanes)] & wave_.alive;
    for (const Path& part : parts)
      missing &= ~part.lanes;
    const Path& absent = *std::ranges::find_if(paths_, [&](const Path& path) { return (path.lanes & missing) != 0; });
    wave_.enter(*absent.frame);
    const Site other = wave_.site(absent.instruction());
    wave_.report("divergent wave operation", site, other, [&] {
      return std::format("\n  {} waits for the lanes of its mask at {}\n  {} is one of them, and waits {}at {}",
                         wave_.name(first_lane(waiter.lanes)), describe(site),
                         wave_.name(first_lane(absent.lanes & missing)), other == site ? "with another mask " : "",
                         describe(other));
    });
  }

  Wave& wave_;
  std::vector<Path>& paths_;
  bool stays_apart_, is_interrupted_ = false, is_blocked_ = false;
  std::uint32_t loops_ = 0;
};

} // namespace

WaveTurn run_wave(Wave& wave) {
  if (wave.launch().is_for_amd)
    return run_in_lock_step(wave);
  if (wave.is_at_barrier || wave.alive == 0)
    return wave.is_at_barrier ? WaveTurn::blocked : WaveTurn::ended;
  return WaveRun{wave}.run();
}

} // namespace weft::machine
