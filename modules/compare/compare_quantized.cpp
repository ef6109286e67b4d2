// The executor finds out whether the codes differ. Only then does the host go through them, block by block.
module weft.compare;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

using detail::Bits, detail::DynamicQuantized, detail::find_elements;
using detail::DynamicTensor;
using detail::DynamicView;

/// Returns a copy that the host can read, with the axis fastest.
DynamicTensor fetch(detail::DynamicExecutor executor, const DynamicView& view, std::size_t axis) {
  const DynamicView turned = detail::with_axis_last(view, axis);
  const detail::DynamicExecutor reader = detail::executor_to_read(view, executor);
  DynamicTensor copy{turned, detail::result_space(reader)};
  detail::copy_view(reader, turned, copy.view());
  detail::wait_for(reader);
  return copy;
}

detail::UnpackedCodes unpacked(detail::DynamicExecutor executor, const DynamicQuantized& quantized) {
  detail::UnpackedCodes codes{quantized, detail::scratch_space(executor)};
  detail::unpack_view(executor, quantized.codes, codes.view(), quantized.format.packing, quantized.axis);
  return codes;
}

/// Returns whether two parts are laid out alike, and have the same bytes.
bool are_same(detail::DynamicExecutor executor, const DynamicView& one, const DynamicView& other) {
  return one.shape == other.shape && find_elements(executor, detail::ReadableView{executor, one}.view(),
                                                   Bits::different, detail::ReadableView{executor, other}.view())
                                             .count == 0;
}

bool is_all_ones(detail::DynamicExecutor executor, const DynamicView& part) {
  static constexpr std::uint64_t ones = ~std::uint64_t{0};
  const auto has_only_ones = [&](const DynamicView& view) {
    return find_elements(executor, detail::ReadableView{executor, view}.view(), Bits::different,
                         detail::repeated(&ones, view))
               .count == 0;
  };
  return part.numel() > 0 && has_only_ones(part.as_strided({}, {})) && has_only_ones(part);
}

/// Returns the bytes with a bit set that belongs to no code. A signed integer in a byte of its own may be extended.
Index dirty_code_bytes(detail::DynamicExecutor executor, DynamicQuantized quantized) {
  const QuantFormat<void>& format = quantized.format;
  const int bits = detail::packed_bits(format.element);
  Index& length = quantized.shape[quantized.axis];
  if (format.packing == Packing::bytes ? bits == 8 || format.element == DataType::int4 : length * bits % 8 == 0)
    return 0;
  if (format.packing == Packing::low_first || format.packing == Packing::high_first) { // only the rows' ends can be
    const Index whole_bytes = length / 8 * bits;
    length %= 8;
    quantized.codes.shape[quantized.axis] -= whole_bytes;
    quantized.codes.address += whole_bytes * quantized.codes.strides[quantized.axis];
  }
  const detail::UnpackedCodes codes = unpacked(executor, quantized);
  const DynamicTensor clean{quantized.codes, detail::scratch_space(executor)};
  detail::pack_view(executor, codes.view(), clean.view(), format.packing, quantized.axis);
  return find_elements(executor, clean.view(), Bits::different, detail::ReadableView{executor, quantized.codes}.view())
      .count;
}

/// Returns the codes that the model's format gives the values under another rule for ties.
DynamicTensor codes_with_ties(detail::DynamicExecutor executor, const DynamicView& values,
                              const DynamicQuantized& model, Ties ties) {
  QuantFormat<void> format = model.format;
  format.ties = ties;
  format.packing = Packing::bytes;
  DynamicQuantized result =
      detail::plan_quantized(format, model.scales.type.value(), model.shape, {static_cast<Index>(model.axis)});
  result.global_scale = model.global_scale;
  std::vector<DynamicTensor> memory;
  for (DynamicView* const part : {&result.codes, &result.scales, &result.zero_points}) {
    part->space = detail::scratch_space(executor);
    part->address = memory.emplace_back(*part, part->space).view().address;
  }
  detail::quantize_view(executor, values, result);
  return fetch(executor, result.codes, model.axis);
}

/// The scales and zero points of one side, on the host.
struct HostScales {
  detail::BlockGrid grid;
  DynamicTensor scales;
  DynamicTensor zero_points;

  HostScales(detail::DynamicExecutor executor, const DynamicQuantized& quantized)
      : grid{quantized}, scales{fetch(executor, quantized.scales, quantized.scale_axis())},
        zero_points{fetch(executor, quantized.zero_points, quantized.axis)} {}

  [[nodiscard]] double scale(Index row, Index column) const {
    const Index offset = grid.scale_offset(row, column);
    double value = 0;
    detail::visit_data_type(scales.view().type.value(), [&]<class T>(T) {
      if constexpr (FloatNumber<T>)
        value = scales.view().data<T>()[offset];
    });
    return value;
  }

  [[nodiscard]] int zero_point(Index row, Index column) const {
    return has_zero_points ? zero_points.view().data<std::uint8_t>()[grid.scale_offset(row, column)] : 0;
  }

  [[nodiscard]] std::string text(Index row, Index column) const {
    return detail::message(has_zero_points ? "{} and zero point {}" : "{}",
                           {static_cast<float>(scale(row, column)), zero_point(row, column)});
  }

  bool has_zero_points = zero_points.view().numel() > 0;
};

class BlockComparer {
public:
  BlockComparer(detail::DynamicExecutor executor, const DynamicQuantized& actual, const DynamicQuantized& expected,
                const std::optional<DynamicView>& source, bool by_bits)
      : model_{expected}, grid_{expected},
        allows_other_formulas_{!by_bits && expected.format.rule >= ScaleRule::two_level} {
    if (actual.format.packing != expected.format.packing || !are_same(executor, actual.codes, expected.codes))
      fetch_codes_that_differ(executor, actual, source);
    const bool have_same_scales = actual.format.scale_layout == expected.format.scale_layout &&
                                  are_same(executor, actual.scales, expected.scales) &&
                                  are_same(executor, actual.zero_points, expected.zero_points);
    if (!codes_.empty() || !have_same_scales) {
      const HostScales own{executor, actual};
      const HostScales other{executor, expected};
      if (!have_same_scales)
        each_block([&](Index, Index row, Index, Index column) {
          near_scales_ += are_near(own.scale(row, column), other.scale(row, column)) ? 1 : 0;
        });
      each_block([&](auto... place) { compare_block(own, other, place...); });
    }
    // Scales of NaN may have all their bits set too, but then the codes do not.
    if (is_all_ones(executor, actual.scales) && is_all_ones(executor, actual.codes))
      faults_ += "every bit of the actual codes and scales is set, as when nothing has written to them\n";
    for (const DynamicView& part : {actual.codes, actual.scales, actual.zero_points})
      faults_ += detail::stray_writes_around(executor, part);
    note_padding("the actual codes", dirty_code_bytes(executor, actual));
    note_padding("the expected codes", dirty_code_bytes(executor, expected));
    note_padding("the actual scales", detail::dirty_scale_bytes(executor, actual));
    note_padding("the expected scales", detail::dirty_scale_bytes(executor, expected));
    conclude(actual.global_scale);
  }

  BlockDifferences result;

private:
  enum Side : std::uint8_t { actual_side, expected_side, lower_side, higher_side };

  void fetch_codes_that_differ(detail::DynamicExecutor executor, const DynamicQuantized& actual,
                               const std::optional<DynamicView>& source) {
    const detail::UnpackedCodes own = unpacked(executor, actual);
    const detail::UnpackedCodes other = unpacked(executor, model_);
    if (are_same(executor, own.view(), other.view()))
      return;
    codes_ = {fetch(executor, own.view(), model_.axis), fetch(executor, other.view(), model_.axis)};
    if (source)
      for (const Ties ties : {Ties::toward_zero, Ties::away_from_zero})
        codes_.push_back(codes_with_ties(executor, *source, model_, ties));
    if (source && allows_other_formulas_) {
      const DynamicView turned = detail::with_axis_last(*source, model_.axis);
      source_.emplace(detail::packed_model(turned.shape, DataType::float32), detail::SpaceKind::host);
      detail::copy_view(detail::executor_to_read(turned, executor), turned, source_->view());
    }
  }

  [[nodiscard]] const std::uint8_t* codes(Side side) const { return codes_[side].view().data<std::uint8_t>(); }

  /// Returns the index of a position in a shape whose quantized axis is the fastest.
  [[nodiscard]] std::vector<Index> index_of(Index position, std::vector<Index> shape) const {
    const auto axis = static_cast<Index>(model_.axis);
    shape.push_back(shape[axis]);
    shape.erase(shape.begin() + axis);
    std::vector<Index> index(shape.size());
    detail::split_position(position, shape.data(), shape.size(), index.data());
    index.insert(index.begin() + axis, Index{index.back()});
    index.pop_back();
    return index;
  }

  /// Calls `visit(number, row, end_row, column)`.
  void each_block(const auto& visit) {
    Index number = 0;
    for (Index row = 0, end = 0; row < grid_.rows; row = end) {
      for (end = row + 1; end < grid_.rows && !grid_.is_first_in_block(end);)
        ++end;
      for (Index column = 0; column < grid_.row_blocks; ++column)
        visit(number++, row, end, column);
    }
  }

  /// `amax / L` and `amax * (1 / L)` may differ in their last bit, and a quotient on a GPU by one more.
  [[nodiscard]] bool are_near(double own, double other) const {
    return allows_other_formulas_ && own != other &&
           ulp_distance(static_cast<float>(own), static_cast<float>(other)) <= 2;
  }

  /// Returns whether the kernel's own scale puts a value halfway between two neighbouring codes, but for the last bits
  /// of a quotient. Without the values, the middle must be a number of 16 bits: few others come so close.
  [[nodiscard]] bool is_near_tie(Index at, double scale, int zero_point) const {
    if (!allows_other_formulas_ || (!source_ && near_scales_ == 0))
      return false;
    double middle = std::numeric_limits<double>::quiet_NaN();
    detail::visit_data_type(model_.format.element, [&]<class T>(T) {
      if constexpr (sizeof(T) == 1 && !std::same_as<T, bool>) {
        const T own = std::bit_cast<T>(codes(actual_side)[at]);
        const T other = std::bit_cast<T>(codes(expected_side)[at]);
        const bool is_offset = model_.format.rule == ScaleRule::symmetric && !std::numeric_limits<T>::is_signed;
        if (ulp_distance(own, other) == 1)
          middle = (convert<double>(own) + convert<double>(other)) / 2 -
                   (is_offset ? 1 << (detail::value_bits<T> - 1) : zero_point);
      }
    });
    const double tie = middle * scale / model_.global_scale / (1 << model_.format.fraction_bits);
    const double value = source_ ? source_->view().data<float>()[at] : detail::grid_of(tf32).rounded(tie);
    return __builtin_fabs(value - tie) <= 0x1p-21 * __builtin_fabs(tie);
  }

  void compare_block(const HostScales& actual, const HostScales& expected, Index number, Index row, Index end_row,
                     Index column) {
    const double own = actual.scale(row, column);
    const double other = expected.scale(row, column);
    if (detail::is_nan(own) && detail::is_nan(other)) // whatever the codes, every value is NaN
      return;
    if ((own != other && !are_near(own, other)) || actual.zero_point(row, column) != expected.zero_point(row, column)) {
      ++result.scales;
      are_twofold_ = are_twofold_ && (own == 2 * other || other == 2 * own);
      return list(number,
                  [&] { return "scale " + actual.text(row, column) + ", expected " + expected.text(row, column); });
    }
    if (codes_.empty())
      return;
    const Index before = result.codes;
    Index first = 0;
    const Index begin = column * grid_.block_length;
    const Index count = std::min(grid_.block_length, grid_.length - begin);
    for (; row < end_row; ++row) {
      const Index start = row * grid_.length + begin;
      if (__builtin_memcmp(codes(actual_side) + start, codes(expected_side) + start, count) != 0)
        for (Index at = start; at < start + count; ++at)
          if (is_mismatch(at, own, actual.zero_point(row, column)) && result.codes++ == before)
            first = at;
    }
    if (result.codes == before)
      return;
    ++blocks_with_other_codes_;
    list(number, [&] {
      const auto text = [&](Side side) { return detail::number_text(model_.format.element, codes(side) + first); };
      return detail::message(
          "{} codes, the first at {}: {}, expected {}",
          {result.codes - before, index_of(first, model_.shape), text(actual_side), text(expected_side)});
    });
  }

  bool is_mismatch(Index at, double scale, int zero_point) {
    const std::uint8_t own = codes(actual_side)[at];
    const std::uint8_t other = codes(expected_side)[at];
    if (own == other)
      return false;
    const bool is_tie =
        codes_.size() > higher_side && std::pair{std::min(own, other), std::max(own, other)} ==
                                           std::pair{std::min(codes(lower_side)[at], codes(higher_side)[at]),
                                                     std::max(codes(lower_side)[at], codes(higher_side)[at])};
    if (is_tie || is_near_tie(at, scale, zero_point)) {
      ++result.ties;
      return false;
    }
    detail::visit_data_type(model_.format.element, [&]<class T>(T) {
      if constexpr (sizeof(T) == 1 && !std::same_as<T, bool>)
        most_steps_ = std::max(most_steps_, ulp_distance(std::bit_cast<T>(own), std::bit_cast<T>(other)));
    });
    return true;
  }

  void list(Index number, const auto& describe) {
    if (result.first_blocks.size() == listed_mismatches)
      return;
    result.first_blocks.push_back(index_of(number, grid_.block_counts(model_)));
    listed_ += detail::message("  block {}: {}\n", {result.first_blocks.back(), describe()});
  }

  void note_padding(const char* part, Index dirty_bytes) {
    if (dirty_bytes > 0)
      faults_ += detail::message("{} bytes in the padding of {} are not zero\n", {dirty_bytes, part});
  }

  void conclude(float global_scale) {
    const bool has_other_global_scale =
        global_scale != model_.global_scale && !are_near(global_scale, model_.global_scale);
    result.passed = result.scales == 0 && result.codes == 0 && faults_.empty() && !has_other_global_scale;
    std::string& report = result.report;
    const Index blocks = detail::element_count(grid_.block_counts(model_));
    if (result.passed)
      report = detail::message("all {} blocks have the same scales and codes\n", {blocks});
    else
      report = detail::message("of {} blocks, {} have other scales, and {} more have {} other codes\n{}",
                               {blocks, result.scales, blocks_with_other_codes_, result.codes, listed_});
    if (has_other_global_scale)
      report += detail::message("the global scale is {}, expected {}\n", {global_scale, model_.global_scale});
    report += faults_;
    if (near_scales_ > 0)
      report += detail::message("{} scales that differ in their last bits were accepted\n", {near_scales_});
    if (result.scales > 0 && are_twofold_)
      report += "each of those scales is half or twice the expected one, as under another ScaleRule\n";
    if (result.codes > 0 && most_steps_ == 0)
      report += "those codes differ only in the sign of zero\n";
    if (result.codes > 0 && most_steps_ == 1)
      report += "each of those codes is next to the expected one, as under another rounding. To accept ties, give "
                "EitherTie\n";
    if (result.ties > 0)
      report += detail::message("{} codes on the other side of a tie were accepted\n", {result.ties});
  }

  const DynamicQuantized& model_;
  detail::BlockGrid grid_;
  std::vector<DynamicTensor> codes_; ///< By `Side`. None if they are all the same.
  std::string listed_;
  std::string faults_;
  bool allows_other_formulas_;
  std::optional<DynamicTensor> source_; ///< As `float`, in the order of the codes.
  Index near_scales_ = 0;
  Index blocks_with_other_codes_ = 0;
  bool are_twofold_ = true;
  std::uint64_t most_steps_ = 0;
};

std::string meaning_of(const DynamicQuantized& quantized) {
  const QuantFormat<void>& format = quantized.format;
  const detail::BlockGrid grid{quantized};
  return detail::message("the shape {} of {}{} in blocks of {} x {} along axis {}, with scales of {}{}",
                         {quantized.shape, to_string(format.element),
                          format.fraction_bits > 0 ? detail::message(" over {}", {1 << format.fraction_bits}) : "",
                          grid.block_rows.divisor(), grid.block_length, quantized.axis,
                          to_string(quantized.scales.type.value()),
                          format.rule == ScaleRule::min_max ? " and zero points" : ""});
}

} // namespace

BlockDifferences detail::compare_blocks(detail::DynamicExecutor executor, const DynamicQuantized& actual,
                                        const DynamicQuantized& expected, const std::optional<DynamicView>& source,
                                        bool by_bits) {
  const std::string actual_meaning = meaning_of(actual);
  const std::string expected_meaning = meaning_of(expected);
  check(actual_meaning == expected_meaning,
        "compare: the actual tensor has {}, and the expected one {}. To compare their values, give a Tolerance",
        actual_meaning, expected_meaning);
  if (source)
    check(source->shape == expected.shape, "compare: EitherTie has the shape {}, and not {}", source->shape,
          expected.shape);
  if (!executor.is_cpu())
    detail::check_no_pending_error("compare");
  const detail::ExecutorScope scope{executor};
  return BlockComparer{executor, actual, expected, source, by_bits}.result;
}

} // namespace weft
