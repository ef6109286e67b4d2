// The state of running threads: waves with their frames and paths, in blocks, in clusters.
#pragma once
#include "check/accumulators.hpp"
#include "check/shared_races.hpp"
#include "check/undefined.hpp"
#include "check/visits.hpp"
#include "machine/asynchronous.hpp"
#include "machine/launch.hpp"

#include <cstring>

namespace weft::machine {

struct Cluster;

inline constexpr std::uint32_t most_stack_bytes = 512 << 10;

/// The registers of one call of a function. Lanes that have the same calls on their stacks share it.
struct Frame {
  struct alignas(64) SlotBytes {
    std::byte bytes[slot_bytes];
  };

  const Function* function = nullptr;
  Frame* caller = nullptr;
  const Instruction* call = nullptr;
  int depth = 0;
  LaneMask lanes = 0;
  std::uint32_t local_base = 0, local_end = 0;
  mutable Site call_site = 0; ///< Looked up when it is first needed.
  std::vector<SlotBytes> registers;
  UndefinedRegisters undefined;
  std::vector<Accumulator> accumulators; ///< By register, if the function watches them.
};

/// Lanes that are at one instruction.
struct Path {
  enum class State : std::uint8_t {
    ready,
    gathering, ///< They wait at the instruction for other lanes or waves.
    yielded    ///< They go on at the wave's next turn.
  };

  Frame* frame;
  std::uint32_t pc;
  LaneMask lanes;
  State state = State::ready;

  [[nodiscard]] const Instruction& instruction() const { return frame->function->code[pc]; }
};

/// The lanes of one of AMD's waves, which is two of the machine's if it has 64.
using WideMask = std::uint64_t;
inline constexpr int wide_lanes = 2 * wave_lanes;

/// Lanes of such a wave that run together until they reach `join`. machine/lock_step.cpp keeps a stack of these.
struct Level {
  std::array<Frame*, 2> frames; ///< By half.
  const Function* function;
  int depth;
  std::uint32_t pc, join;
  WideMask lanes;
};

/// Lanes of such a wave that were not active when it passed a barrier which needs all threads.
struct Absence {
  WideMask lanes = 0;
  Site barrier = 0;
  int present_lane = 0;
};

/// Each lane's bytes, and after them their undefined bits.
class LocalMemory {
public:
  [[nodiscard]] std::byte* data(int lane) { return &bytes_[std::size_t{2} * capacity_ * lane]; }
  [[nodiscard]] std::byte* undefined(int lane) { return data(lane) + capacity_; }
  /// Makes room up to `end`, and leaves the lanes' bytes from `first` on undefined.
  void open(LaneMask lanes, std::uint32_t first, std::uint32_t end);

private:
  std::vector<std::byte> bytes_;
  std::uint32_t capacity_ = 0;
};

/// Why lanes give up their turn after an instruction.
enum class Pause : std::uint8_t {
  none,
  courtesy, ///< They have had a long one.
  spinning, ///< They poll, and have read what they read before.
  retry     ///< The instruction waits for another wave, and must run again.
};

/// What tells a loop that waits from one that works.
struct Polling {
  std::array<std::uint64_t, 4> recent{}; ///< Hashes of addresses with the values read there.
  std::uint32_t count = 0, repeats = 0;
  std::uint32_t patience = 1; ///< How many repeats end a turn. It grows while they lead to nothing.
};

struct MbarrierWait {
  const Instruction* instruction;
  std::uint32_t offset;
};

/// Thrown out of a kernel that the card would stop. The finding has been told.
struct Stopped {};

struct Wave {
  std::byte* registers = nullptr; ///< Those of `frame`.
  Frame* frame = nullptr;
  Block* block = nullptr;
  int index = 0;
  LaneMask lanes = 0, alive = 0;
  Pause pause = Pause::none;
  bool is_at_barrier = false;
  std::vector<Path> paths;
  std::vector<Level> levels;                  ///< Of the first half of one of AMD's waves.
  Absence absence;                            ///< Likewise.
  bool saturates_8_bits = false;              ///< A mode of AMD's conversions.
  std::vector<std::unique_ptr<Frame>> frames; ///< The kernel's comes first. One with no lanes is free.
  LocalMemory local;
  Polling polling;
  std::uint64_t clock_ticks = 0;
  std::uint32_t cluster_phase = 0;
  WaveOrder order;
  Groups copies, bulk_reads, bulk_writes;
  Products products;
  std::optional<MbarrierWait> failed_wait; ///< Its latest test of an mbarrier, if that failed.

  template <class T>
  [[nodiscard]] T* values(Slot slot) const {
    return static_cast<T*>(__builtin_assume_aligned(registers + slot, alignof(Frame::SlotBytes)));
  }
  [[nodiscard]] LaneMask& predicate(Slot slot) const { return *values<LaneMask>(slot); }
  [[nodiscard]] std::uint64_t get(const Register& name, int lane) const {
    return name.width == Width::word   ? values<std::uint32_t>(name.slot)[lane]
           : name.width == Width::wide ? values<std::uint64_t>(name.slot)[lane]
                                       : predicate(name.slot) >> lane & 1;
  }
  void set(const Register& name, int lane, std::uint64_t bits) const {
    if (name.width == Width::word)
      values<std::uint32_t>(name.slot)[lane] = static_cast<std::uint32_t>(bits);
    else if (name.width == Width::wide)
      values<std::uint64_t>(name.slot)[lane] = bits;
    else
      predicate(name.slot) = (predicate(name.slot) & ~lane_bit(lane)) | static_cast<LaneMask>(bits & 1) << lane;
  }
  void enter(Frame& other) {
    frame = &other;
    registers = reinterpret_cast<std::byte*>(other.registers.data());
  }

  [[nodiscard]] Agent agent() const { return static_cast<Agent>(first_wave_agent + index); }
  [[nodiscard]] Agent thread(int lane) const { return static_cast<Agent>(index * wave_lanes + lane); }
  [[nodiscard]] Agent warpgroup_agent() const {
    return static_cast<Agent>(first_warpgroup_agent + index / warpgroup_waves);
  }
  [[nodiscard]] std::span<Wave> warpgroup() const;
  /// Tells one thread's local memory from another's, which a generic address does not.
  [[nodiscard]] std::uint64_t local_address(int lane, std::uint64_t offset) const {
    return local_window + thread(lane) * window_bytes + offset;
  }
  [[nodiscard]] Core& core() const;
  [[nodiscard]] Launch& launch() const;
  [[nodiscard]] const Checks& checks() const { return launch().checks; }

  /// Whether whatever one lane has done happens before the next instruction of each other.
  [[nodiscard]] bool is_in_lock_step() const { return launch().dialect != Dialect::cuda || launch().is_for_amd; }
  /// Returns null unless it is half of one of AMD's waves.
  [[nodiscard]] Wave* other_half() const;
  [[nodiscard]] bool includes(Agent other) const { return (other ^ agent()) <= (launch().has_wide_waves ? 1 : 0); }

  /// The instruction is one of the present frame.
  [[nodiscard]] Site site(const Instruction& instruction) const;
  [[nodiscard]] std::string name(int lane) const;
  void report(std::string_view kind, Site site, Site other, const std::function<std::string()>& text) const;
  /// Reports "`kind`: `subject`", and that the lane does `deed` at the instruction.
  void report(std::string_view kind, const Instruction& instruction, int lane, std::string_view deed,
              std::string_view subject = {}) const;
  [[noreturn]] void fail(Fault fault, std::string_view kind, const Instruction& instruction, int lane,
                         std::string_view deed, std::string_view subject = {}) const;
};

/// One of a block's 16 barriers.
struct Barrier {
  std::uint32_t arrived_waves = 0, expected_waves = 0; ///< It expects 0 if it is for all that have not exited.
  std::uint32_t true_lanes = 0, voting_lanes = 0;
  std::vector<Wave*> waiting = {};
  Knowledge released = {};
};

struct Block {
  Block(Cluster& own_cluster, std::uint32_t own_rank);

  Cluster* cluster;
  Core* core;
  Launch* launch;
  std::uint32_t rank;
  std::uint32_t number = 0; ///< In the order of clusters, and then of ranks.
  std::vector<Wave> waves;
  std::uint32_t live_waves = 0;
  std::array<Barrier, 16> barriers;
  std::vector<std::byte> shared, shared_undefined; ///< By address.
  /// Where undefined values came from that were stored in shared or local memory, by generic address.
  std::unordered_map<std::uint64_t, Origin> origins;
  BlockOrder order;
  SharedRaces races;

  std::unordered_map<std::uint32_t, Mbarrier> mbarriers; ///< By offset.
  std::uint32_t mbarriers_made = 0;
  bool has_counted_bytes = false;
  std::vector<Visit> visits;
  std::uint32_t passed_cluster_phase = 0;
  bool has_waited_for_earlier_kernel = false, has_freed_next_kernel = false;

  /// Whether its shared memory may have accesses that the block's barrier does not order.
  [[nodiscard]] bool has_work_in_flight() const;

  /// A shared address has the rank of its block from this bit on.
  static constexpr int rank_shift = 24;
};

struct Cluster {
  explicit Cluster(Core& own_core);

  Core* core;
  std::uint32_t number = 0;
  std::deque<Block> blocks;
  History history;              ///< Of its shared memory.
  std::uint64_t events = 0;     ///< Counts what may let a waiting wave go on, besides a change of memory.
  std::uint32_t far_yields = 0; ///< In this turn, on polls of global memory.
  std::uint32_t idle_rounds = 0;
  bool is_asleep = false;

  struct {
    std::uint32_t phase = 0, arrived_waves = 0;
    Knowledge gathered, released;
  } barrier;
};

inline Wave* Wave::other_half() const {
  return launch().has_wide_waves && std::cmp_less(index ^ 1, block->waves.size()) ? &block->waves[index ^ 1] : nullptr;
}
inline Core& Wave::core() const { return *block->core; }
inline Launch& Wave::launch() const { return *block->launch; }

[[nodiscard]] Triple position_of(std::uint64_t number, const Triple& lengths);
[[nodiscard]] Triple quotient(const Triple& left, const Triple& right);

/// Makes the cluster that of this number, with all its threads at the kernel's start.
void start_cluster(Cluster& cluster, std::uint32_t number);

/// Moves lanes into a function, from the call at the path's instruction, and back. They return where the lanes go on.
Path call_function(Wave& wave, const Path& path);
Path leave_function(Wave& wave, const Path& path);

/// Names the element of a shared variable, or the byte if its type is not known.
[[nodiscard]] std::string describe_in_shared(const Variable& variable, std::int64_t offset);
/// Says what lies at a generic address.
[[nodiscard]] std::string describe_address(const Wave& wave, std::uint64_t address);

} // namespace weft::machine
