// A run whose codes are not aligned would be stored byte by byte. So a block's runs meet in shared memory, and each
// thread stores aligned pieces, which start with the end of its neighbour's run.
module;
#include <weft/attributes.hpp>
module weft.quantize:code_stage;
import weft.prelude.standard;
import weft.kernel;
import :code_packer;

namespace weft {

template <std::size_t Width>
class CodeStage {
public:
  /// A run that does not exist has no codes.
  WEFT_INLINE void place(std::uint32_t run, Index address, std::uint32_t bytes) {
    spans_[run] = {address, address + bytes};
  }

  WEFT_INLINE void put(std::uint32_t run, const CodeWords<Width>& codes, const CodePacker& packer) {
    packer.pack<Width>(codes, [&]<std::size_t Bytes>(const CodeWords<Width>& packed) WEFT_INLINED {
      detail::each_lane<Bytes / 4>(Bytes / 4,
                                   [&](std::uint32_t at) WEFT_INLINED { words_[run * Bytes / 4 + at] = packed[at]; });
    });
  }

  /// After a barrier.
  WEFT_INLINE void store(std::uint32_t run, const CodePacker& packer) const {
    packer.stored_bits == 8   ? store<Width>(run)
    : packer.stored_bits == 4 ? store<Width / 2>(run)
                              : store<Width * 6 / 8>(run);
  }

private:
  struct alignas(16) Span {
    Index begin;
    Index end;
  };

  template <std::uint32_t Bytes>
  WEFT_INLINE void store(std::uint32_t run) const {
    constexpr std::uint32_t piece_words = std::gcd(Bytes, 16) / 4;
    const Span own = spans_[run];
    const bool is_whole = own.end - own.begin == Bytes;
    const std::uint32_t shift = is_whole ? own.begin & (4 * piece_words - 1) : 0;
    const auto is_at = [&](std::uint32_t other, Index begin) WEFT_INLINED {
      return other < detail::block_threads && spans_[other].begin == begin && spans_[other].end == begin + Bytes;
    };
    const auto copy_bytes = [&](std::uint32_t first, std::uint32_t end) WEFT_INLINED {
#pragma nounroll
      for (; first < end; ++first)
        reinterpret_cast<std::byte*>(own.begin)[first] =
            reinterpret_cast<const std::byte*>(words_)[run * Bytes + first];
    };
    if (is_whole && (shift == 0 || is_at(run - 1, own.begin - Bytes))) {
      const std::uint32_t* const from = words_ + (run * Bytes - shift) / 4;
      const std::uint32_t choice = 0x3210 + 0x1111 * (-shift % 4);
      detail::Packet<std::uint32_t, piece_words> pieces[Bytes / 4 / piece_words];
      detail::each_lane<Bytes / 4>(Bytes / 4, [&](std::uint32_t at) WEFT_INLINED {
        pieces[at / piece_words][at % piece_words] =
            detail::pick_bytes(from[at], shift % 4 != 0 ? from[at + 1] : 0, choice);
      });
      for (std::uint32_t at = 0; at < Bytes / 4 / piece_words; ++at)
        pieces[at].store(reinterpret_cast<void*>(own.begin - shift + at * sizeof pieces[0]));
    } else {
      copy_bytes(0, own.end - own.begin - shift);
    }
    if (shift != 0 && !is_at(run + 1, own.end))
      copy_bytes(Bytes - shift, Bytes);
  }

  Span spans_[detail::block_threads];
  std::uint32_t words_[detail::block_threads * Width / 4];
};

} // namespace weft
