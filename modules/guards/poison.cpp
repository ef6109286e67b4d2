module weft.guards;
import weft.prelude.standard;

namespace weft {

std::uint8_t next_poison_tag() {
  thread_local std::uint8_t tag = 0;
  return tag = tag % 31 + 1;
}

std::vector<std::uint8_t> zone_pattern(std::uint8_t tag, std::size_t bytes) {
  std::vector<std::uint8_t> pattern(bytes, 0xff);
  for (std::size_t at = 0; at < bytes; at += 2)
    pattern[at] = 0x80 + tag;
  return pattern;
}

} // namespace weft
