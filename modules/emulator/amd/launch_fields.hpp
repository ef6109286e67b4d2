// AMD's kernels load their launch's sizes from the dispatch packet and from hidden arguments. PTX has registers.
#pragma once
#include <map>
#include <string>

namespace weft::machine {

/// Follows pointers into those two from line to line. They become null, so any other use of them is found.
class LaunchFields {
public:
  /// Returns whether the line was one that takes such a pointer, or loads through it.
  bool rewrite(std::string& line);

private:
  struct Place {
    bool is_in_packet = false;
    int offset = 0;
  };
  std::map<std::string, Place> pointers_;
};

} // namespace weft::machine
