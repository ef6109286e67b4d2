module weft.core;
import weft.prelude.standard;

namespace weft {

std::string format_arguments(std::string_view pattern, std::format_args arguments) {
  return std::vformat(pattern, arguments);
}

} // namespace weft
