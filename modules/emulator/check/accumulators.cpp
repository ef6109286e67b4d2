#include "check/accumulators.hpp"

#include "check/advice.hpp"
#include "machine/core.hpp"
#include "ptx/passes.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

bool only_moves(const Instruction& instruction) {
  return instruction.spread == Spread::by_bit && instruction.flow == Flow::next;
}

void check_use(Wave& wave, const Instruction& instruction, int lane, const Accumulator& used) {
  const Products& products = wave.products;
  // Triton 3.6 omits this wait in some loops, which their author cannot help, and ptxas then serialises the products.
  if (used.group_end <= products.completed || (wave.launch().dialect == Dialect::triton && !wave.checks().strict))
    return;
  const Site site = wave.site(instruction);
  wave.report("race in registers", site, used.site, [&] {
    return std::format(
        "\n  {} writes an accumulator by wgmma.mma_async at {}\n  it uses that by {} at {}\n  missing: {}",
        wave.name(lane), describe(used.site), instruction.name, describe(site),
        missing_wait("wgmma", used.group_end <= products.committed ? std::optional{products.committed - used.group_end}
                                                                   : std::nullopt));
  });
}

/// Its table has the watched registers that the next instruction reads.
void check_next(Wave& wave, const Instruction& check, LaneMask lanes) {
  if (!wave.checks().races)
    return;
  const Instruction& next = (&check)[1];
  std::vector<Accumulator>& accumulators = wave.frame->accumulators;
  Accumulator result{wave.site(next), 0, wave.products.waits};
  for (bool is_first = true; const std::uint32_t id : check.table)
    if (!only_moves(next))
      check_use(wave, next, first_lane(lanes), accumulators[id]);
    else if (std::exchange(is_first, false) || accumulators[id].group_end > result.group_end)
      result = accumulators[id];
  for (const Register& name : next.outputs)
    accumulators[name.id] = result;
}

std::vector<bool> watched_registers(const Function& function) {
  std::vector<bool> is_watched(function.register_count);
  std::vector<std::vector<std::uint32_t>> copies(function.register_count);
  std::vector<std::uint32_t> open;
  for (const Instruction& instruction : function.code)
    for (const Register& input : instruction.inputs)
      if (instruction.engine == Engine::matrix_unit && input.width == Width::word)
        open.push_back(input.id);
      else if (only_moves(instruction))
        for (const Register& output : instruction.outputs)
          copies[input.id].push_back(output.id);
  for (const Preset& preset : function.presets)
    std::erase(open, preset.target.id);
  while (!open.empty()) {
    const std::uint32_t id = open.back();
    open.pop_back();
    if (!is_watched[id])
      open.insert(open.end(), copies[id].begin(), copies[id].end());
    is_watched[id] = true;
  }
  return is_watched;
}

} // namespace

void watch_accumulators(Function& function) {
  // Where nothing is inlined, sums go through memory, and the assembler waits after each product.
  function.watches_accumulators = !function.module->text().is_for_debugging &&
                                  std::ranges::count(function.code, Engine::matrix_unit, &Instruction::engine) != 0;
  if (!function.watches_accumulators)
    return;
  const std::vector<bool> is_watched = watched_registers(function);
  const auto watches = [&](const Register& name) { return is_watched[name.id]; };
  std::vector<Instruction> code;
  std::vector<std::uint32_t> new_places;
  for (Instruction& instruction : function.code) {
    new_places.push_back(static_cast<std::uint32_t>(code.size()));
    if (instruction.engine != Engine::matrix_unit &&
        (std::ranges::any_of(instruction.inputs, watches) || std::ranges::any_of(instruction.outputs, watches))) {
      Instruction& check = code.emplace_back();
      check.execute = check_next;
      check.is_check = true;
      check.location = instruction.location;
      std::tie(check.is_guarded, check.guard, check.guard_flip) =
          std::tie(instruction.is_guarded, instruction.guard, instruction.guard_flip);
      for (const Register& input : instruction.inputs)
        if (watches(input))
          check.table.push_back(input.id);
    }
    code.push_back(std::move(instruction));
  }
  function.code = std::move(code);
  move_targets(function, new_places);
}

void start_accumulating(Wave& wave, const Instruction& product, std::span<const Register> factors, bool adds) {
  std::vector<Accumulator>& accumulators = wave.frame->accumulators;
  if (accumulators.empty())
    return;
  const Site site = wave.site(product);
  const auto check_fence = [&](const Accumulator& used) {
    if (used.waits_before >= wave.products.fenced_before)
      wave.report("race in registers", site, used.site, [&] {
        const std::string source = used.site != 0 ? std::format("\n  {} sets a register by {} at {}", wave.name(0),
                                                                instruction_at(used.site).name, describe(used.site))
                                                  : "";
        return std::format(
            "{}\n  {} starts a product on its registers by {} at {}\n  missing: a wgmma.fence before the product",
            source, wave.name(0), product.name, describe(site));
      });
  };
  for (const Register& name : factors) {
    check_use(wave, product, 0, accumulators[name.id]);
    check_fence(accumulators[name.id]);
  }
  for (const Register& name : product.outputs) {
    check_fence(adds ? accumulators[name.id] : Accumulator{});
    accumulators[name.id] = {site, wave.products.committed + 1, 0};
  }
}

} // namespace weft::machine
