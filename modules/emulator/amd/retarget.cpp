#include "amd/retarget.hpp"

#include "amd/intrinsics.hpp"
#include "amd/launch_fields.hpp"
#include "ptx/syntax.hpp"

#include <algorithm>
#include <array>
#include <ranges>

namespace weft::machine {
namespace {

using ir::contains, ir::replace_all;

constexpr std::string_view intrinsic_start = "@llvm.";

/// Constant memory becomes global, a thread's own generic, and a buffer's resource four words.
void respell(std::string& line) {
  constexpr std::pair<std::string_view, std::string_view> spellings[] = {
      {"amdgpu_kernel", "ptx_kernel"},
      {" inreg", ""},
      {"addrspace(4)", "addrspace(1)"},
      {", addrspace(5)", ""},
      {" addrspace(5)", ""},
      {"ptr addrspace(8)", "<4 x i32>"},
      {"-one-as\")", "\")"},
      {" syncscope(\"one-as\")", ""},
      {"syncscope(\"agent\")", "syncscope(\"device\")"},
      {"syncscope(\"workgroup\")", "syncscope(\"block\")"},
      {"syncscope(\"wavefront\")", "syncscope(\"block\")"},
      {"\"target-cpu\"", "\"amd-cpu\""},
      {"\"target-features\"", "\"amd-features\""}};
  if (contains(line, "addrspacecast") && contains(line, "addrspace(5)"))
    replace_all(line, "addrspacecast", "bitcast");
  if (contains(line, "addrspace(8)"))
    for (const std::string_view attribute : {" nonnull", " readonly", " writeonly", " readnone", " captures(none)"})
      replace_all(line, attribute, "");
  for (const auto& [from, to] : spellings)
    replace_all(line, from, to);
}

/// Returns the name after `@llvm.`, if the line has one that needs a stand-in.
std::string foreign_intrinsic_in(std::string_view line) {
  const std::size_t start = line.find(intrinsic_start);
  const std::size_t end = line.find('(', start);
  if (start == std::string_view::npos || end == std::string_view::npos ||
      !(line.starts_with("declare") || contains(line, "call ")))
    return "";
  const std::string_view name = line.substr(start + intrinsic_start.size(), end - start - intrinsic_start.size());
  return is_portable_intrinsic(name) ? "" : std::string{name};
}

std::string stand_in_for_declaration(std::string_view line, const std::string& name) {
  const std::size_t start = line.find(intrinsic_start);
  const std::size_t open = line.find('(', start);
  std::vector<std::string> parameters = ir::split_list(line.substr(open + 1, line.rfind(')') - open - 1));
  std::ranges::transform(parameters, parameters.begin(), ir::type_in);
  return stand_in_for(name, ir::type_in(line.substr(0, start)), parameters);
}

/// The back end drops the order of an update. So fences go around it, as they do on AMD's cards.
std::string with_fences(std::string line) {
  const auto has = [&](std::string_view order) { return contains(line, std::format(" {}", order)); };
  const bool is_both = has("acq_rel") || has("seq_cst");
  const bool releases = is_both || has("release");
  const bool acquires = is_both || has("acquire");
  for (const std::string_view order : {" acq_rel", " seq_cst", " release", " acquire"})
    replace_all(line, order, " monotonic");
  const std::string_view scope = contains(line, "syncscope(\"block\")") ? "block" : "device";
  const auto fence = [&](std::string_view order) {
    return std::format("  fence syncscope(\"{}\") {}\n", scope, order);
  };
  return std::format("{}{}\n{}", releases ? fence("release") : "", line, acquires ? fence("acquire") : "");
}

/// Drops AMD's assembly that only waits, and refuses any other.
void remove_assembly(std::string& line) {
  const std::size_t start = line.find('"') + 1;
  const std::string code = line.substr(start, line.find('"', start) - start);
  const auto is_named = [&](std::string_view opcode) { return code.starts_with(opcode) && !contains(code, "\\0A"); };
  if (!code.empty() && std::ranges::none_of(std::array{"s_waitcnt", "s_nop", "s_setprio"}, is_named))
    throw CodeError{std::format("weft does not know the assembly \"{}\"", code)};
  line.erase(start, code.size());
  if (const std::size_t call = line.find(" = ");
      call != std::string::npos) { // it only hides a value from the optimiser
    const std::size_t open = line.find("\"(") + 2;
    const std::string value = line.substr(open, line.rfind(')') - open);
    line = std::format("{} = bitcast {} to {}", line.substr(0, call), value, ir::type_in(value));
  }
}

/// A barrier orders its block's memory by itself, and the fences around it would only slow the checker.
bool is_fence_at_barrier(std::span<const std::string> lines, std::size_t at) {
  if (!contains(lines[at], "fence syncscope(\"block\")"))
    return false;
  const std::size_t beside = contains(lines[at], " release") ? at + 1 : at - 1;
  return beside < lines.size() && contains(lines[beside], "amdgcn.s.barrier(");
}

} // namespace

std::string retarget_to_ptx(std::string_view amd_ir) {
  std::vector<std::string> lines;
  for (const auto line : std::views::split(amd_ir, '\n'))
    if (std::string text{line.begin(), line.end()}; !text.starts_with("target "))
      respell(lines.emplace_back(std::move(text)));

  std::string result = "target triple = \"nvptx64-nvidia-cuda\"\n";
  LaunchFields fields;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    std::string line = lines[at];
    if (fields.rewrite(line)) {
      result += line + '\n';
      continue;
    }
    if (const std::string name = foreign_intrinsic_in(line); !name.empty() && line.starts_with("declare"))
      line = stand_in_for_declaration(line, name);
    else if (!name.empty())
      replace_all(line, intrinsic_start, "@amd.");
    else if (contains(line, "call ") && contains(line, " asm "))
      remove_assembly(line);
    else if (contains(line, "= atomicrmw ") || contains(line, "= cmpxchg "))
      line = with_fences(std::move(line));
    if (!is_fence_at_barrier(lines, at))
      result += line + '\n';
  }
  return result + "module asm \".target gfx942\"\n";
}

} // namespace weft::machine
