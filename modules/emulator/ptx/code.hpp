// Decoded PTX: what the machine runs.
#pragma once
#include "machine/lanes.hpp"
#include "ptx/syntax.hpp"

#include <cstddef>

namespace weft::machine {

class Module;
struct Instruction;
struct Wave;

/// Carries out an instruction for some lanes of a wave. There is at least one.
using Handler = void (*)(Wave&, const Instruction&, LaneMask);

/// A register holds a value for each lane. A predicate is one mask, and what is narrower than a word takes a word.
enum class Width : std::uint8_t { predicate, word, wide };

/// Where a register lies in a frame, in bytes. A wide one takes two slots' room.
using Slot = std::uint32_t;
inline constexpr Slot slot_bytes = sizeof(PerLane<std::uint32_t>);

struct Register {
  std::uint32_t id = 0;
  Slot slot = 0;
  Width width = Width::word;
};

/// What the scheduler must know of an instruction.
enum class Flow : std::uint8_t {
  next,
  may_yield,  ///< Other threads may be due a turn after it.
  together,   ///< It waits for the lanes that its first input names.
  whole_wave, ///< It runs once for both halves of one of AMD's waves.
  barrier,
  branch,
  indexed_branch,
  call,
  leave,
  exit
};

/// How undefined bits of the inputs reach the outputs.
enum class Spread : std::uint8_t {
  whole,      ///< Any of them spoils all of that lane's outputs.
  by_bit,     ///< They spoil the bits that change with them, in whichever lane.
  by_element, ///< The same, for whole elements of the instruction's type.
  used,       ///< They decide what happens, which is a finding.
  moved,      ///< The first input is used, and the handler carries the others.
  own         ///< The handler sees to them.
};

enum class Rounding : std::uint8_t { nearest_even, toward_zero, down, up, nearest_away };
enum class MemoryOrder : std::uint8_t { weak, is_volatile, relaxed, acquire, release, acquire_release };
enum class MemoryScope : std::uint8_t { block, device };
enum class Effect : std::uint8_t { none, copy, load, store, atomic };

/// The enumerators are PTX's spellings, with an underscore after a keyword.
enum class AtomicOperation : std::uint8_t { add, inc, dec, min, max, and_, or_, xor_, exch, cas };

/// The classes of access that the race checker tells apart. check/races.cpp says which conflict.
enum class AccessKind : std::uint8_t {
  read,
  write,
  strong_read,    ///< Atomic or volatile, for the whole device.
  strong_write,   ///< The same, and any atomic update but the next.
  accumulation,   ///< An atomic update whose result is not used.
  volatile_write, ///< Strong, but it must not overwrite an accumulation.
  volatile_read,  ///< A volatile read of data, and not of a flag.
  block_read,     ///< Atomic for its block alone.
  block_write
};
inline constexpr int access_kinds = 9;

/// What a value may depend on, as bits. It is the same in two threads that differ in none of those.
using Variation = std::uint8_t;
inline constexpr Variation by_lane = 1, by_wave = 2, by_block = 4;

struct MemoryAccess {
  Space space = Space::generic;
  MemoryOrder order = MemoryOrder::weak;
  MemoryScope scope = MemoryScope::device;
  AtomicOperation operation = AtomicOperation::add;
  bool is_non_coherent = false, skips_first_cache = false;
  bool has_wide_address = true;
  std::int64_t offset = 0;

  // The analysis finds the rest.
  AccessKind kind = AccessKind::read, kind_in_shared = AccessKind::read;
  bool is_result_used = false;
  bool is_ticket = false; ///< An update that counts, outside any loop that polls, or that takes a whole count.
  std::uint8_t unused_elements = 0; ///< Of a vector, as bits. A compiler loads three elements as four.
  Variation value_varies = by_lane | by_wave | by_block, address_varies = 0;
  bool ends_update = false;               ///< A store of what is computed from a load of its address.
  bool only_address_follows_loop = false; ///< So two threads may meet there from different indices.
  int variable = -1;                      ///< The one of `Function::variables` from whose address this one is computed.

  [[nodiscard]] bool acquires() const { return order == MemoryOrder::acquire || order == MemoryOrder::acquire_release; }
  [[nodiscard]] bool releases() const { return order >= MemoryOrder::release; }
};

/// The modifiers that a handler reads as it runs. Each opcode says what `operation` and `immediate` mean to it.
struct Modes {
  Type type = Type::b32, source_type = Type::b32;
  Rounding rounding = Rounding::nearest_even;
  bool flushes = false, saturates = false, clamps_negatives = false;
  std::uint8_t operation = 0;
  std::uint32_t immediate = 0;
};

/// A multiplication and an addition that name no rounding may be fused, and the assembler does so.
enum class Fusible : std::uint8_t { no, multiply, add, subtract };

/// What a pass over the code needs to know of an opcode.
enum class Arithmetic : std::uint8_t { other, offset, difference, resize, low_bits, by_lane, parameter };

/// What makes an instruction's accesses. All but the first go on beside the thread.
enum class Engine : std::uint8_t { thread, mbarrier, copy, bulk_copy, matrix_unit };

struct Instruction {
  Handler execute = nullptr;
  Flow flow = Flow::next;
  Spread spread = Spread::whole;
  bool is_guarded = false;
  LaneMask guard_flip = 0;
  Register guard;
  Slot out = 0;             ///< Copies of the first slots of `outputs` and `inputs`, which spare a handler two loads.
  std::array<Slot, 4> in{}; ///< An address is the first input.
  std::uint32_t target = 0;
  Modes modes;
  MemoryAccess memory;

  std::vector<Register> outputs, inputs;
  /// If a strong access stands for one of a narrower value, as an atomic on a byte does: the address of that.
  std::optional<Register> narrow_address;
  Handler inner = nullptr; ///< What `execute` wraps, if anything.
  Effect effect = Effect::none;
  Engine engine = Engine::thread;
  bool is_check = false; ///< The checker has added it.
  Fusible fusible = Fusible::no;
  Arithmetic arithmetic = Arithmetic::other;
  std::vector<std::uint32_t> table; ///< The targets of an indexed branch, or whatever else an opcode tabulates.
  std::string_view text;            ///< The callee of a call, or why an instruction cannot run.
  std::string_view name;            ///< Its opcode, with the modifiers that say what it does.
  int line = 0;                     ///< In the PTX.
  const Location* location = nullptr;
  mutable std::uint32_t kernel_site = 0; ///< What the checker calls it in a kernel's own frame, once it has asked.
};

/// The enumerators are the names of PTX's special registers, but for the first four.
enum class Source : std::uint8_t {
  // clang-format off
  constant, parameter, variable, function,
  tid, laneid, warpid, lanemask_eq, lanemask_le, lanemask_lt, lanemask_ge, lanemask_gt,
  ctaid, smid, clusterid, cluster_ctaid, cluster_ctarank,
  ntid, nctaid, nwarpid, nsmid, gridid, nclusterid, cluster_nctaid, cluster_nctarank, is_explicit_cluster,
  total_smem_size, aggr_smem_size, dynamic_smem_size, envreg1, envreg2,
  reserved_smem_offset_begin, reserved_smem_offset_0, reserved_smem_offset_1, reserved_smem_offset_end, reserved_smem_offset_cap
  // clang-format on
};

/// A register that has its value before the function starts.
struct Preset {
  Register target;
  Source source;
  std::uint64_t value; ///< The constant, the parameter's place, the axis, or what is added to an address.
  int variable = -1;
  const FunctionText* function = nullptr;
};

/// What a function, or a kernel with all that it calls, may do. The scheduler and the checker save work by it.
struct Traits {
  bool observes = false; ///< It reads what other threads write as it runs, so their order may matter.
  bool releases = false; ///< Something other than the block's barrier may order its waves.
  bool uses_reserved_shared_memory = false;
  bool syncs_lanes = false;
  bool uses_async_proxy = false;
  bool signals = false;         ///< It makes strong stores.
  bool sees_divergence = false; ///< It asks which lanes are active.
  bool checks_subscripts = false;

  Traits& operator|=(const Traits& other) {
    observes |= other.observes;
    releases |= other.releases;
    signals |= other.signals;
    uses_async_proxy |= other.uses_async_proxy;
    syncs_lanes |= other.syncs_lanes;
    uses_reserved_shared_memory |= other.uses_reserved_shared_memory;
    sees_divergence |= other.sees_divergence;
    checks_subscripts |= other.checks_subscripts;
    return *this;
  }
};

struct Function {
  /// A variable that the code names. One in local memory, or a kernel's parameter, has its place already.
  struct Use {
    const Variable* variable;
    Space space;
    std::uint32_t offset;
  };

  const FunctionText* text = nullptr;
  Module* module = nullptr;
  Body body; ///< Only its variables and locations are kept.
  std::vector<Instruction> code;
  std::vector<Preset> presets;
  std::vector<Use> variables;      ///< The results come first, and then the parameters.
  std::vector<Register> unwritten; ///< Those that some path reads before it writes them.
  /// By register: the first and the last instruction at which it has its slot.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> live_ranges;
  std::vector<std::uint32_t> joins; ///< For AMD, by branch: where its lanes meet again, or the end of the code.
  std::deque<std::string> problems;
  std::uint32_t register_count = 0, register_bytes = 0, local_bytes = 0, parameter_bytes = 0;
  bool calls_through_pointers = false, watches_accumulators = false;
  Traits traits;
};

[[nodiscard]] constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

} // namespace weft::machine
