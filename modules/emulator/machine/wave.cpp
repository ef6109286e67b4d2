#include "machine/wave.hpp"

#include "machine/core.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <ranges>

namespace weft::machine {
namespace {

constexpr int deepest_calls = 4096;
constexpr std::uint32_t frame_alignment = 128;

std::uint64_t variable_address(const Wave& wave, const Frame& frame, const Function::Use& use) {
  switch (use.space) {
  case Space::local: return frame.local_base + use.offset;
  case Space::parameter: return use.offset;
  case Space::shared:
    return wave.block->rank << Block::rank_shift | wave.launch().kernel->shared_addresses.at(use.variable);
  default: return wave.launch().variables->at(use.variable);
  }
}

std::uint64_t uniform_value(const Wave& wave, const Frame& frame, const Preset& preset) {
  const Launch& launch = wave.launch();
  const Block& block = *wave.block;
  const std::uint64_t axis = preset.value;
  switch (preset.source) {
  case Source::variable:
    return variable_address(wave, frame, frame.function->variables[preset.variable]) + preset.value;
  case Source::parameter: {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &launch.parameters[preset.value], sizeof bits);
    return bits;
  }
  case Source::function: return Module::address_of(*preset.function);
  case Source::warpid: return wave.index;
  case Source::ctaid: return launch.block_index(block.number)[axis];
  case Source::smid: return block.number % Card::multiprocessors;
  case Source::clusterid: return position_of(block.cluster->number, quotient(launch.grid, launch.cluster))[axis];
  case Source::cluster_ctaid: return position_of(block.rank, launch.cluster)[axis];
  case Source::cluster_ctarank: return block.rank;
  case Source::ntid: return launch.block[axis];
  case Source::nctaid: return launch.grid[axis];
  case Source::nwarpid: return Card::threads_per_multiprocessor / wave_lanes;
  case Source::nsmid: return Card::multiprocessors;
  case Source::gridid: return launch.number;
  case Source::nclusterid: return quotient(launch.grid, launch.cluster)[axis];
  case Source::cluster_nctaid: return launch.cluster[axis];
  case Source::cluster_nctarank: return volume(launch.cluster);
  case Source::is_explicit_cluster: return launch.has_explicit_cluster ? 1 : 0;
  case Source::total_smem_size: return round_up(launch.shared_end() - first_shared_address, 128);
  case Source::aggr_smem_size: return round_up(launch.shared_end(), 128);
  case Source::dynamic_smem_size: return launch.dynamic_shared_bytes;
  case Source::envreg1: return launch.grid_barrier >> 32; // where cooperative groups look for it
  case Source::envreg2: return launch.grid_barrier;
  case Source::reserved_smem_offset_1: return 64; // where cooperative groups keep the scratch of their large tiles
  case Source::reserved_smem_offset_end:
  case Source::reserved_smem_offset_cap: return first_shared_address;
  default: return preset.value;
  }
}

std::uint64_t value_in_lane(const Wave& wave, const Preset& preset, int lane) {
  const LaneMask below = lane_bit(lane) - 1;
  switch (preset.source) {
  case Source::tid: return position_of(wave.thread(lane), wave.launch().block)[preset.value];
  case Source::lanemask_eq: return lane_bit(lane);
  case Source::lanemask_le: return below | lane_bit(lane);
  case Source::lanemask_lt: return below;
  case Source::lanemask_ge: return ~below;
  case Source::lanemask_gt: return ~below << 1;
  default: return lane;
  }
}

void fill_preset(const Wave& wave, const Frame& frame, const Preset& preset) {
  const Register& target = preset.target;
  if (preset.source >= Source::tid && preset.source <= Source::lanemask_gt && preset.source != Source::warpid) {
    for (int lane = 0; lane < wave_lanes; ++lane)
      wave.set(target, lane, value_in_lane(wave, preset, lane));
  } else if (const std::uint64_t value = uniform_value(wave, frame, preset); target.width == Width::word) {
    std::fill_n(wave.values<std::uint32_t>(target.slot), wave_lanes, static_cast<std::uint32_t>(value));
  } else if (target.width == Width::wide) {
    std::fill_n(wave.values<std::uint64_t>(target.slot), wave_lanes, value);
  } else {
    wave.predicate(target.slot) = value != 0 ? all_lanes : 0;
  }
}

/// A frame that this wave has used for the function before keeps what is the same in every block and call.
Frame& open_frame(Wave& wave, const Function& function, Frame* caller, const Instruction* call) {
  const auto is_free = [&](const std::unique_ptr<Frame>& one) { return one->function == &function && one->lanes == 0; };
  const auto found = std::ranges::find_if(wave.frames, is_free);
  const bool is_new = found == wave.frames.end();
  Frame& frame = is_new ? *wave.frames.emplace_back(std::make_unique<Frame>()) : **found;
  frame.function = &function;
  frame.caller = caller;
  frame.call = call;
  frame.call_site = 0;
  frame.depth = caller != nullptr ? caller->depth + 1 : 0;
  frame.local_base = caller != nullptr ? static_cast<std::uint32_t>(round_up(caller->local_end, frame_alignment)) : 0;
  frame.local_end = frame.local_base + function.local_bytes;
  frame.registers.resize(function.register_bytes / slot_bytes);
  frame.undefined.reset(function.register_bytes);
  frame.accumulators.assign(function.watches_accumulators && wave.checks().races ? function.register_count : 0, {});
  wave.enter(frame);
  for (const Preset& preset : function.presets)
    if (is_new || (preset.source == Source::variable && caller != nullptr) ||
        (preset.source >= Source::ctaid && preset.source <= Source::clusterid))
      fill_preset(wave, frame, preset);
  return frame;
}

void admit(Wave& wave, Frame& frame, LaneMask lanes) {
  frame.lanes |= lanes;
  if (frame.local_end > frame.local_base)
    wave.local.open(lanes, frame.local_base, frame.local_end);
  // Triton has no variable without a value. What is unset there is only LLVM's padding of a short vector.
  if (wave.checks().uninitialised && wave.launch().dialect != Dialect::triton)
    for (const Register& name : frame.function->unwritten)
      frame.undefined.spoil_wholly(name, lanes, {Origin::Cause::unwritten_register});
}

/// A call's table has the count of its results, and then the caller's variables for the results and the arguments.
void pass_values(Wave& wave, LaneMask lanes, const Frame& callee, bool are_results) {
  const std::span<const std::uint32_t> variables = std::span{callee.call->table}.subspan(1);
  const std::size_t results = callee.call->table[0];
  for (std::size_t index = are_results ? 0 : results; index < (are_results ? results : variables.size()); ++index) {
    const Function::Use& outer = callee.caller->function->variables[variables[index]];
    const Function::Use& inner = callee.function->variables[index];
    std::uint32_t from = callee.caller->local_base + outer.offset;
    std::uint32_t to = callee.local_base + inner.offset;
    if (are_results)
      std::swap(from, to);
    const std::uint64_t bytes = std::min(outer.variable->bytes, inner.variable->bytes);
    for (const int lane : LanesOf{lanes}) {
      std::memcpy(wave.local.data(lane) + to, wave.local.data(lane) + from, bytes);
      std::memcpy(wave.local.undefined(lane) + to, wave.local.undefined(lane) + from, bytes);
      if (auto& origins = wave.block->origins; !origins.empty() && origins.contains(wave.local_address(lane, from)))
        origins[wave.local_address(lane, to)] = origins[wave.local_address(lane, from)];
    }
  }
}

Site call_site_of(const Frame& frame) {
  if (frame.call_site == 0 && frame.caller != nullptr)
    frame.call_site = site_of(*frame.caller->function, *frame.call, call_site_of(*frame.caller));
  return frame.call_site;
}

std::string describe_shared(const Launch& launch, std::uint32_t address) {
  if (address >= launch.kernel->dynamic_shared_address && launch.dynamic_shared_bytes != 0)
    return std::format("byte {} of the {} of dynamic shared memory", address - launch.kernel->dynamic_shared_address,
                       launch.dynamic_shared_bytes);
  for (const auto& [variable, first] : launch.kernel->shared_addresses)
    if (address - first < variable->bytes)
      return describe_in_shared(*variable, static_cast<std::int32_t>(address - first));
  return std::format("byte {} of the {} of shared memory", static_cast<std::int32_t>(address - first_shared_address),
                     launch.shared_end() - first_shared_address);
}

/// Says which argument of the kernel points into an allocation, since that is how its author knows it.
std::string describe_argument(const Launch& launch, const Allocation& allocation) {
  const Function& entry = *launch.kernel->entry;
  for (std::size_t index = 0; index < entry.text->parameters.size(); ++index) {
    std::uint64_t pointer = 0;
    if (entry.variables[index].variable->bytes == sizeof pointer)
      std::memcpy(&pointer, &launch.parameters[entry.variables[index].offset], sizeof pointer);
    if (allocation.contains(pointer))
      return std::format(" (argument {})", index + 1);
  }
  return "";
}

} // namespace

Triple position_of(std::uint64_t number, const Triple& lengths) {
  if (number < lengths[0])
    return {static_cast<std::uint32_t>(number), 0, 0};
  const auto rows = static_cast<std::uint32_t>(number / lengths[0]);
  return {static_cast<std::uint32_t>(number % lengths[0]), rows % lengths[1], rows / lengths[1]};
}

Triple quotient(const Triple& left, const Triple& right) {
  return {left[0] / right[0], left[1] / right[1], left[2] / right[2]};
}

void LocalMemory::open(LaneMask lanes, std::uint32_t first, std::uint32_t end) {
  if (end > capacity_) {
    LocalMemory larger;
    larger.capacity_ = static_cast<std::uint32_t>(round_up(std::max(end, 2 * capacity_), 32));
    larger.bytes_.resize(std::size_t{2} * larger.capacity_ * wave_lanes);
    for (int lane = 0; lane < wave_lanes && capacity_ != 0; ++lane) {
      std::memcpy(larger.data(lane), data(lane), capacity_);
      std::memcpy(larger.undefined(lane), undefined(lane), capacity_);
    }
    *this = std::move(larger);
  }
  for (const int lane : LanesOf{lanes})
    std::memset(undefined(lane) + first, 0xff, end - first);
}

Site Wave::site(const Instruction& instruction) const {
  if (frame->caller != nullptr || !checks().any())
    return site_of(*frame->function, instruction, call_site_of(*frame));
  return instruction.kernel_site != 0 ? instruction.kernel_site
                                      : instruction.kernel_site = site_of(*frame->function, instruction, 0);
}

std::span<Wave> Wave::warpgroup() const {
  const std::span<Wave> rest = std::span{block->waves}.subspan(index - index % warpgroup_waves);
  return rest.first(std::min<std::size_t>(rest.size(), warpgroup_waves));
}

std::string Wave::name(int lane) const { return launch().name_author({block->number, 0, agent()}, lane); }

void Wave::report(std::string_view kind, Site site, Site other, const std::function<std::string()>& text) const {
  core().report(kind, site, other, text);
}

void Wave::report(std::string_view kind, const Instruction& instruction, int lane, std::string_view deed,
                  std::string_view subject) const {
  report(kind, site(instruction), 0, [&] {
    return std::format("{}{}\n  {} {} at {}", subject.empty() ? "" : ": ", subject, name(lane), deed,
                       describe(site(instruction)));
  });
}

void Wave::fail(Fault fault, std::string_view kind, const Instruction& instruction, int lane, std::string_view deed,
                std::string_view subject) const {
  report(kind, instruction, lane, deed, subject);
  if (!core().is_trial())
    launch().note_fault(fault);
  throw Stopped{};
}

Block::Block(Cluster& own_cluster, std::uint32_t own_rank)
    : cluster{&own_cluster}, core{own_cluster.core}, launch{&core->launch}, rank{own_rank},
      waves(round_up(launch->threads(), wave_lanes) / wave_lanes), shared(launch->shared_end() + 32),
      shared_undefined(launch->checks.tracks_values() ? shared.size() : 0), races{launch->shared_end()} {
  for (std::uint32_t first = 0; Wave& wave : waves) {
    wave.block = this;
    wave.index = static_cast<int>(first / wave_lanes);
    wave.lanes = all_lanes >> (wave_lanes - std::min<std::uint32_t>(wave_lanes, launch->threads() - first));
    first += wave_lanes;
  }
}

bool Block::has_work_in_flight() const {
  return has_counted_bytes || launch->kernel->traits.uses_async_proxy ||
         std::ranges::any_of(waves,
                             [](const Wave& wave) { return !wave.copies.is_empty() || !wave.bulk_reads.is_empty(); });
}

Cluster::Cluster(Core& own_core) : core{&own_core} {
  for (std::uint32_t rank = 0; rank < volume(core->launch.cluster); ++rank)
    blocks.emplace_back(*this, rank);
}

void start_cluster(Cluster& cluster, std::uint32_t number) {
  cluster.number = number;
  cluster.barrier = {};
  const bool keeps_shadows = cluster.history.forget();
  for (Block& block : cluster.blocks) {
    block.number = static_cast<std::uint32_t>(number * cluster.blocks.size() + block.rank);
    block.live_waves = static_cast<std::uint32_t>(block.waves.size());
    block.order = {};
    block.mbarriers.clear();
    block.mbarriers_made = 0;
    block.has_counted_bytes = block.has_waited_for_earlier_kernel = block.has_freed_next_kernel = false;
    block.visits.clear();
    block.passed_cluster_phase = 0;
    block.races.forget();
    if (!keeps_shadows)
      block.races.empty_shadow();
    if (!block.origins.empty())
      block.origins = {};
    for (Barrier& barrier : block.barriers)
      if (barrier.arrived_waves != 0)
        barrier = {};
    if (block.launch->kernel->traits.uses_reserved_shared_memory) {
      std::fill_n(block.shared.begin(), first_shared_address, std::byte{});
      std::fill_n(block.shared_undefined.begin(), block.shared_undefined.empty() ? 0 : first_shared_address,
                  std::byte{});
    }
    if (!block.shared_undefined.empty())
      std::fill(block.shared_undefined.begin() + first_shared_address, block.shared_undefined.end(), std::byte{0xff});

    for (Wave& wave : block.waves) {
      for (const std::unique_ptr<Frame>& frame : wave.frames)
        frame->lanes = 0;
      Frame& frame = open_frame(wave, *block.launch->kernel->entry, nullptr, nullptr);
      admit(wave, frame, wave.alive = wave.lanes);
      wave.paths.assign({{&frame, 0, wave.lanes}});
      wave.levels.clear();
      wave.saturates_8_bits = false;
      wave.polling = {};
      wave.products = {};
      wave.failed_wait.reset();
      wave.order = {};
      for (Groups* const groups : {&wave.copies, &wave.bulk_reads, &wave.bulk_writes})
        groups->clear();
      wave.clock_ticks = wave.cluster_phase = 0;
    }
  }
}

Path call_function(Wave& wave, const Path& path) {
  const Instruction& call = path.instruction();
  const int lane = first_lane(path.lanes);
  Module& module = *path.frame->function->module;
  const FunctionText* const text = module.function_at(wave.get(call.inputs[0], lane));
  if (text == nullptr || text->results.size() != call.table[0] ||
      1 + call.table[0] + text->parameters.size() != call.table.size())
    wave.fail(Fault::illegal_instruction, "bad call", call, lane,
              "calls what is no function of its module with those parameters");
  const Function& function = module.function(*text);
  if (path.frame->depth == deepest_calls || path.frame->local_end + function.local_bytes > most_stack_bytes)
    wave.fail(Fault::illegal_address, "stack overflow", call, lane, "goes past 4,096 calls or 512 KiB of stack");

  const auto joined = std::ranges::find_if(wave.frames, [&](const std::unique_ptr<Frame>& one) {
    return one->lanes != 0 && one->caller == path.frame && one->call == &call && one->function == &function;
  });
  Frame& frame = joined != wave.frames.end() ? **joined : open_frame(wave, function, path.frame, &call);
  admit(wave, frame, path.lanes);
  pass_values(wave, path.lanes, frame, false);
  return {&frame, 0, path.lanes};
}

Path leave_function(Wave& wave, const Path& path) {
  Frame& frame = *path.frame;
  pass_values(wave, path.lanes, frame, true);
  frame.lanes &= ~path.lanes;
  return {frame.caller, static_cast<std::uint32_t>(frame.call - frame.caller->function->code.data()) + 1, path.lanes};
}

std::string describe_in_shared(const Variable& variable, std::int64_t offset) {
  const std::size_t mark = std::min(variable.name.find(shape_mark), variable.name.size());
  const std::string name = source_name(variable.name.substr(0, mark));
  const bool is_inside = std::cmp_less(offset, variable.bytes) && offset >= 0;
  if (mark == variable.name.size())
    return std::format("byte {} of {}{}", offset, name, is_inside ? "" : std::format(", which has {}", variable.bytes));

  auto step = static_cast<std::int64_t>(variable.bytes);
  std::string subscripts;
  for (const auto part : std::views::split(variable.name.substr(mark + shape_mark.size()), '$')) {
    std::int64_t length = 1;
    std::from_chars(part.begin(), part.end(), length);
    step = std::max<std::int64_t>(step / std::max<std::int64_t>(length, 1), 1);
    subscripts += std::format("[{}]", is_inside ? offset / step % std::max<std::int64_t>(length, 1) : 0);
  }
  return is_inside ? name + subscripts
                   : std::format("element {} of {}, which has {}", (offset - (offset < 0 ? step - 1 : 0)) / step, name,
                                 variable.bytes / step);
}

std::string describe_address(const Wave& wave, std::uint64_t address) {
  const Launch& launch = wave.launch();
  if (address - shared_window < window_bytes)
    return describe_shared(launch, address % (1U << Block::rank_shift));
  if (address - local_window < parameter_window - local_window)
    return "a local variable";
  if (address - parameter_window < window_bytes)
    return std::format("byte {} of the {} of the kernel's arguments", address - parameter_window,
                       launch.parameters.size());
  if (const Allocation* const allocation = launch.memory->nearest(address))
    return allocation->describe(address) + (allocation->views.empty() ? describe_argument(launch, *allocation) : "");
  return address < page_bytes ? std::format("the address {}", address) : "an address that is not in device memory";
}

} // namespace weft::machine
