#include "isa/isa.hpp"
#include "ptx/passes.hpp"

namespace weft::machine {
namespace {

bool is_sum(const Instruction& instruction) { return instruction.fusible >= Fusible::add; }

/// Follows the instructions in order, and knows which of the present basic block wrote each register last.
class Writers {
public:
  explicit Writers(const Function& function)
      : starts_{block_starts(function)}, written_before_(function.register_count) {}

  void arrive(std::size_t at) { block_start_ = starts_[at] ? at : block_start_; }
  void pass(const Instruction& instruction, std::size_t at) {
    for (const Register& output : instruction.outputs)
      written_before_[output.id] = at + 1;
  }
  [[nodiscard]] std::optional<std::size_t> of(const Register& name) const {
    return written_before_[name.id] > block_start_ ? std::optional{written_before_[name.id] - 1} : std::nullopt;
  }

private:
  std::vector<bool> starts_;
  std::vector<std::size_t> written_before_;
  std::size_t block_start_ = 0;
};

/// Returns, by instruction, whether anything but an addition in its own basic block may read its result.
std::vector<bool> with_other_uses(const Function& function) {
  std::vector<bool> has_other_use(function.code.size());
  std::vector<bool> crosses_blocks(function.register_count);
  Writers writers{function};
  for (std::size_t at = 0; at < function.code.size(); ++at) {
    const Instruction& instruction = function.code[at];
    writers.arrive(at);
    for (const Register& input : instruction.inputs)
      if (const std::optional<std::size_t> writer = writers.of(input); !writer || function.code[*writer].is_guarded)
        crosses_blocks[input.id] = true;
      else if (!is_sum(instruction) || instruction.inputs[0].id == instruction.inputs[1].id)
        has_other_use[*writer] = true;
    writers.pass(instruction, at);
  }
  for (std::size_t at = 0; at < function.code.size(); ++at)
    if (function.code[at].fusible == Fusible::multiply && crosses_blocks[function.code[at].outputs[0].id])
      has_other_use[at] = true;
  return has_other_use;
}

} // namespace

/// A product is fused if only additions use it, and its factors are still what they were. Of two, the first operand's
/// is.
void fuse_multiply_adds(Function& function) {
  const std::vector<bool> has_other_use = with_other_uses(function);
  Writers writers{function};
  for (std::size_t at = 0; at < function.code.size(); ++at) {
    Instruction& sum = function.code[at];
    writers.arrive(at);
    for (std::size_t side = 0; side < 2 && is_sum(sum); ++side) {
      const std::optional<std::size_t> made = writers.of(sum.inputs[side]);
      const Instruction& product = function.code[made.value_or(at)];
      if (product.fusible != Fusible::multiply || product.is_guarded || has_other_use[*made] ||
          product.modes.type != sum.modes.type || product.modes.flushes != sum.modes.flushes ||
          writers.of(product.inputs[0]) >= made || writers.of(product.inputs[1]) >= made)
        continue;
      const bool subtracts = sum.fusible == Fusible::subtract;
      sum.execute = fused_handler(sum.modes, subtracts && side == 1, subtracts && side == 0);
      sum.inputs = {product.inputs[0], product.inputs[1], sum.inputs[1 - side]};
      sum.fusible = Fusible::no;
    }
    writers.pass(sum, at);
  }
}

} // namespace weft::machine
