// All that a vendor's runtime header brings, except its calls. The first vendor's header decides where they differ.
#pragma once
#include "atomics.hpp"
#include "bits.hpp"
#include "hooks.hpp"
#include "host.hpp"
#include "language.hpp"
#include "maths.hpp"
#include "vectors.hpp"
#include "waves.hpp"

namespace weft::emulator {

#ifdef WEFT_EMULATOR_HIP
inline constexpr Vendor source_vendor = Vendor::hip;
#else
inline constexpr Vendor source_vendor = Vendor::cuda;
#endif

constexpr Triple triple_of(dim3 size) { return {size.x, size.y, size.z}; }

/// What the compile step makes of `<<<>>>`. Each source has its own, for its vendor.
static inline void configure(dim3 grid, dim3 block, std::size_t shared_bytes = 0, EmulatedStream* stream = nullptr) {
  push_configuration({source_vendor, triple_of(grid), triple_of(block), shared_bytes, stream});
}

template <class T>
inline constexpr std::size_t element_bytes = sizeof(T);
template <>
inline constexpr std::size_t element_bytes<void> = 0;

/// Calls `use(address, bytes)` for a variable, which may be given by its address.
template <class T>
Code with_symbol(T& symbol, auto use) {
  const volatile void* address = &symbol;
  std::size_t bytes = sizeof symbol;
  if constexpr (std::is_same_v<std::remove_cv_t<T>, const void*> || std::is_same_v<T, void* const>)
    address = symbol, bytes = 0;
  char* const data = static_cast<char*>(const_cast<void*>(address));
  const Code found = find_symbol(data, &bytes);
  return found != success ? found : use(data, bytes);
}

/// Calls `copy(address)` for a part of a variable.
Code with_part_of_symbol(auto& symbol, std::size_t offset, std::size_t bytes, auto copy) {
  return with_symbol(symbol, [&](char* data, std::size_t size) {
    return offset <= size && bytes <= size - offset ? copy(data + offset)
                                                    : refuse(invalid_value, "the copy is longer than the variable");
  });
}

template <class Call>
Code queue_call(EmulatedStream* stream, const Call& call) {
  return queue_call(stream, [](const void* erased) { (*static_cast<const Call*>(erased))(); }, &call, sizeof call);
}

inline Code launch(const Configuration& configuration, const volatile void* kernel, void** arguments) {
  return launch(configuration, const_cast<const void*>(kernel), arguments);
}

/// With the kernel's type, its arguments may be of any kind.
template <class... Parameters>
Code launch(const Configuration& configuration, void (*kernel)(Parameters...), void** arguments) {
  const Code earlier = take_last_error();
  push_configuration(configuration);
  const struct Call {
    Call(void (*function)(Parameters...), Parameters&... values) { function(values...); }
  } in_order{kernel, *static_cast<std::remove_reference_t<Parameters>*>(*arguments++)...};
  const Code own = peek_at_last_error();
  if (own == success && earlier != success)
    refuse(earlier, "an earlier call failed");
  return own;
}

} // namespace weft::emulator
