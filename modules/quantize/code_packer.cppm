module;
#include <weft/attributes.hpp>
module weft.quantize:code_packer;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :format;

namespace weft {

/// A byte for each code, or else the packed bits.
template <std::size_t Width>
using CodeWords = std::array<std::uint32_t, Width / 4>;

/// Moves the codes of a run between registers and packed memory. A run starts on a byte.
struct CodePacker {
  std::uint32_t bits;
  std::uint32_t stored_bits;
  Packing packing;

  constexpr CodePacker(DataType element, Packing how)
      : bits{static_cast<std::uint32_t>(detail::packed_bits(element))}, stored_bits{how == Packing::bytes ? 8 : bits},
        packing{how} {}

  /// For an aligned run whose codes of 4 or 8 bits are packed from the low end.
  template <std::size_t Bits, std::size_t Width>
  using WholeRun = detail::Packet<std::uint32_t, Width * Bits / 32>;

  template <std::size_t Bits, std::size_t Width>
  WEFT_INLINE static void store_whole(const CodeWords<Width>& codes, Index address) {
    WholeRun<Bits, Width> run;
    for (std::size_t at = 0; at < Width * Bits / 32; ++at)
      run[at] = Bits == 8 ? codes[at] : to_nibbles(codes[2 * at], codes[2 * at + 1], Packing::low_first);
    run.store(reinterpret_cast<void*>(address));
  }

  [[nodiscard]] WEFT_INLINE std::uint32_t bytes_of(std::uint32_t count) const { return (count * stored_bits + 7) / 8; }

  /// Codes past the count must be zero.
  template <std::size_t Width>
  WEFT_INLINE void store(const CodeWords<Width>& codes, Index address, std::uint32_t count) const {
    pack<Width>(codes, [&]<std::size_t Bytes>(const CodeWords<Width>& packed)
                           WEFT_INLINED { store_bytes<Bytes>(packed, address, bytes_of(count)); });
  }

  /// Calls `use<Bytes>(words)` with the bits as they are stored, and with the size of a whole run.
  template <std::size_t Width>
  WEFT_INLINE void pack(const CodeWords<Width>& codes, const auto& use) const {
    if (stored_bits == 8)
      return use.template operator()<Width>(codes);
    CodeWords<Width> packed{};
    if (stored_bits == 4) {
      detail::each_lane<Width / 8>(Width / 8, [&](std::uint32_t at) WEFT_INLINED {
        packed[at] = to_nibbles(codes[2 * at], codes[2 * at + 1], packing);
      });
      return use.template operator()<Width / 2>(packed);
    }
    detail::each_lane<Width>(Width, [&](std::uint32_t lane) WEFT_INLINED {
      const std::uint64_t placed = std::uint64_t{codes[lane / 4] >> lane % 4 * 8 & 63} << lane * 6 % 32;
      packed[lane * 6 / 32] |= static_cast<std::uint32_t>(placed);
      if (lane * 6 % 32 > 26)
        packed[lane * 6 / 32 + 1] |= static_cast<std::uint32_t>(placed >> 32);
    });
    use.template operator()<Width * 6 / 8>(packed);
  }

  /// Returns the bits as they are stored, so that nothing waits for them yet.
  template <std::size_t Width>
  [[nodiscard]] WEFT_INLINE CodeWords<Width> fetch(Index address, std::uint32_t count) const {
    const std::uint32_t bytes = bytes_of(count);
    return stored_bits == 8   ? load_bytes<Width, Width>(address, bytes)
           : stored_bits == 4 ? load_bytes<Width, Width / 2>(address, bytes)
                              : load_bytes<Width, Width * 6 / 8>(address, bytes);
  }

  /// Gives each code a byte. Its bits above the code may be any.
  template <std::size_t Width>
  [[nodiscard]] WEFT_INLINE CodeWords<Width> spread(const CodeWords<Width>& packed) const {
    if (stored_bits == 8)
      return packed;
    CodeWords<Width> codes{};
    if (stored_bits == 4)
      detail::each_lane<Width / 8>(Width / 8, [&](std::uint32_t at) WEFT_INLINED {
        from_nibbles(packed[at], codes[2 * at], codes[2 * at + 1]);
      });
    else
      detail::each_lane<Width>(Width, [&](std::uint32_t lane) WEFT_INLINED {
        const std::uint64_t next = lane * 6 % 32 > 26 ? packed[lane * 6 / 32 + 1] : 0;
        codes[lane / 4] |= static_cast<std::uint32_t>((next << 32 | packed[lane * 6 / 32]) >> lane * 6 % 32 & 63)
                           << lane % 4 * 8;
      });
    return codes;
  }

  /// Clears the bits above each code, and the codes past the count.
  template <std::size_t Width>
  WEFT_INLINE void trim(CodeWords<Width>& codes, std::uint32_t count) const {
    detail::each_lane<Width / 4>(Width / 4, [&](std::uint32_t at) WEFT_INLINED {
      const std::uint32_t kept = std::min(count - std::min(count, 4 * at), 4U);
      codes[at] &= ((1U << bits) - 1) * 0x0101'0101 & static_cast<std::uint32_t>((std::uint64_t{1} << 8 * kept) - 1);
    });
  }

private:
  [[nodiscard]] WEFT_INLINE static std::uint32_t to_nibbles(std::uint32_t first, std::uint32_t second,
                                                            Packing packing) {
    const std::uint32_t even = detail::pick_bytes(first, second, 0x6420);
    const std::uint32_t odd = detail::pick_bytes(first, second, 0x7531);
    if (packing == Packing::awq)
      return detail::pick_bytes(even | even >> 4, odd | odd >> 4, 0x6420);
    return packing == Packing::high_first ? even << 4 | odd : even | odd << 4;
  }

  WEFT_INLINE void from_nibbles(std::uint32_t word, std::uint32_t& first, std::uint32_t& second) const {
    const std::uint32_t leading = packing == Packing::high_first ? word >> 4 : word;
    const std::uint32_t trailing = packing == Packing::high_first ? word : word >> 4;
    first = detail::pick_bytes(leading, trailing, packing == Packing::awq ? 0x6420 : 0x5140);
    second = detail::pick_bytes(leading, trailing, packing == Packing::awq ? 0x7531 : 0x7362);
  }

  /// The widest access, of which a whole run of so many bytes is some.
  template <std::size_t Bytes>
  using Piece = detail::Packet<std::uint8_t, std::gcd(Bytes, 16)>;

  template <std::size_t Bytes, class Words>
  WEFT_INLINE static void store_bytes(const Words& words, Index address, std::uint32_t count) {
    auto* const memory = reinterpret_cast<std::uint8_t*>(address);
    if (count == Bytes && Piece<Bytes>::is_aligned(memory)) [[likely]] {
      for (std::size_t at = 0; at < Bytes; at += sizeof(Piece<Bytes>)) {
        Piece<Bytes> piece;
        __builtin_memcpy(&piece, reinterpret_cast<const std::uint8_t*>(&words) + at, sizeof piece);
        piece.store(memory + at);
      }
    } else {
      detail::each_lane<Bytes>(count, [&](std::uint32_t at) WEFT_INLINED { memory[at] = words[at / 4] >> at % 4 * 8; });
    }
  }

  template <std::size_t Width, std::size_t Bytes>
  WEFT_INLINE static CodeWords<Width> load_bytes(Index address, std::uint32_t count) {
    const auto* const memory = reinterpret_cast<const std::uint8_t*>(address);
    CodeWords<Width> words{};
    if (count == Bytes && Piece<Bytes>::is_aligned(memory)) [[likely]] {
      for (std::size_t at = 0; at < Bytes; at += sizeof(Piece<Bytes>)) {
        const auto piece = Piece<Bytes>::load(memory + at);
        __builtin_memcpy(reinterpret_cast<std::uint8_t*>(&words) + at, &piece, sizeof piece);
      }
    } else {
      detail::each_lane<Bytes>(count, [&](std::uint32_t at)
                                          WEFT_INLINED { words[at / 4] |= std::uint32_t{memory[at]} << at % 4 * 8; });
      for (std::uint32_t& word : words)
        detail::keep_whole(word);
    }
    return words;
  }
};

} // namespace weft
