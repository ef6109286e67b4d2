#include "ptx/passes.hpp"

#include <algorithm>

namespace weft::machine {
namespace {

void remove_instructions(Function& function, const std::vector<bool>& is_removed) {
  std::vector<std::uint32_t> new_places;
  std::vector<Instruction> kept;
  for (std::size_t at = 0; at < function.code.size(); ++at) {
    new_places.push_back(static_cast<std::uint32_t>(kept.size()));
    if (!is_removed[at])
      kept.push_back(std::move(function.code[at]));
  }
  function.code = std::move(kept);
  move_targets(function, new_places);
}

} // namespace

void move_targets(Function& function, const std::vector<std::uint32_t>& new_places) {
  for (Instruction& instruction : function.code)
    if (instruction.flow == Flow::branch)
      instruction.target = new_places[instruction.target];
    else if (instruction.flow == Flow::indexed_branch)
      for (std::uint32_t& target : instruction.table)
        target = new_places[target];
}

void hoist_constants(Function& function) {
  std::vector<int> writes(function.register_count);
  for (const Instruction& instruction : function.code)
    for (const Register& output : instruction.outputs)
      ++writes[output.id];
  std::vector<std::optional<Register>> preset_for(function.register_count);
  for (const Preset& preset : function.presets)
    preset_for[preset.target.id] = preset.target;

  std::vector<bool> is_removed(function.code.size());
  for (std::size_t at = 0; at < function.code.size(); ++at) {
    const Instruction& instruction = function.code[at];
    if (instruction.is_guarded || instruction.outputs.size() != 1 || writes[instruction.outputs[0].id] != 1)
      continue;
    const Register& result = instruction.outputs[0];
    if (instruction.effect == Effect::copy && instruction.inputs.size() == 1) {
      preset_for[result.id] = preset_for[instruction.inputs[0].id];
    } else if (instruction.arithmetic == Arithmetic::parameter) {
      function.presets.push_back({result, Source::parameter, instruction.target});
      preset_for[result.id] = result;
    }
    is_removed[at] = preset_for[result.id].has_value();
  }
  for (Instruction& instruction : function.code)
    for_each_read(instruction, [&](Register& name) { name = preset_for[name.id].value_or(name); });
  remove_instructions(function, is_removed);
}

} // namespace weft::machine
