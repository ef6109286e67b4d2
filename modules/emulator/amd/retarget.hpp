// Makes LLVM IR for NVPTX of that for gfx942 or gfx1100, so that LLVM writes it as PTX, and one decoder serves both
// vendors.
//
// Each of AMD's intrinsics becomes a function. Most are one statement of assembly, `amd.NAME results, arguments`, on
// words of 32 bits. The decoder knows those, or the launch that reaches one fails by its name. Indices, barriers and
// accesses to buffers become plain PTX, so that the checker's analysis sees them.
#pragma once
#include <string>
#include <string_view>

namespace weft::machine {

/// Assembly that starts with this is PTX already.
inline constexpr std::string_view ptx_mark = "/*ptx*/";

/// Both are text, as LLVM prints it. Throws `CodeError`.
[[nodiscard]] std::string retarget_to_ptx(std::string_view amd_ir, std::string_view processor);

} // namespace weft::machine
