module weft.catch2:reporters;
import weft.prelude.standard;

extern "C++" {
namespace Catch {
class Config;
class MultiReporter;
} // namespace Catch
}

namespace weft {

/// Adds each reporter that the command line asks for. Those for XML and JSON write valid text, whatever they are given.
void add_reporters(Catch::MultiReporter& reporters, const Catch::Config& config);

} // namespace weft
