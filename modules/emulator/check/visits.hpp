// A block's shared memory lives from its start to its exit. Other blocks, and copies, must keep within that.
#pragma once
#include "check/findings.hpp"
#include "check/order.hpp"

namespace weft::machine {

/// The latest access of a block's shared memory by one agent that is none of its threads.
struct Visit {
  Author author; ///< Some lanes of a wave, or the phase of an mbarrier that counts it.
  LaneMask lanes;
  const Wave* visitor;
  Site site;
  std::uint32_t cluster_phase;
  bool needs_wait; ///< It brings bytes, for which no barrier waits.
};

/// With no author, the lanes themselves make the access, now.
void note_visit(Wave& wave, Block& visited, const Instruction& instruction, LaneMask lanes,
                std::optional<Author> author = {}, bool needs_wait = false);

/// The last wave of a block has exited.
void check_exit(Wave& last);

} // namespace weft::machine
