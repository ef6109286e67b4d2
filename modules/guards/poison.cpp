module weft.guards;
import weft.prelude.standard;

namespace weft {

std::uint8_t next_poison_tag() {
  thread_local std::uint8_t tag = 0;
  return tag = tag % 31 + 1;
}

std::vector<std::uint8_t> zone_pattern(std::uint8_t tag, bool is_for_doubles, std::size_t bytes) {
  const ElementBytes<double> of_double = poison_of<double>(tag, false);
  std::vector<std::uint8_t> pattern(bytes);
  for (std::size_t at = 0; at < bytes; ++at)
    pattern[at] = is_for_doubles ? of_double[at % sizeof(double)] : at % 2 == 0 ? 0x80 + tag : 0xff;
  return pattern;
}

} // namespace weft
