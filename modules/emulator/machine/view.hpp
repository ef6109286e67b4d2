// Elements of the host's own memory that a launch borrows, such as a slice of a PyTorch tensor.
#pragma once
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weft::machine {

/// All its addresses are the host's.
class View {
public:
  /// The address is that of index zero, and the strides count elements.
  View(std::string name, std::uint64_t address, std::uint32_t element_bytes, std::vector<std::int64_t> shape,
       const std::vector<std::int64_t>& strides);

  [[nodiscard]] std::uint64_t address() const { return address_; }
  /// Its elements lie from `first` to before `end`. The two are equal if it has none.
  [[nodiscard]] std::uint64_t first() const { return first_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] bool has_gaps() const { return !outer_.empty(); }

  using RunVisitor = std::function<void(std::uint64_t address, std::uint64_t bytes)>;
  /// Visits what it has of a range of addresses, in runs without a gap.
  void for_each_run(std::uint64_t first, std::uint64_t end, const RunVisitor& visit) const;
  [[nodiscard]] bool has(std::uint64_t byte_address) const;
  [[nodiscard]] bool shares_bytes_with(const View& other) const;

  /// Names the element at an address. Outside the view, that is the index which would lead there.
  [[nodiscard]] std::string describe(std::uint64_t byte_address) const;

  bool is_read_only = false;
  std::string unwritten; ///< The bytes of an element that nothing has written, if such a one can be told.

private:
  struct Axis {
    std::size_t number;
    std::int64_t length, step; ///< The step is in bytes, and positive.
    bool is_reversed;
    std::int64_t reach = 0; ///< The bytes that the axes after it span.
  };

  void visit_runs(std::size_t axis, std::uint64_t start, std::uint64_t first, std::uint64_t end,
                  const RunVisitor& visit) const;

  std::string name_;
  std::uint64_t address_, first_, end_;
  std::uint32_t element_bytes_;
  std::vector<std::int64_t> shape_;
  std::vector<Axis> axes_;  ///< Those that move, with the longest step first.
  std::vector<Axis> outer_; ///< Those of them that lead from run to run.
  std::int64_t run_bytes_;
};

} // namespace weft::machine
