module weft.catch2:failure_files;
import weft.prelude.standard;

namespace weft {

/// Has `next_failure_path` give paths in this folder, wherever a case moves the working directory.
void save_failures_in(const std::string& folder);

/// Has `next_failure_path` name files after this case. A width of 0 is not mentioned.
void name_failures_after(std::string_view case_name, int wave_width);

} // namespace weft
