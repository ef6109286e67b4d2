// mbarriers, for the instructions that complete on one.
#pragma once
#include "machine/access.hpp"

namespace weft::machine {

/// An mbarrier, with the block in whose shared memory it lies.
class MbarrierUse {
public:
  /// The address is a shared or a generic one. Fails the launch unless an mbarrier was initialised there.
  MbarrierUse(Wave& wave, const Instruction& instruction, int lane, std::uint64_t address);

  /// Who makes the accesses whose bytes are counted in the present phase.
  [[nodiscard]] Author author() const;
  void expect_bytes(std::int64_t bytes);
  /// For a copy that has brought them.
  void complete_bytes(std::int64_t bytes);
  void arrive(std::uint32_t count, bool drops);

  Block& block;
  Mbarrier& barrier;

private:
  void complete_if_due();

  Wave& wave_;
  const Instruction& instruction_;
  int lane_;
};

} // namespace weft::machine
