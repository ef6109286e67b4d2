// Any text is either refused with an Error, or parses to something that is written and parsed back alike.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>
import weft.io;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data,
                                      std::size_t size) { // NOLINT(readability-identifier-naming)
  const auto parsed =
      weft::try_call(weft::detail::parse_npy_header, std::string_view{reinterpret_cast<const char*>(data), size});
  if (!parsed) {
    if (parsed.status().code() != weft::ErrorCode::file)
      std::abort();
    return 0;
  }
  const weft::NpyInfo& info = parsed.value();
  const weft::NpyInfo again =
      weft::detail::parse_npy_header(weft::detail::make_npy_header(info.type, info.shape).substr(10));
  if (again.type != info.type || again.shape != info.shape)
    std::abort();
  return 0;
}
