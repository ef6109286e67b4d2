// The barriers of a block and of a cluster. As on the card, they count whole waves, and none waits for a thread that
// has exited.
#include "check/proxies.hpp"
#include "machine/core.hpp"

#include <format>

namespace weft::machine {
namespace {

BarrierOperation operation_of(const Instruction& instruction) { return BarrierOperation{instruction.modes.operation}; }

void report_divergence(Wave& first, const Path& first_path, Wave& second, const Path& second_path) {
  first.enter(*first_path.frame);
  const Site site = first.site(first_path.instruction());
  second.enter(*second_path.frame);
  const Site other = second.site(second_path.instruction());
  second.report("divergent barrier", site, other, [&] {
    return std::format("\n  {} waits at {}\n  {} waits at {}", first.name(first_lane(first_path.lanes)), describe(site),
                       second.name(first_lane(second_path.lanes)), describe(other));
  });
}

/// An aligned barrier needs the lanes of a wave at one instruction, and the waves too if it is for all of them.
void check_alignment(Wave& wave, const Barrier& barrier) {
  const Path& own = wave.paths[0];
  const auto is_apart = [&](const Path& other) {
    return &other.instruction() != &own.instruction() &&
           (own.instruction().modes.immediate & other.instruction().modes.immediate & aligned_barrier) != 0;
  };
  for (const Path& other : wave.paths)
    if (is_apart(other))
      report_divergence(wave, own, wave, other);
  if (barrier.expected_waves == 0 && !barrier.waiting.empty() && is_apart(barrier.waiting[0]->paths[0]))
    report_divergence(*barrier.waiting[0], barrier.waiting[0]->paths[0], wave, own);
  if (wave.checks().strict && (wave.alive != wave.lanes || wave.block->live_waves != wave.block->waves.size()))
    wave.report("divergent barrier", own.instruction(), first_lane(own.lanes),
                "waits, though some threads have exited,");
}

void let_pass(Wave& wave, const Barrier& barrier) {
  wave.is_at_barrier = false;
  for (Path& path : wave.paths) {
    const Instruction& instruction = path.instruction();
    for (const Register& result : instruction.outputs) {
      const BarrierOperation operation = operation_of(instruction);
      const bool vote =
          operation == BarrierOperation::and_ ? barrier.true_lanes == barrier.voting_lanes : barrier.true_lanes != 0;
      wave.enter(*path.frame);
      path.frame->undefined.define(result, path.lanes);
      for (const int lane : LanesOf{path.lanes})
        wave.set(result, lane, operation == BarrierOperation::popc ? barrier.true_lanes : std::uint32_t{vote});
    }
    ++path.pc;
    path.state = Path::State::ready;
  }
}

void order_participants(Block& block, Barrier& barrier) {
  if (barrier.waiting.size() != block.live_waves) {
    for (Wave* const wave : barrier.waiting)
      barrier.released.join(release(*wave, wave->lanes));
    for (Wave* const wave : barrier.waiting) {
      acquire(*wave, wave->alive, barrier.released);
      order_lanes(*wave, wave->alive);
    }
    return;
  }
  order_block(block);
  if (block.cluster->blocks.size() > 1)
    return;
  if (block.launch->checks.strict && block.launch->kernel->traits.uses_async_proxy)
    return;
  if (block.has_work_in_flight())
    return block.races.forget_reads_put_aside();
  block.races.forget();
  if (!block.cluster->history.forget())
    block.races.empty_shadow();
}

void complete_if_full(Block& block, Barrier& barrier) {
  if (barrier.arrived_waves < (barrier.expected_waves != 0 ? barrier.expected_waves : block.live_waves))
    return;
  if (block.launch->checks.races)
    order_participants(block, barrier);
  for (Wave* const wave : barrier.waiting)
    let_pass(*wave, barrier);
  barrier.waiting.clear();
  barrier = {.waiting = std::move(barrier.waiting)};
  ++block.cluster->events;
}

void complete_if_full(Cluster& cluster) {
  std::uint32_t live_waves = 0;
  for (const Block& block : cluster.blocks)
    live_waves += block.live_waves;
  if (cluster.barrier.arrived_waves == 0 || cluster.barrier.arrived_waves < live_waves)
    return;
  cluster.barrier = {cluster.barrier.phase + 1, 0, {}, cluster.barrier.gathered};
  ++cluster.core->changes;
}

} // namespace

void arrive_at_barrier(Wave& wave) {
  const Instruction& instruction = wave.paths[0].instruction();
  const int lane = first_lane(wave.paths[0].lanes);
  wave.enter(*wave.paths[0].frame);
  const std::uint64_t number = wave.get(instruction.inputs[0], lane);
  const std::uint64_t threads = wave.get(instruction.inputs[1], lane);
  if (number >= wave.block->barriers.size() || threads % wave_lanes != 0)
    wave.fail(Fault::illegal_instruction, "bad barrier", instruction, lane,
              std::format("names barrier {}, for {} threads,", number, threads));
  Barrier& barrier = wave.block->barriers[number];
  barrier.expected_waves = static_cast<std::uint32_t>(threads / wave_lanes);
  ++barrier.arrived_waves;
  hand_over(wave);
  if (wave.checks().barriers)
    check_alignment(wave, barrier);

  for (const Path& path : wave.paths)
    if (const Instruction& own = path.instruction(); !own.outputs.empty()) {
      wave.enter(*path.frame);
      report_if_undefined(wave, own, own.inputs[2], path.lanes, "votes with it");
      barrier.voting_lanes += std::popcount(path.lanes);
      barrier.true_lanes += std::popcount(path.lanes & wave.predicate(own.in[2]));
    }
  if (operation_of(instruction) == BarrierOperation::arrive) {
    if (wave.checks().races)
      barrier.released.join(release(wave, wave.lanes));
    let_pass(wave, barrier);
  } else {
    wave.is_at_barrier = true;
    barrier.waiting.push_back(&wave);
  }
  complete_if_full(*wave.block, barrier);
}

void leave_barriers(Wave& wave) {
  Block& block = *wave.block;
  --block.live_waves;
  ++block.cluster->events;
  for (Barrier& barrier : block.barriers)
    if (barrier.arrived_waves != 0)
      complete_if_full(block, barrier);
  if (wave.cluster_phase > block.cluster->barrier.phase)
    --block.cluster->barrier.arrived_waves;
  complete_if_full(*block.cluster);
  if (block.live_waves == 0 && wave.checks().races)
    check_exit(wave);
}

void arrive_at_cluster_barrier(Wave& wave, const Instruction& instruction, LaneMask /*lanes*/) {
  Cluster& cluster = *wave.block->cluster;
  if (wave.checks().races && instruction.memory.releases())
    cluster.barrier.gathered.join(release(wave, wave.lanes));
  else if (wave.checks().races)
    cluster.barrier.gathered.acquired.join(released_by_fences(wave));
  if (wave.checks().races)
    cluster.barrier.gathered.acquired.join(
        {wave.block->number, {}}); // even a relaxed arrival shows that it has started
  hand_over(wave);
  wave.cluster_phase = cluster.barrier.phase + 1;
  ++cluster.barrier.arrived_waves;
  complete_if_full(cluster);
}

void wait_at_cluster_barrier(Wave& wave, const Instruction& /*instruction*/, LaneMask lanes) {
  const Cluster& cluster = *wave.block->cluster;
  if (cluster.barrier.phase < wave.cluster_phase) {
    wave.pause = Pause::retry;
  } else if (wave.checks().races) {
    wave.block->passed_cluster_phase = std::max(wave.block->passed_cluster_phase, wave.cluster_phase);
    acquire(wave, lanes, cluster.barrier.released);
  }
}

} // namespace weft::machine
