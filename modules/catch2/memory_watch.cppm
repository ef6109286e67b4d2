module weft.catch2:memory_watch;
import weft.prelude.standard;

namespace weft {

/// From now on, the default resources are tracked and never hand out an earlier result, and misuse is collected.
void watch_memory(bool guards);

/// Returns, and forgets, the misuse so far: a line for each, or nothing.
std::string take_misuse();

/// Returns what is still allocated from the devices' default resources, or nothing. Misuse is printed again afterwards.
std::string end_memory_watch();

} // namespace weft
