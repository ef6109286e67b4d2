// One launch of a program's kernel, from its arguments to its findings.
//
// Each tensor gets an address of its own, far from the others, so that an access past one never lands in the next.
// Only tensors that share bytes keep their distance, since a race between those must be seen.
#pragma once
#include "direct/program.hpp"

namespace weft::machine {

struct Argument {
  std::string bytes;
  /// If it is given, its address takes the place of the first eight bytes, as in a pointer or a tensor map.
  std::optional<View> view = {};
};

struct DirectRequest {
  std::string kernel;
  Triple grid{1, 1, 1}, block{1, 1, 1};
  std::optional<Triple> cluster = {};
  std::uint32_t shared_bytes = 0;
  std::vector<Argument> arguments = {};
  bool is_cooperative = false, keeps_results = true;
  Dialect dialect = Dialect::cuda;
  Capacity capacity = {};
  /// Returns the buffer around one of the host's addresses, if any. A kernel may find those in a table of pointers.
  std::function<std::optional<View>(std::uint64_t)> buffer_around = {};
};

class DirectLaunch {
public:
  /// Throws `std::invalid_argument` for what a card would refuse.
  DirectLaunch(Program& program, DirectRequest request);
  DirectLaunch(const DirectLaunch&) = delete;
  DirectLaunch& operator=(const DirectLaunch&) = delete;

  /// Returns the findings. It may be called once.
  [[nodiscard]] std::vector<std::string> run();

  /// These two may be called from any thread.
  void stop() { launch_.stop(); }
  [[nodiscard]] double share_done() const { return launch_.share_done(); }

private:
  void lend_arguments();
  Allocation* adopt_around(std::uint64_t address);
  void run_to_end();
  void give_back();

  DirectRequest request_;
  std::vector<std::string> texts_;
  Findings findings_;
  Textures textures_;
  std::vector<Allocation*> allocations_;
  Launch launch_;
};

} // namespace weft::machine
