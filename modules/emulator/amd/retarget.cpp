#include "amd/retarget.hpp"

#include "amd/assembly.hpp"
#include "amd/buffers.hpp"
#include "amd/launch_fields.hpp"
#include "ptx/syntax.hpp"

#include <algorithm>
#include <ranges>

namespace weft::machine {
namespace {

using ir::contains, ir::replace_all;

constexpr std::string_view intrinsic_start = "@llvm.";

/// A cast between two spaces that have become one is no longer allowed.
void repair_casts(std::string& line) {
  constexpr std::string_view opcode = "addrspacecast ";
  for (std::size_t at = line.size(); at != 0 && (at = line.rfind(opcode, at - 1)) != std::string::npos;) {
    const std::size_t start = at + opcode.size();
    const std::string cast = line[start] == '(' ? std::string{ir::within_brackets(line, start)}
                                                : ir::split_list(std::string_view{line}.substr(start))[0];
    if (ir::type_in(cast) == ir::type_in(cast.substr(cast.rfind(" to ") + 4)))
      line.replace(at, opcode.size(), "bitcast ");
  }
}

/// Constant memory and a thread's own become generic, and a buffer's resource four words.
void respell(std::string& line) {
  constexpr std::pair<std::string_view, std::string_view> spellings[] = {
      {"amdgpu_kernel", "ptx_kernel"},
      {" inreg", ""},
      {" addrspace(4)", ""},
      {", addrspace(5)", ""},
      {" addrspace(5)", ""},
      {"ptr addrspace(8)", "<4 x i32>"},
      {"-one-as\")", "\")"},
      {" syncscope(\"one-as\")", ""},
      {"syncscope(\"agent\")", "syncscope(\"device\")"},
      {"syncscope(\"workgroup\")", "syncscope(\"block\")"},
      {"syncscope(\"wavefront\")", "syncscope(\"block\")"},
      {"\"amdgpu-flat-work-group-size\"=\"1,", "\"nvvm.maxntid\"=\""},
      {"\"target-cpu\"", "\"amd-cpu\""},
      {"\"target-features\"", "\"amd-features\""}};
  if (line.starts_with("define") && contains(line, "amdgpu_kernel"))
    replace_all(line, " byref(", " byval(");
  if (contains(line, "addrspace(8)"))
    for (const std::string_view attribute : {" nonnull", " readonly", " writeonly", " readnone", " captures(none)"})
      replace_all(line, attribute, "");
  for (const auto& [from, to] : spellings)
    replace_all(line, from, to);
  repair_casts(line);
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

std::string stand_in_for_declaration(std::string_view line, const std::string& name, const AmdTarget& target) {
  const std::size_t start = line.find(intrinsic_start);
  const std::size_t open = line.find('(', start);
  std::vector<std::string> parameters = ir::split_list(ir::within_brackets(line, open));
  std::ranges::transform(parameters, parameters.begin(), ir::type_in);
  return stand_in_for(name, ir::type_in(line.substr(0, start)), parameters, target);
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

/// Adds to a line the waits that AMD's code generator would, and counts its access. It waits for the loads to LDS
/// before a release, and before any access to LDS that may be to the same place.
std::string with_counters(const std::string& line, bool keeps_line, const AmdTarget& target) {
  const bool is_access = contains(line, "= load ") || line.starts_with("  store ") || contains(line, "= atomicrmw ");
  const bool is_to_lds = is_access && contains(line, "ptr addrspace(3)");
  ir::Body body;
  if (is_to_lds || contains(line, "bar.sync") || (line.starts_with("  fence ") && !contains(line, " acquire")))
    await(body, "0", target);
  else if (is_access)
    count(body, target);
  return body.text() + (keeps_line ? line + '\n' : "");
}

/// A barrier orders its block's memory by itself, and the fences around it would only slow the checker.
bool is_fence_at_barrier(std::span<const std::string> lines, std::size_t at) {
  if (!contains(lines[at], "fence syncscope(\"block\")"))
    return false;
  const std::size_t beside = contains(lines[at], " release") ? at + 1 : at - 1;
  return beside < lines.size() && contains(lines[beside], "amdgcn.s.barrier(");
}

} // namespace

std::string retarget_to_ptx(std::string_view amd_ir, std::string_view processor) {
  if (processor != "gfx942" && processor != "gfx1100")
    throw CodeError{std::format("weft runs code for gfx942 and gfx1100, and not for {}", processor)};
  const AmdTarget target{processor == "gfx942" ? 64 : 32,
                         contains(amd_ir, ".lds(") || contains(amd_ir, ".lds.p") || contains(amd_ir, " lds")};
  std::vector<std::string> lines;
  for (const auto line : std::views::split(amd_ir, '\n'))
    if (std::string text{line.begin(), line.end()}; !text.starts_with("target "))
      respell(lines.emplace_back(std::move(text)));

  std::string result = "target triple = \"nvptx64-nvidia-cuda\"\n";
  std::string functions{contains(amd_ir, "buffer") ? Buffer::helpers : ""};
  LaunchFields fields;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    std::string line = lines[at];
    if (fields.rewrite(line)) {
      result += line + '\n';
      continue;
    }
    if (const std::string name = foreign_intrinsic_in(line); !name.empty() && line.starts_with("declare"))
      line = stand_in_for_declaration(line, name, target);
    else if (!name.empty())
      replace_all(line, intrinsic_start, "@amd.");
    else if (line.starts_with("  ") && contains(line, "call ") && contains(line, " asm ") && !contains(line, ptx_mark))
      functions += stand_in_for_assembly(line, std::format("amd.assembly{}", at), target);
    else if (contains(line, "= atomicrmw ") || contains(line, "= cmpxchg "))
      line = with_fences(std::move(line));
    const bool keeps_line = !is_fence_at_barrier(lines, at);
    result += target.has_loads_to_lds && line.starts_with("  ") ? with_counters(line, keeps_line, target)
              : keeps_line                                      ? line + '\n'
                                                                : "";
  }
  return std::format("{}{}module asm \".target {}\"\n", result, functions, processor);
}

} // namespace weft::machine
