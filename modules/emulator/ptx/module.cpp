#include "ptx/module.hpp"

#include "check/accumulators.hpp"
#include "ptx/decoder.hpp"
#include "ptx/passes.hpp"

#include <algorithm>
#include <format>
#include <set>
#include <utility>

namespace weft::machine {
namespace {

constexpr std::uint64_t most_static_shared_bytes = 227 << 10;

void lay_out_shared_memory(Kernel& kernel, std::span<const Function* const> functions) {
  std::vector<const Variable*> dynamic;
  std::uint64_t end = first_shared_address;
  for (const Function* const function : functions)
    for (const Function::Use& use : function->variables) {
      const Variable& variable = *use.variable;
      if (use.space == Space::shared && variable.is_external) {
        dynamic.push_back(&variable);
      } else if (use.space == Space::shared && !kernel.shared_addresses.contains(&variable)) {
        end = round_up(end, variable.alignment);
        kernel.shared_addresses[&variable] = static_cast<std::uint32_t>(end);
        end += variable.bytes;
      }
    }
  if (end - first_shared_address > most_static_shared_bytes)
    throw CodeError{std::format("it has {} bytes of shared memory, and a block has at most {}",
                                end - first_shared_address, most_static_shared_bytes)};
  end = round_up(end, dynamic.empty() ? 1 : 16);
  for (const Variable* const variable : dynamic)
    end = round_up(end, variable->alignment);
  kernel.static_shared_bytes = static_cast<std::uint32_t>(end - first_shared_address);
  kernel.dynamic_shared_address = static_cast<std::uint32_t>(end);
  for (const Variable* const variable : dynamic)
    kernel.shared_addresses[variable] = kernel.dynamic_shared_address;
}

} // namespace

const Function& Module::function(const FunctionText& text) {
  if (const auto found = functions_.find(address_of(text)); found != functions_.end())
    return *found->second;
  auto function = std::make_unique<Function>();
  function->text = &text;
  function->module = this;
  if (!text.body.empty()) // what is only declared is the device library's, or an error when it is called
    function->body = parse_body(text);
  Decoder decoder{text_, *function};
  decoder.decode();
  function->body.statements = std::vector<Statement>{};
  function->body.scopes = std::vector<Scope>{};
  fuse_multiply_adds(*function);
  classify_accesses(*function);
  hoist_constants(*function);
  watch_accumulators(*function);
  assign_slots(*function, decoder.temporaries());
  if (text_.is_for_amd)
    find_joins(*function);
  return *(functions_[address_of(text)] = std::move(function));
}

const FunctionText* Module::function_at(std::uint64_t address) const {
  const auto found = functions_.find(address);
  return found != functions_.end() && !found->second->text->is_kernel ? found->second->text : nullptr;
}

std::vector<const Function*> Module::reachable_from(const FunctionText& entry) {
  std::vector<const Function*> reached;
  std::set<const FunctionText*> seen;
  const auto reach = [&](const FunctionText& text) {
    if (seen.insert(&text).second)
      reached.push_back(&function(text));
  };
  reach(entry);
  bool has_all = false;
  for (std::size_t at = 0; at < reached.size(); ++at) { // NOLINT(modernize-loop-convert): it grows
    for (const Instruction& instruction : reached[at]->code)
      if (instruction.flow == Flow::call && !instruction.text.empty())
        reach(text_.functions.at(instruction.text));
    if (reached[at]->calls_through_pointers && !std::exchange(has_all, true))
      for (const auto& [name, text] : text_.functions)
        if (!text.is_kernel)
          reach(text);
  }
  return reached;
}

const Kernel& Module::kernel(std::string_view name) {
  if (const auto found = kernels_.find(name); found != kernels_.end())
    return found->second;
  const auto text = text_.functions.find(name);
  if (text == text_.functions.end() || !text->second.is_kernel || text->second.body.empty())
    throw CodeError{std::format("the PTX has no kernel {}", name)};

  const std::vector<const Function*> functions = reachable_from(text->second);
  Kernel kernel;
  kernel.entry = functions.front();
  for (const Function* const function : functions) {
    kernel.traits |= function->traits;
    kernel.local_bytes += function->local_bytes;
  }
  lay_out_shared_memory(kernel, functions);
  return kernels_[text->first] = std::move(kernel);
}

} // namespace weft::machine
