#include "amd/launch_fields.hpp"

#include "amd/ir_text.hpp"

namespace weft::machine {
namespace {

std::string last_word(const std::string& text) { return text.substr(text.rfind(' ') + 1); }

/// Returns the PTX that puts the field in `$0`. The layouts are those of HSA's packet, and of code object version 5.
std::string read_field(bool is_in_packet, int offset, const std::string& type) {
  for (int axis = 0; axis < 3; ++axis) {
    const char name = "xyz"[axis];
    if (type == "i16" && offset == (is_in_packet ? 4 : 12) + 2 * axis)
      return std::format("{{ .reg .b32 size; mov.u32 size, %ntid.{}; cvt.u16.u32 $0, size; }}", name);
    if (type == "i16" && !is_in_packet && offset == 18 + 2 * axis)
      return "mov.u16 $0, 0;"; // the size of a partial last block
    if (type == "i32" && !is_in_packet && offset == 4 * axis)
      return std::format("mov.u32 $0, %nctaid.{};", name);
    if (type == "i32" && is_in_packet && offset == 12 + 4 * axis)
      return std::format("mul.lo.u32 $0, %nctaid.{0}, %ntid.{0};", name);
  }
  // The decoder knows neither, so a launch that gets there fails by that name.
  constexpr int host_call_buffer = 80;
  return !is_in_packet && offset == host_call_buffer
             ? "amd.print_or_failed_assertion $0;"
             : std::format("amd.{}_at_{} $0;", is_in_packet ? "dispatch_field" : "hidden_argument", offset);
}

} // namespace

bool LaunchFields::rewrite(std::string& line) {
  if (line.starts_with("define"))
    pointers_.clear();
  const std::size_t equals = line.find(" = ");
  if (!line.starts_with("  %") || equals == std::string::npos)
    return false;
  const std::string result = line.substr(2, equals - 2);
  const bool takes_packet = ir::contains(line, "@llvm.amdgcn.dispatch.ptr(");
  if (takes_packet || ir::contains(line, "@llvm.amdgcn.implicitarg.ptr(")) {
    pointers_[result] = {takes_packet, 0};
    line = std::format("  {} = inttoptr i64 0 to ptr", result);
    return true;
  }

  const std::vector<std::string> parts = ir::split_list(std::string_view{line}.substr(equals + 3));
  const auto source = parts.size() > 2 ? pointers_.find(last_word(parts[1])) : pointers_.end();
  if (source == pointers_.end())
    return false;
  const auto [is_in_packet, offset] = source->second;
  const std::string type = ir::type_in(parts[0]);
  if (parts[0].starts_with("getelementptr") && type == "i8" && !ir::contains(parts[2], "%"))
    pointers_[result] = {is_in_packet, offset + std::stoi(last_word(parts[2]))};
  else if (parts[0].starts_with("load"))
    line = std::format(R"(  {} = call {} asm "{}", "={}"())", result, type, read_field(is_in_packet, offset, type),
                       type == "i16"   ? 'h'
                       : type == "i32" ? 'r'
                                       : 'l');
  return true;
}

} // namespace weft::machine
