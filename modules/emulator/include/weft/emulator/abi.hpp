// What the kernel language, the compile step and the scheduler agree on. None of it is for users.
#pragma once
#include <cstddef>
#include <cstdint>

namespace weft::emulator {

/// One bit for each lane of a wave.
using Lanes = std::uint64_t;

struct Triple {
  unsigned x, y, z;
};

/// Why a thread is suspended.
enum class Operation : std::uint8_t {
  next_round, ///< Of a loop, so that other threads can catch up.
  block_fence,
  device_fence,
  sync_wave,
  ballot,
  shuffle,
  match,
  multiply_matrices,
  barrier,
  grid_barrier,
};

/// What a thread's atomic and volatile reads have seen in the last round of a loop, as bits.
enum Poll : std::uint8_t { new_value = 1, same_value = 2 };

struct Thread;
struct BlockValues;

/// Runs a thread until it suspends, and returns the function that goes on from there, or null at its end.
using Resume = void* (*)(Thread * thread, const BlockValues* block);

struct Thread {
  void* frame; ///< The coroutine's own. It must come first.
  Resume resume;
  Lanes mask;
  std::uint64_t value;
  std::uint64_t result;
  Triple index;
  std::uint32_t site;
  /// The site of a shuffle from an inactive lane that `value`, and later `result`, depends on. 0 if there is none.
  std::uint32_t undefined_by;
  std::uint16_t number; ///< In its block.
  Operation operation;
  bool has_mask; ///< If not, a wave operation is for the lanes that are together.
  std::uint8_t source_lane;
  std::uint8_t polls;
  bool has_returned; ///< By a `return` statement, since its last barrier.
};

enum class Access : std::uint8_t {
  read,
  write,
  volatile_write, ///< It may raise a flag that another thread waits for.
  atomic_read,
  atomic_write,
  atomic_update,
  // What the checker makes of a write later.
  repeated_write, ///< Another thread has stored the same value, so a reader needs only one of the two.
  observed_write, ///< An atomic has tested it, so it comes before all that follows that atomic.
};

using Time = std::uint32_t;
inline constexpr int site_bits = 18;

/// An access that the checker remembers.
struct Stamp {
  Time time = 0; ///< 0 if there is none.
  std::uint32_t thread : 10 = 0;
  Access kind : 3 = Access::read;
  std::uint32_t is_block_scoped : 1 = 0;
  std::uint32_t site : site_bits = 0;
};

inline constexpr int cell_stamps = 3;

/// The latest write comes first.
using Cell = Stamp[cell_stamps];

/// The checker's cells for a shared variable.
struct SharedCells {
  Cell* cells;
  std::uint64_t counts[3]; ///< Of cells of 1, 2 and 4 bytes. It has those of one size.
};

struct BlockValues {
  Triple index;
  Triple size;
  Triple grid_size;
  int wave_width;
  const std::byte* arguments;
  std::byte* const* shared; ///< The address of each shared variable, by its slot.

  // For a checked kernel.
  void* checker;
  const SharedCells* shared_cells; ///< By slot.
  Time start;                      ///< Of the block.
  Time barrier;                    ///< Its last.
  Time now;
};

/// One lane's elements of a product of matrices: in row-major order, lane after lane.
struct MatrixShare {
  int rows, columns, depth;
  float a[16], b[16], sums[8];
};

// The compile step writes the following as constants. Every field is 8 bytes wide.

template <class T>
struct List {
  const T* items;
  std::uint64_t count;

  [[nodiscard]] const T* begin() const { return items; }
  [[nodiscard]] const T* end() const { return items + count; }
};

/// Which of the bytes that a read takes must have been written. A structure may have padding, and a value go unused.
enum class Need : std::uint8_t { none, some, all };

/// An access or a suspension in a kernel's code.
struct Site {
  const char* line;    ///< As `file:line`.
  const char* callers; ///< The lines through which that one was called, or nothing.
  const char* array;   ///< The name of the local or constant array that it indexes, if it does.
  std::uint64_t access;
  std::uint64_t alignment;
  std::uint64_t is_block_scoped;
  std::uint64_t is_observed;   ///< Whether anything uses what an atomic access reads.
  std::uint64_t is_tested;     ///< Whether the thread waits for a value, or asks whether it has got one.
  std::uint64_t needs_written; ///< A `Need`.
};

struct Variable {
  const char* symbol;
  const void* address; ///< Null in shared memory.
  std::uint64_t slot;  ///< In shared memory. 0 is the dynamic one.
  std::uint64_t bytes;
  std::uint64_t alignment;
  std::uint64_t element_bytes;
  List<std::int64_t> shape;
};

/// A piece of an argument, which the calling convention may have split.
struct Parameter {
  std::uint64_t argument;
  std::uint64_t offset_in_argument;
  std::uint64_t offset; ///< In the kernel's packed arguments.
  std::uint64_t bytes;
};

struct Kernel {
  const char* symbol;
  const void* launcher; ///< What the kernel's name stands for on the host.
  Resume checked;
  Resume unchecked;
  const List<Site>* sites;
  List<Variable> shared;
  List<Parameter> parameters;
  std::uint64_t argument_bytes;
  std::uint64_t has_empty_arguments; ///< They have no parameter, so the others' numbers are off.
  std::uint64_t most_threads;
};

struct Source {
  List<const Kernel*> kernels;
  List<Variable> variables;
};

} // namespace weft::emulator

// The compile step replaces each use of these, so a source that it has not seen does not link.
extern "C" {
const weft::emulator::Source* weft_emulator_needs_weft_enable_kernels() noexcept;

/// Suspends the thread until the operation is done, and returns its result.
std::uint64_t weft_emulator_wait(weft::emulator::Operation operation, bool has_mask = false,
                                 weft::emulator::Lanes mask = 0, std::uint64_t value = 0,
                                 std::uint8_t source_lane = 0) noexcept;

/// Returns the pointer. An atomic operation on the result is atomic only within the block.
void* weft_emulator_in_block_scope(const volatile void* pointer) noexcept;

/// Reports a misaligned access unless the condition holds.
void weft_emulator_require_aligned(bool is_aligned) noexcept;
}

// The library defines these.
extern "C" {
void weft_emulator_register(const weft::emulator::Source* source);
[[noreturn]] void weft_emulator_trap() noexcept;
}
