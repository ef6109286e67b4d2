export module weft.numeric:philox;
import weft.prelude.standard;

namespace weft {

/// Returns the high and the low word of the product.
[[gnu::always_inline]] constexpr std::array<std::uint32_t, 2> multiply_wide(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  // Left to itself, the compiler spends an addition on each product.
  if (!std::is_constant_evaluated()) {
    std::array<std::uint32_t, 2> words{};
    asm("{.reg .b64 p; mul.wide.u32 p, %2, %3; mov.b64 {%1, %0}, p;}"
        : "=r"(words[0]), "=r"(words[1])
        : "r"(b), "r"(a));
    return words;
  }
#endif
  const std::uint64_t product = std::uint64_t{a} * b;
  return {static_cast<std::uint32_t>(product >> 32), static_cast<std::uint32_t>(product)};
}

} // namespace weft

export namespace weft::detail {

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words for each counter and key.
[[nodiscard, gnu::always_inline]] constexpr std::array<std::uint32_t, 4>
philox4x32(std::array<std::uint32_t, 4> counter, std::array<std::uint32_t, 2> key) {
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const auto [first_high, first_low] = multiply_wide(0xd251'1f53, counter[0]);
    const auto [second_high, second_low] = multiply_wide(0xcd9e'8d57, counter[2]);
    counter = {second_high ^ counter[1] ^ key[0], second_low, first_high ^ counter[3] ^ key[1], first_low};
    key = {key[0] + 0x9e37'79b9, key[1] + 0xbb67'ae85};
  }
  return counter;
}

} // namespace weft::detail
