// What the weft command and the library that it puts into a program agree on.
#pragma once

namespace weft::machine {

/// Names a file to which each finding is added. The command then sees it, however the process ends, or a child of it.
inline constexpr const char* findings_file_variable = "WEFT_FINDINGS_FILE";

/// Names a folder of PTX files, which hold the twins of the program's kernels.
inline constexpr const char* twins_folder_variable = "WEFT_TWINS_FOLDER";

} // namespace weft::machine
