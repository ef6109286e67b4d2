// Checks formats and parts, and says where the codes and the scales lie.
module weft.quantize;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :rows;

namespace weft::detail {
namespace {

bool is_any_of(DataType type, std::initializer_list<DataType> types) {
  return ranges::find(types, type) != types.end();
}

void check_format(const QuantFormat<void>& format, DataType scale_type) {
  using enum DataType;
  const std::string element = to_string(format.element);
  check(size_of(format.element) == 1 && !is_any_of(format.element, {boolean, float8_e8m0}),
        "QuantFormat: the element must be a signed float or an integer of at most 8 bits, not {}", element);
  check(format.block.rows >= 0 && format.block.length >= 0, "QuantFormat: there are no blocks of {} x {}",
        format.block.rows, format.block.length);
  check(format.rule <= ScaleRule::min_max && format.scale_layout <= ScaleLayout::amd &&
            format.ties <= Ties::away_from_zero,
        "QuantFormat: its rule, scale layout or ties is none that weft has");
  const bool takes_powers = format.rule <= ScaleRule::even;
  check(is_any_of(scale_type, {bfloat16, float32}) ||
            (takes_powers ? scale_type == float8_e8m0 : is_any_of(scale_type, {float8_e4m3, float16})),
        "QuantFormat: scales of {} do not suit a rule that {} powers of two", to_string(scale_type),
        takes_powers ? "takes" : "does not take");
  check(format.rule != ScaleRule::two_level || scale_type == float8_e4m3,
        "QuantFormat: the rule two_level needs scales of float8_e4m3fn, not {}", to_string(scale_type));
  check(format.rule != ScaleRule::symmetric || is_integer(format.element),
        "QuantFormat: the rule symmetric is for integers, not {}", element);
  check(format.rule != ScaleRule::min_max ||
            (is_any_of(format.element, {uint4, uint8}) && format.scale_layout == ScaleLayout::plain),
        "QuantFormat: the rule min_max needs uint4 or uint8, and plain scales");
  check(format.fraction_bits == 0 ||
            (is_integer(format.element) && format.rule < ScaleRule::symmetric && format.fraction_bits > 0 &&
             format.fraction_bits < packed_bits(format.element) - 1),
        "QuantFormat: {} cannot have {} fraction bits under this rule", element, format.fraction_bits);
  for (const float least : {format.least_range, format.least_scale})
    check(least >= 0 && !is_infinite(least) && (least == 0 || !takes_powers),
          "QuantFormat: a least range or scale of {} does not suit this rule", least);
}

bool has_rows_fastest(Packing packing) { return packing == Packing::gptq || packing == Packing::awq; }

/// Returns a view without gaps. One axis is the fastest, and the others keep their order.
DynamicView packed_along(DataType type, const std::vector<Index>& shape, std::size_t fastest) {
  DynamicView view = packed_model(shape, type);
  const std::vector<Index> strides = packed_strides(with_axis_last(view, fastest).shape);
  for (const std::size_t axis : ranges::views::indices(shape.size()))
    view.strides[axis] = axis == fastest ? 1 : strides[axis < fastest ? axis : axis - 1];
  return view;
}

DynamicView plan_scales(const DynamicQuantized& quantized, DataType type) {
  const BlockGrid grid{quantized};
  std::vector<Index> shape = grid.block_counts(quantized);
  const std::size_t axis = quantized.axis;
  if (grid.layout == ScaleLayout::plain)
    return packed_along(type, shape,
                        has_rows_fastest(quantized.format.packing) ? row_axis_beside(axis, shape.size()) : axis);
  check(shape.size() > 1, "QuantFormat: swizzled scales need a tensor of two axes or more");
  shape.erase(shape.begin() + static_cast<Index>(axis));
  shape.back() = grid.scale_rows;
  shape.push_back(grid.scale_columns);
  return packed_along(type, shape, shape.size() - 1);
}

bool is_one_run(const DynamicView& view) {
  return ranges::all_of(view.strides, [](Index stride) { return stride >= 0; }) &&
         offsets_are_contiguous<max_long_axes>(view.shape.data(), view.strides.data(), view.rank());
}

/// Returns the length and the stride of each axis that is not of length 1.
std::vector<std::pair<Index, Index>> long_axes(const DynamicView& view) {
  std::vector<std::pair<Index, Index>> axes;
  for (const auto [length, stride] : ranges::views::zip(view.shape, view.strides))
    if (length != 1)
      axes.emplace_back(length, stride);
  return axes;
}

/// Axes of length 1 may be left out, and swizzled scales may come in any shape.
DynamicView adopt_scales(const char* part, DynamicView planned, const DynamicView& given, ScaleLayout layout) {
  const bool are_bytes = planned.element_bytes == 1 && given.type == DataType::uint8;
  check(given.type == planned.type || are_bytes || (planned.type == DataType::uint8 && given.type == DataType::uint4),
        "quantized_view: the {} must be of {}, not {}", part, to_string(planned.type.value()),
        to_string(given.type.value()));
  if (layout == ScaleLayout::plain) {
    const auto axes = long_axes(given);
    constexpr auto length_of = &std::pair<Index, Index>::first;
    check(ranges::equal(axes, long_axes(planned), {}, length_of, length_of),
          "quantized_view: the {} must have the shape {}, not {}", part, planned.shape, given.shape);
    for (std::size_t axis = 0, next = 0; axis < planned.rank(); ++axis)
      planned.strides[axis] = planned.shape[axis] == 1 ? 0 : axes[next++].second;
  } else {
    check(given.numel() == planned.numel() && (given.numel() == 0 || is_one_run(given)),
          "quantized_view: the {} must be {} elements without gaps, as in the shape {}, not {}:{}", part,
          planned.numel(), planned.shape, given.shape, given.strides);
  }
  planned.address = given.address;
  planned.space = given.space;
  return planned;
}

} // namespace

DynamicView plan_packed(DataType element, std::span<const Index> shape, Packing packing, std::size_t axis) {
  const int bits = packed_bits(element);
  check(ranges::all_of(shape, [](Index length) { return length >= 0; }), "there is no tensor of the shape {}", shape);
  check(packing <= Packing::low_first || (packing <= Packing::awq && bits == 4),
        "Packing: only bytes and low_first suit {}, which has {} bits", to_string(element), bits);
  std::vector<Index> lengths(shape.begin(), shape.end());
  if (!has_rows_fastest(packing)) {
    lengths[axis] = ceil_div(checked_multiply(lengths[axis], packing == Packing::bytes ? 8 : bits), 8);
    return packed_along(DataType::uint8, lengths, axis);
  }
  check(shape.size() > 1, "Packing: gptq and awq need a tensor of two axes or more");
  const std::size_t rows = row_axis_beside(axis, shape.size());
  const std::size_t in_words = packing == Packing::gptq ? axis : rows;
  check(shape[in_words] % 8 == 0, "Packing: axis {} of the shape {} does not fill words of eight codes", in_words,
        shape);
  lengths[in_words] /= 8;
  lengths[rows] = checked_multiply(lengths[rows], 4);
  return packed_along(DataType::uint8, lengths, rows);
}

DynamicQuantized plan_quantized(const QuantFormat<void>& format, DataType scale_type, std::span<const Index> shape,
                                const QuantOptions& options) {
  check_format(format, scale_type);
  const float global_scale = options.global_scale.value_or(1);
  check(global_scale > 0 && !is_infinite(global_scale), "QuantOptions: the global scale {} is not a positive number",
        global_scale);
  check(!options.global_scale || format.rule == ScaleRule::two_level,
        "QuantOptions: only the rule two_level has a global scale");
  const std::size_t axis = axis_position("quantize", options.axis, shape.size());
  DynamicQuantized planned{format,
                           {shape.begin(), shape.end()},
                           axis,
                           global_scale,
                           plan_packed(format.element, shape, format.packing, axis),
                           {},
                           {}};
  planned.scales = plan_scales(planned, scale_type);
  planned.zero_points = format.rule == ScaleRule::min_max
                            ? plan_scales(planned, DataType::uint8)
                            : packed_along(DataType::uint8, std::vector<Index>(shape.size()), axis);
  return planned;
}

DynamicView adopt_codes(const DynamicView& planned, const DynamicView& given) {
  DynamicView bytes = given;
  bytes.type = DataType::uint8;
  bytes.element_bytes = 1;
  if (const Index word = given.element_bytes; word > 1) {
    const auto is_fastest = [&](std::size_t axis) { return planned.strides[axis] == 1 && planned.shape[axis] > 1; };
    std::size_t fastest = 0;
    while (fastest + 1 < planned.rank() && !is_fastest(fastest))
      ++fastest;
    check(is_integer(given.type.value()) && (given.shape[fastest] <= 1 || given.strides[fastest] == 1),
          "codes in words must be integers that are neighbours along axis {}", fastest);
    for (Index& stride : bytes.strides)
      stride *= word;
    bytes.shape[fastest] *= word;
    bytes.strides[fastest] = 1;
  }
  check(bytes.shape == planned.shape, "the codes must have the shape {} in bytes, not {}", planned.shape, bytes.shape);
  return bytes;
}

void adopt_parts(DynamicQuantized& planned, const DynamicView& codes, const DynamicView& scales,
                 const std::optional<DynamicView>& zero_points) {
  const QuantFormat<void>& format = planned.format;
  check(zero_points.has_value() == (format.rule == ScaleRule::min_max),
        "quantized_view: the rule min_max needs zero points, and no other rule has any");
  const DataType type = codes.type.value();
  check((is_integer(type) && packed_bits(type) >= 8) || type == format.element,
        "quantized_view: the codes are of {}, but the format's are of {}", to_string(type), to_string(format.element));
  check(packed_bits(type) >= 8 || format.packing == Packing::bytes,
        "quantized_view: codes of {} take a byte each, so the format needs Packing::bytes", to_string(type));
  planned.codes = adopt_codes(planned.codes, codes);
  planned.scales = adopt_scales("scales", planned.scales, scales, format.scale_layout);
  if (zero_points)
    planned.zero_points = adopt_scales("zero points", planned.zero_points, *zero_points, ScaleLayout::plain);
}

DynamicQuantized transposed(DynamicQuantized quantized) {
  const std::size_t last = quantized.shape.size() - 1;
  check(quantized.axis + 1 >= last, "transpose: the quantized axis {} is not one of the last two", quantized.axis);
  const auto turn = [&](std::vector<Index>& each) { std::swap(each[last - 1], each[last]); };
  turn(quantized.shape);
  for (DynamicView* const part : {&quantized.codes, &quantized.scales, &quantized.zero_points})
    if (part != &quantized.scales || quantized.format.scale_layout == ScaleLayout::plain) {
      turn(part->shape);
      turn(part->strides);
    }
  quantized.axis = row_axis_beside(quantized.axis, last + 1);
  return quantized;
}

void set_all_bits(DynamicExecutor executor, const DynamicQuantized& quantized) {
  for (const DynamicView& part : {quantized.codes, quantized.scales, quantized.zero_points})
    set_bytes(executor, part.address, part.space, part.numel() * part.element_bytes, 0xff);
}

DynamicView with_axis_last(DynamicView view, std::size_t axis) {
  for (std::vector<Index>* const each : {&view.shape, &view.strides}) {
    each->push_back((*each)[axis]);
    each->erase(each->begin() + static_cast<Index>(axis));
  }
  return view;
}

UnpackedCodes::UnpackedCodes(const DynamicQuantized& quantized, SpaceKind space)
    : memory_{static_cast<std::size_t>(element_count(quantized.shape)), space},
      view_{packed_along(quantized.format.element, quantized.shape, quantized.axis)} {
  view_.address = memory_.view().address;
  view_.space = space;
}

} // namespace weft::detail
