// Moves memory for the copy engines, with its undefined bits and under the checker.
#pragma once
#include "isa/transfer.hpp"
#include "machine/tensor_map.hpp"

namespace weft::machine {

/// Bytes in flight, with their undefined bits, lane after lane.
struct Payload {
  std::array<std::byte, wave_lanes * chunk_bytes> values{}, undefined{};
  bool has_undefined = false;
  Addresses sources; ///< Of the lanes that may have undefined bits.

  void take(const Targets& targets, uint32_t stride, uint32_t offset, uint32_t bytes);
  void give(Wave& wave, const Instruction& instruction, const Targets& targets, uint32_t bytes) const;
};

/// One lane's copy of many chunks, which go 32 at a time.
class ChunkCopy {
public:
  struct End {
    Space space;
    std::optional<Author> author = {}; ///< Of asynchronous work.
  };

  ChunkCopy(Wave& wave, const Instruction& instruction, int lane, const End& from, const End& to)
      : wave_{wave}, instruction_{instruction}, lane_{lane}, from_{from}, to_{to} {}

  /// Only the first `bytes` are read, and the fill follows them.
  void add(uint64_t to, uint64_t from, uint32_t bytes = chunk_bytes);
  void add_range(uint64_t to, uint64_t from, uint64_t bytes);
  void finish();

  std::optional<Type> reduced_type; ///< The operation is the instruction's.
  uint32_t element_bytes = 1;
  uint16_t fill = 0;
  bool rounds_to_tf32 = false;

private:
  [[nodiscard]] Targets reach(const End& end, const Addresses& addresses, LaneMask chunks, uint32_t bytes,
                              Effect effect, bool has_undefined = false) const;
  void read(Payload& payload);
  void report_first_undefined(const Payload& payload) const;
  void reduce(const Payload& payload, const Targets& targets, Type type) const;

  Wave& wave_;
  const Instruction& instruction_;
  int lane_;
  End from_, to_;
  Addresses sources_{}, destinations_{};
  PerLane<uint32_t> sizes_{};
  int count_ = 0;
};

/// Returns the records that `work` adds to a history.
template <class Work>
Recorded recorded_in(History& history, Work work) {
  const uint32_t first = history.next_number();
  work();
  return {&history, first, history.next_number()};
}

[[nodiscard]] inline Author pending_author(const Wave& wave) { return {wave.block->number, not_yet, wave.agent()}; }

/// Takes an address, and returns a register that has all of it.
Register whole_address(Decoder& decoder, Space space);
Register whole_address(Decoder& decoder, const Operand& operand, Space space);

} // namespace weft::machine
