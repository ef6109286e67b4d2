module weft.catch2:memory_watch;
import weft.prelude.standard;

namespace weft {

/// From now on, the default resources are tracked and never hand out an earlier result, and misuse is collected.
/// A sanitizer would take poison in fresh device memory for values, so it gets none.
void watch_memory(bool guards, bool is_sanitized);

/// Returns, and forgets, the misuse so far: a line for each, or nothing.
std::string take_misuse();

/// Returns what is still allocated from the devices' default resources, or nothing. Misuse is printed again afterwards.
std::string end_memory_watch();

} // namespace weft
