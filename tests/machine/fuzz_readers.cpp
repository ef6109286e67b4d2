// Any bytes, as a fat binary or as PTX, are decoded or get a `CodeError`.
#include "ptx/fat_binary.hpp"
#include "ptx/module.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace weft::machine;
  try {
    Module module{size > 0 && data[0] == 0x50 ? ptx_of(std::as_bytes(std::span{data, size}))
                                              : std::string{data, data + size}};
    for (const auto& [name, function] : module.text().functions)
      if (function.is_kernel)
        module.kernel(name);
  } catch (const CodeError&) {
    return 0;
  }
  return 0;
}
