// What the compile step puts into a kernel. Each hook takes the running thread and its block first.
#pragma once
#include "abi.hpp"

namespace weft::emulator {

// The library defines these. Those for an access return the address to use, which is harmless after a finding.
extern "C" {
Thread* weft_emulator_current_thread() noexcept;
const BlockValues* weft_emulator_current_block() noexcept;

/// `origin` is the pointer from which the kernel computed the address.
void* weft_emulator_access(Thread* thread, const BlockValues* block, void* address, const void* origin,
                           std::uint64_t bytes, std::uint32_t site) noexcept;

void* weft_emulator_overrun(Thread* thread, const BlockValues* block, void* address, std::int64_t offset,
                            std::uint64_t size, std::uint64_t bytes, std::uint32_t site) noexcept;
void weft_emulator_undefined(Thread* thread, const BlockValues* block, std::uint32_t shuffle_site,
                             std::uint32_t site) noexcept;
void weft_emulator_misaligned(Thread* thread, const BlockValues* block, std::uint32_t site) noexcept;
}

#define WEFT_EMULATOR_HOOK(Result, name, ...)                                                                          \
  extern "C" [[gnu::used, gnu::always_inline, gnu::nodebug, clang::no_sanitize("undefined")]] inline Result            \
  weft_emulator_hook_##name([[maybe_unused]] Thread* thread,                                                           \
                            [[maybe_unused]] const BlockValues* block __VA_OPT__(, ) __VA_ARGS__) noexcept

WEFT_EMULATOR_HOOK(const void*, thread_index) { return &thread->index; }
WEFT_EMULATOR_HOOK(const void*, block_index) { return &block->index; }
WEFT_EMULATOR_HOOK(const void*, block_size) { return &block->size; }
WEFT_EMULATOR_HOOK(const void*, grid_size) { return &block->grid_size; }
WEFT_EMULATOR_HOOK(const void*, wave_width) { return &block->wave_width; }
WEFT_EMULATOR_HOOK(const void*, argument, std::uint64_t offset) { return block->arguments + offset; }
WEFT_EMULATOR_HOOK(void*, shared, std::uint32_t slot) { return block->shared[slot]; }

/// The thread suspends after this.
WEFT_EMULATOR_HOOK(void, wait, std::uint32_t site, std::uint32_t undefined_by, Operation operation, bool has_mask,
                   Lanes mask, std::uint64_t value, std::uint8_t source_lane) {
  thread->site = site;
  thread->operation = operation;
  thread->value = value;
  if (operation >= Operation::barrier) {
    thread->has_returned = false;
  } else {
    thread->undefined_by = undefined_by;
    thread->has_mask = has_mask;
    thread->mask = mask;
    thread->source_lane = source_lane;
  }
}
WEFT_EMULATOR_HOOK(std::uint64_t, result) { return thread->result; }
WEFT_EMULATOR_HOOK(std::uint32_t, undefined_by) { return thread->undefined_by; }
WEFT_EMULATOR_HOOK(void, return) { thread->has_returned = true; }

/// `seen` is the thread's own sum of all that it has polled.
WEFT_EMULATOR_HOOK(void, poll, std::uint64_t* seen, const void* address, std::uint64_t value) {
  const std::uint64_t mixed =
      (reinterpret_cast<std::uintptr_t>(address) + (value << 32 | value >> 32)) * 0x9e37'79b9'7f4a'7c15;
  *seen += mixed ^ mixed >> 29;
}

/// At the head of a loop that polls. `history` holds `seen` as it was there, and what the round before added.
/// A loop that counts its rounds is getting somewhere, whatever it sees.
WEFT_EMULATOR_HOOK(void, end_round, const std::uint64_t* seen, std::uint64_t* history, bool is_counted) {
  const std::uint64_t added = *seen - history[0];
  const std::uint8_t if_same = is_counted ? same_value | new_value : same_value;
  thread->polls = added == 0 ? 0 : added == history[1] ? if_same : is_counted ? 0 : new_value;
  history[0] = *seen;
  history[1] = added;
}

/// Returns the cell of a shared variable that an access of `1 << shift` bytes covers exactly, or null.
[[gnu::always_inline, gnu::nodebug, clang::no_sanitize("undefined")]] inline Stamp*
cell_at(const BlockValues* block, const void* address, std::uint32_t slot, std::uint32_t shift) {
  const std::uint64_t offset = static_cast<const std::byte*>(address) - block->shared[slot];
  const std::uint64_t number = __builtin_rotateright64(offset, shift); // huge if it is misaligned
  const SharedCells& variable = block->shared_cells[slot];
  if (number >= variable.counts[shift]) [[unlikely]]
    return nullptr;
  __builtin_assume(variable.cells + number != nullptr);
  return variable.cells[number];
}

// Most accesses of most kernels are plain ones to a shared cell that nothing has written since the last barrier.

WEFT_EMULATOR_HOOK(void*, read_shared, void* address, std::uint32_t slot, std::uint32_t shift, std::uint32_t site) {
  Stamp* const cell = cell_at(block, address, slot, shift);
  if (cell == nullptr || cell[0].time < block->start || cell[0].time >= block->barrier) [[unlikely]]
    return weft_emulator_access(thread, block, address, block->shared[slot], 1U << shift, site);
  const std::uint32_t number = thread->number;
  __builtin_assume(number < 1024);
  const bool is_second = cell[1].time >= block->barrier && cell[1].thread != number;
  cell[is_second ? 2 : 1] = {block->now, number, Access::read, 0, site};
  return address;
}

WEFT_EMULATOR_HOOK(void*, write_shared, void* address, std::uint32_t slot, std::uint32_t shift, std::uint32_t site) {
  Stamp* const cell = cell_at(block, address, slot, shift);
  const Time barrier = block->barrier;
  if (cell == nullptr || cell[0].time >= barrier || cell[1].time >= barrier || cell[2].time >= barrier) [[unlikely]]
    return weft_emulator_access(thread, block, address, block->shared[slot], 1U << shift, site);
  cell[0] = {block->now, thread->number, Access::write, 0, site};
  return address;
}

/// For an array of the thread's own, or a constant one.
WEFT_EMULATOR_HOOK(void*, index, char* address, const char* array, std::uint64_t size, std::uint64_t bytes,
                   std::uint32_t site) {
  const std::uint64_t offset = address - array;
  if (bytes == 0 || (bytes <= size && offset <= size - bytes)) [[likely]]
    return address;
  return weft_emulator_overrun(thread, block, address, offset, size, bytes, site);
}

WEFT_EMULATOR_HOOK(void, use, std::uint32_t undefined_by, std::uint32_t site) {
  if (undefined_by != 0) [[unlikely]]
    weft_emulator_undefined(thread, block, undefined_by, site);
}

WEFT_EMULATOR_HOOK(void, require_aligned, bool is_aligned, std::uint32_t site) {
  if (!is_aligned)
    weft_emulator_misaligned(thread, block, site);
}

#undef WEFT_EMULATOR_HOOK

} // namespace weft::emulator
