module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.quantize;
import weft.prelude.standard;
import weft.kernel;
import :code_packer;
import :rows;

namespace weft {
namespace {

using detail::DynamicView;

struct Repacker {
  static constexpr std::size_t width = 16;
  Index first_block;
  RowMemory from;
  RowMemory to;
  CodePacker reader;
  CodePacker writer;
  Index rows;
  Index length;
  FastDivisor<std::uint64_t> row_runs;

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      const std::uint64_t run = (first_block + block.index()) * detail::block_threads + thread;
      const auto row = static_cast<Index>(run / row_runs);
      const auto column = static_cast<Index>(run % row_runs * width);
      if (row >= rows)
        return;
      const auto count = static_cast<std::uint32_t>(std::min<Index>(length - column, width));
      auto codes = reader.spread<width>(
          reader.fetch<width>(from.address + row * from.stride + column / 8 * reader.stored_bits, count));
      writer.trim<width>(codes, count);
      writer.store<width>(codes, to.address + row * to.stride + column / 8 * writer.stored_bits, count);
    });
  }
};

/// Returns GPTQ's bytes with the axes (..., row, word along the axis, byte of the word).
DynamicView gptq_words(const DynamicView& bytes, std::size_t axis) {
  DynamicView words = detail::with_axis_last(bytes, axis);
  const std::size_t rows = words.rank() - 2;
  words.shape.push_back(4);
  words.strides.push_back(words.strides[rows]);
  words.shape[rows] /= 4;
  words.strides[rows] *= 4;
  return words;
}

void repack(detail::DynamicExecutor executor, const DynamicView& elements, const DynamicView& bytes, Packing packing,
            std::size_t axis, bool packs) {
  if (elements.numel() == 0)
    return;
  const detail::ExecutorScope scope{executor};
  const DataType type = elements.type.value();
  const std::size_t along = packing == Packing::awq ? row_axis_beside(axis, elements.rank()) : axis;
  const Index length = elements.shape[along];
  const Rows loose{executor, detail::with_axis_last(elements, along), type};
  const Rows packed = packing == Packing::gptq
                          ? Rows{executor, gptq_words(bytes, axis), DataType::uint8, Rows::Spacing::gapless}
                          : Rows{executor, detail::with_axis_last(bytes, along), DataType::uint8};
  Repacker kernel{0,
                  packs ? loose.read() : packed.read(),
                  packs ? packed.memory() : loose.memory(),
                  {type, packs ? Packing::bytes : packing},
                  {type, packs ? packing : Packing::bytes},
                  elements.numel() / length,
                  length,
                  FastDivisor<std::uint64_t>(ceil_div(length, Index{Repacker::width}))};
  if (packing == Packing::gptq)
    (packs ? kernel.to : kernel.from).stride = length / 2;
  const Index blocks = ceil_div<Index>(kernel.rows * kernel.row_runs.divisor(), detail::block_threads);
  detail::with_executor(executor, [&](const auto& on) { detail::launch_in_parts(on, blocks, 0, kernel); });
  (packs ? packed : loose).write_back();
}

} // namespace

void detail::pack_view(detail::DynamicExecutor executor, const DynamicView& elements, const DynamicView& bytes,
                       Packing packing, std::size_t axis) {
  repack(executor, elements, bytes, packing, axis, true);
}

void detail::unpack_view(detail::DynamicExecutor executor, const DynamicView& bytes, const DynamicView& elements,
                         Packing packing, std::size_t axis) {
  repack(executor, elements, bytes, packing, axis, false);
}

} // namespace weft
