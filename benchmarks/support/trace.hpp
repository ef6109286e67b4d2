#pragma once
#include <cstddef>
#include <string>
#include <vector>

namespace benchmarks {

struct TraceEvent {
  std::size_t block;
  bool allocates;
};

struct Trace {
  struct Block {
    std::size_t bytes;
    std::size_t alignment;
  };
  std::vector<Block> blocks;
  std::vector<TraceEvent> events; ///< Every block is freed in the end.

  [[nodiscard]] std::size_t peak_live_bytes() const;
};

/// Reads a table of lifetimes or a log of allocations (docs/memory.md). A mistake throws, with its line number.
Trace read_trace(const std::string& path);

} // namespace benchmarks
