// Finds what the checker cannot see in one access: where its address comes from, what its value depends on, and what is
// done with its result. All of it follows the registers, and takes no account of the order of instructions.
#include "ptx/passes.hpp"

#include <algorithm>
#include <numeric>
#include <span>

namespace weft::machine {
namespace {

bool is_access(const Instruction& instruction) { return instruction.effect >= Effect::load; }

class Classifier {
public:
  explicit Classifier(Function& function)
      : function_{function}, writers_(function.register_count), readers_(function.register_count),
        presets_(function.register_count) {
    for (Instruction& instruction : function.code) {
      for_each_read(instruction, [&](const Register& name) { readers_[name.id].push_back(&instruction); });
      for (const Register& name : instruction.outputs)
        writers_[name.id].push_back(&instruction);
    }
    for (const Preset& preset : function.presets)
      presets_[preset.target.id] = &preset;
  }

  void run() {
    find_variables();
    find_variations();
    find_alike_registers();
    for (Instruction& instruction : function_.code)
      if (is_access(instruction)) {
        find_uses_of_result(instruction);
        same_address_[address_of(instruction)].push_back(&instruction);
      }
    find_polls();
    find_comparands();
    for (const auto& [address, accesses] : same_address_)
      for (std::size_t index = 0; index < accesses.size(); ++index)
        classify(*accesses[index], std::span{accesses}.subspan(index + 1));
  }

private:
  using Address = std::pair<std::uint32_t, std::int64_t>;

  /// Grows `facts` by register until nothing changes. `derive` returns what an instruction adds to its outputs.
  template <class Fact, class Derive, class Merge>
  void propagate(std::vector<Fact>& facts, Derive derive, Merge merge) {
    std::vector<const Instruction*> open;
    for (auto at = function_.code.rbegin(); at != function_.code.rend(); ++at)
      open.push_back(&*at);
    while (!open.empty()) {
      const Instruction& instruction = *open.back();
      open.pop_back();
      for (const Register& name : instruction.outputs)
        if (const Fact merged = merge(facts[name.id], derive(instruction)); merged != facts[name.id]) {
          facts[name.id] = merged;
          open.insert(open.end(), readers_[name.id].begin(), readers_[name.id].end());
        }
    }
  }

  /// An address stays with its variable through copies and additions. Anything else makes it a plain number.
  void find_variables() {
    constexpr int not_yet = -2, none = -1;
    std::vector<int> variables(function_.register_count, not_yet);
    for (const Preset& preset : function_.presets)
      variables[preset.target.id] = preset.variable;
    const auto derive = [&](const Instruction& instruction) {
      if (instruction.effect == Effect::copy || instruction.arithmetic == Arithmetic::resize)
        return variables[instruction.inputs[0].id];
      if (instruction.arithmetic != Arithmetic::offset)
        return none;
      const int left = variables[instruction.inputs[0].id];
      const int right = variables[instruction.inputs.back().id];
      return left == not_yet || right == not_yet ? not_yet : left == none ? right : right == none ? left : none;
    };
    propagate(variables, derive, [](int a, int b) { return a == not_yet ? b : b == not_yet || a == b ? a : none; });
    for (Instruction& instruction : function_.code)
      if (is_access(instruction))
        instruction.memory.variable = std::max(variables[instruction.inputs[0].id], none);
  }

  [[nodiscard]] std::optional<std::uint64_t> constant_in(const Register& name) const {
    const Preset* const preset = presets_[original_of(name)];
    return preset != nullptr && preset->source == Source::constant ? std::optional{preset->value} : std::nullopt;
  }

  static Variation variation_of(const Preset& preset) {
    if (preset.source == Source::tid)
      return by_lane | by_wave;
    if (preset.source == Source::warpid)
      return by_wave;
    if (preset.source >= Source::laneid && preset.source <= Source::lanemask_gt)
      return by_lane;
    return preset.source >= Source::ctaid && preset.source <= Source::cluster_ctarank ? by_block : 0;
  }

  /// Whether it takes the lane's number out of the thread's: `threadIdx.x % 32`.
  [[nodiscard]] bool keeps_only_lane(const Instruction& instruction) const {
    const Preset* const source = presets_[original_of(instruction.inputs[0])];
    return source != nullptr && source->source == Source::tid && source->value == 0 &&
           constant_in(instruction.inputs[1]).value_or(wave_lanes) < wave_lanes;
  }

  void find_variations() {
    constexpr Variation by_all = by_lane | by_wave | by_block;
    std::vector<Variation> variations(function_.register_count);
    for (const Preset& preset : function_.presets)
      variations[preset.target.id] = variation_of(preset);
    constexpr Variation by_round = 8; // of a loop: the register is written again after it has been read
    for (std::size_t id = 0; id < variations.size(); ++id)
      if (writers_[id].size() > 1 && !readers_[id].empty() && writers_[id].back() >= readers_[id].front())
        variations[id] |= by_round;
    const auto of_all = [&](std::span<const Register> names) {
      Variation variation = 0;
      for (const Register& name : names)
        variation |= variations[name.id];
      return variation;
    };
    const auto derive = [&](const Instruction& instruction) -> Variation {
      const Space space = instruction.memory.space;
      if (instruction.effect == Effect::atomic || (instruction.effect == Effect::load && space == Space::local))
        return by_all | by_round;
      if (instruction.arithmetic == Arithmetic::by_lane)
        return by_lane | by_wave;
      if (instruction.arithmetic == Arithmetic::low_bits && keeps_only_lane(instruction))
        return by_lane;
      const bool reads_own_block =
          instruction.effect == Effect::load && (space == Space::shared || space == Space::generic);
      const Variation inherited = of_all(instruction.inputs) | (reads_own_block ? by_block : 0);
      return instruction.flow == Flow::barrier ? by_block : inherited;
    };
    propagate(variations, derive, [](Variation a, Variation b) -> Variation { return a | b; });
    for (Instruction& instruction : function_.code)
      if (instruction.effect >= Effect::store) {
        const Variation of_address = variations[instruction.inputs[0].id];
        const Variation of_value = of_all(std::span{instruction.inputs}.subspan(1));
        instruction.memory.address_varies = of_address & by_all;
        instruction.memory.value_varies = of_value & by_all;
        instruction.memory.only_address_follows_loop = (of_address & ~of_value & by_round) != 0;
      }
  }

  void find_uses_of_result(Instruction& instruction) {
    for (std::size_t index = 0; index < instruction.outputs.size(); ++index)
      if (readers_[instruction.outputs[index].id].empty())
        instruction.memory.unused_elements |= 1U << index % 8;
      else
        instruction.memory.is_result_used = true;
    if (!instruction.memory.is_result_used || instruction.spread == Spread::own)
      instruction.memory.unused_elements = 0;
  }

  /// Looks through copies, as far as they are the only writers of their registers.
  [[nodiscard]] std::uint32_t original_of(const Register& name) const {
    std::uint32_t id = name.id;
    for (int steps = 0; steps < 8 && writers_[id].size() == 1 && writers_[id][0]->effect == Effect::copy; ++steps)
      id = writers_[id][0]->inputs[0].id;
    return id;
  }

  /// Unoptimised code computes an address anew for each access.
  void find_alike_registers() {
    first_alike_.resize(function_.register_count);
    std::iota(first_alike_.begin(), first_alike_.end(), 0);
    std::map<std::vector<std::uint64_t>, std::uint32_t> by_expression;
    for (const Instruction& instruction : function_.code) {
      if (instruction.effect != Effect::none || instruction.flow != Flow::next || instruction.is_guarded ||
          instruction.arithmetic >= Arithmetic::by_lane || instruction.spread >= Spread::moved ||
          instruction.inputs.empty() || instruction.outputs.size() != 1 ||
          writers_[instruction.outputs[0].id].size() != 1)
        continue;
      const Modes& modes = instruction.modes;
      std::vector<std::uint64_t> expression{
          reinterpret_cast<std::uint64_t>(instruction.execute), static_cast<std::uint64_t>(modes.type),
          static_cast<std::uint64_t>(modes.source_type), modes.operation, modes.immediate};
      // A copy of a loop's register stands for its value at that place.
      for (const Register& name : instruction.inputs)
        expression.push_back(writers_[original_of(name)].size() > 1 ? name.id : first_alike_[original_of(name)]);
      if (std::ranges::all_of(instruction.inputs, [&](const Register& name) { return writers_[name.id].size() <= 1; }))
        first_alike_[instruction.outputs[0].id] =
            by_expression.try_emplace(std::move(expression), instruction.outputs[0].id).first->second;
    }
  }

  [[nodiscard]] Address address_of(const Instruction& access) const {
    return {first_alike_[original_of(access.inputs[0])], access.memory.offset};
  }

  /// Walks from some registers to those from which they are computed, for as long as `is_new` holds, or `budget` lasts.
  template <class Found>
  void for_each_source(std::vector<std::uint32_t> open, std::size_t budget, Found is_new) const {
    for (std::size_t at = 0; at < std::min(open.size(), budget); ++at)
      if (is_new(open[at]))
        for (const Instruction* const writer : writers_[open[at]])
          if (!is_access(*writer))
            for_each_read(*writer, [&](const Register& name) { open.push_back(name.id); });
  }

  /// A poll is a read in a loop that decides a branch. Its first turn may have been peeled off, and has its address.
  void find_polls() {
    std::vector<int> loops_opened(function_.code.size() + 1);
    std::vector<std::uint32_t> conditions;
    for (std::size_t at = 0; at < function_.code.size(); ++at) {
      const Instruction& instruction = function_.code[at];
      if (instruction.flow == Flow::branch && instruction.is_guarded)
        conditions.push_back(instruction.guard.id);
      if (instruction.flow == Flow::branch && instruction.target <= at) {
        ++loops_opened[instruction.target];
        --loops_opened[at + 1];
      }
    }
    std::vector<bool> decides(function_.register_count);
    for_each_source(conditions, ~std::size_t{0},
                    [&](std::uint32_t id) { return !decides[id] && (decides[id] = true); });

    int loops = 0;
    for (std::size_t at = 0; at < function_.code.size(); ++at) {
      const Instruction& instruction = function_.code[at];
      loops += loops_opened[at];
      if (is_access(instruction) && !instruction.outputs.empty() && loops > 0 && decides[instruction.outputs[0].id])
        polled_.push_back(address_of(instruction));
    }
    std::ranges::sort(polled_);
  }

  void find_comparands() {
    is_comparand_.resize(function_.register_count);
    for (const Instruction& instruction : function_.code)
      if (instruction.effect == Effect::atomic && instruction.memory.operation == AtomicOperation::cas)
        for_each_source({instruction.inputs[1].id}, nearby, [&](std::uint32_t id) {
          is_comparand_[id] = true;
          return std::ranges::all_of(writers_[id], [](const Instruction* writer) {
            return writer->spread == Spread::by_bit || is_access(*writer);
          });
        });
  }

  static constexpr std::size_t nearby = 16; // how many later accesses of an address can belong with one

  /// Whether a plain load is only a first look at what an atomic then settles, as in `if (x > *best) atomicMax(best,
  /// x)`.
  [[nodiscard]] bool is_peek(const Instruction& load, std::span<Instruction* const> later) const {
    const std::uint32_t value = load.outputs[0].id;
    const auto stores_it = [&](const Instruction* reader) {
      return reader->effect == Effect::store && reader->inputs.back().id == value;
    };
    if (writers_[value].size() == 1 && !is_comparand_[value] && std::ranges::any_of(readers_[value], stores_it))
      return false;
    if (load.outputs.size() == 1 && is_comparand_[value] && load.memory.skips_first_cache)
      return true;
    for (const Instruction* const next : later.first(std::min(later.size(), nearby)))
      if (next->effect == Effect::atomic && next->memory.operation >= AtomicOperation::min)
        return std::none_of(&load, next, [](const Instruction& between) { return between.flow == Flow::barrier; });
    return false;
  }

  /// Whether a load starts an update that is not atomic, as in `*total = *total + 1`. It marks the store.
  bool starts_update(const Instruction& load, std::span<Instruction* const> later) const {
    bool starts_any = false;
    for (Instruction* const next : later.first(std::min(later.size(), nearby)))
      if (bool is_source = false; next->effect == Effect::store && next->inputs.size() > 1 && !load.outputs.empty()) {
        for_each_source({next->inputs[1].id}, 64,
                        [&](std::uint32_t id) { return !(is_source |= id == load.outputs[0].id); });
        next->memory.ends_update |= is_source;
        starts_any |= is_source;
      }
    return starts_any;
  }

  [[nodiscard]] AccessKind kind_of_load(const Instruction& load, std::span<Instruction* const> later,
                                        bool is_shared) const {
    const MemoryAccess& access = load.memory;
    const bool is_update = starts_update(load, later);
    if (access.order == MemoryOrder::weak)
      return is_peek(load, later) ? AccessKind::strong_read : AccessKind::read;
    if (access.order != MemoryOrder::is_volatile)
      return access.scope == MemoryScope::block && !is_shared ? AccessKind::block_read : AccessKind::strong_read;
    // The caller of a function may be the one that loops.
    const bool may_poll = !function_.text->is_kernel || std::ranges::binary_search(polled_, address_of(load));
    return is_update || (is_shared && !may_poll) ? AccessKind::volatile_read : AccessKind::strong_read;
  }

  static AccessKind kind_of_write(const Instruction& write, bool is_shared) {
    const MemoryAccess& access = write.memory;
    if (access.order <= MemoryOrder::is_volatile)
      return access.order == MemoryOrder::weak ? AccessKind::write : AccessKind::volatile_write;
    if (access.scope == MemoryScope::block && !is_shared)
      return AccessKind::block_write;
    const bool accumulates =
        write.effect == Effect::atomic && !access.is_result_used && access.operation < AtomicOperation::exch;
    return accumulates ? AccessKind::accumulation : AccessKind::strong_write;
  }

  [[nodiscard]] const Instruction* only_writer_of(const Register& name) const {
    const std::vector<const Instruction*>& writers = writers_[original_of(name)];
    return writers.size() == 1 && !writers[0]->is_guarded ? writers[0] : nullptr;
  }

  /// Returns `p` for an address that is `p & ~3` or `p - (p & 3)`, or the same with fewer bits.
  [[nodiscard]] std::optional<Register> before_rounding(const Instruction& access) const {
    const Instruction* rounding = only_writer_of(access.inputs[0]);
    if (rounding == nullptr || access.memory.offset != 0 || access.outputs.size() > 1)
      return std::nullopt;
    const Register whole = rounding->inputs.empty() ? Register{} : rounding->inputs[0];
    const bool subtracts = rounding->arithmetic == Arithmetic::difference;
    if (subtracts)
      rounding = only_writer_of(rounding->inputs[1]);
    if (rounding == nullptr || rounding->arithmetic != Arithmetic::low_bits || writers_[whole.id].size() > 1)
      return std::nullopt;
    const std::optional<std::uint64_t> mask = constant_in(rounding->inputs[1]);
    const auto dropped = static_cast<std::uint32_t>(!mask ? 0 : subtracts ? *mask : ~*mask);
    return dropped > 0 && std::cmp_less(dropped, std::min(bytes_of(access.modes.type), 4)) ? std::optional{whole}
                                                                                           : std::nullopt;
  }

  void classify(Instruction& instruction, std::span<Instruction* const> later) {
    MemoryAccess& access = instruction.memory;
    const bool is_load = instruction.effect == Effect::load;
    access.kind = is_load ? kind_of_load(instruction, later, false) : kind_of_write(instruction, false);
    access.kind_in_shared = is_load ? kind_of_load(instruction, later, true) : kind_of_write(instruction, true);

    access.is_ticket = instruction.effect == Effect::atomic && access.operation <= AtomicOperation::dec &&
                       !std::ranges::binary_search(polled_, address_of(instruction));
    // CUTLASS waits for a count by a compare-and-swap that resets it. A lock would expect a constant.
    access.is_ticket |= instruction.effect == Effect::atomic && access.operation == AtomicOperation::cas &&
                        !constant_in(instruction.inputs[1]) && constant_in(instruction.inputs.back()) == 0;

    if (instruction.effect == Effect::atomic || access.kind == AccessKind::strong_read)
      instruction.narrow_address = before_rounding(instruction);

    const AccessKind kind = access.space == Space::shared ? access.kind_in_shared : access.kind;
    const bool is_private = access.space == Space::local || access.space == Space::parameter;
    const bool is_strong = access.order != MemoryOrder::weak && kind != AccessKind::volatile_read && !is_private;
    function_.traits.observes |= is_strong && access.is_result_used;
    function_.traits.signals |= is_strong && instruction.effect == Effect::store && access.space != Space::shared;
    function_.traits.releases |= access.releases();
    if (is_strong && instruction.flow == Flow::next)
      instruction.flow = Flow::may_yield;
  }

  Function& function_;
  std::vector<std::vector<const Instruction*>> writers_, readers_;
  std::vector<const Preset*> presets_;
  std::vector<std::uint32_t> first_alike_; ///< By register: the first that is computed in the same way.
  std::map<Address, std::vector<Instruction*>> same_address_;
  std::vector<Address> polled_;
  std::vector<bool> is_comparand_; ///< By register: whether a compare-and-swap expects its bits.
};

} // namespace

void classify_accesses(Function& function) { Classifier{function}.run(); }

} // namespace weft::machine
