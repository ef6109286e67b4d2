// Says who waits for what.
#pragma once
#include "machine/core.hpp"

namespace weft::machine {

/// One entry for each place at which threads wait.
class Waiters {
public:
  void add(Cluster& cluster);
  void report(const Core& core, std::string_view summary) const;

private:
  std::vector<Site> sites_;
  std::string text_;
};

} // namespace weft::machine
