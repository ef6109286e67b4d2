export module weft.quantize:quantized;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :dynamic;
import :format;

export namespace weft {

namespace detail {

/// The base that makes a class `Quantized`.
struct QuantizedTag {};

/// What a `QuantizedTensor` and a `QuantizedView` both tell.
template <class Scale, std::size_t Rank, MemorySpace InSpace>
class QuantizedBase : public QuantizedTag {
public:
  using Space = InSpace;
  using scale_type = Scale;
  static constexpr std::size_t rank = Rank;
  static_assert(Rank > 0, "a quantized tensor needs an axis");

  /// Returns that of the values.
  [[nodiscard]] const Extent<Rank>& shape() const { return shape_; }
  [[nodiscard]] Index axis() const { return static_cast<Index>(parts_.axis); }
  [[nodiscard]] QuantFormat<Scale> format() const { return parts_.format.template with_scales<Scale>(); }

  /// Returns 1 unless the rule is `two_level`.
  [[nodiscard]] float global_scale() const { return parts_.global_scale; }

protected:
  QuantizedBase(const QuantFormat<Scale>& format, const Extent<Rank>& shape, const QuantOptions& options)
      : shape_{shape}, parts_{plan_quantized(format.template with_scales<void>(), data_type_of<Scale>,
                                             {shape.data(), Rank}, options)} {
    check(options.global_scale || format.rule != ScaleRule::two_level,
          "the rule two_level needs the global scale in its QuantOptions");
  }

  Extent<Rank> shape_;
  DynamicQuantized parts_;
};

/// A `QuantizedTensor` or a `QuantizedView`.
template <class X>
concept Quantized = std::derived_from<X, QuantizedTag>;

/// Returns the parts, having told their owner about the executor.
struct QuantizedAccess {
  template <Quantized X, Executor E>
  static DynamicQuantized parts(const E& executor, const X& quantized) {
    if constexpr (std::same_as<E, Cpu>)
      require_access<typename X::Space, Cpu>();
    return quantized.parts_for(executor);
  }

  template <class Owner>
  static Owner unwritten(const auto&... arguments) {
    return Owner{typename Owner::Unwritten{}, arguments...};
  }
};

} // namespace detail

/// Owns the codes and the scales of a tensor in a block-scaled format.
template <class Scale, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class QuantizedTensor : public detail::QuantizedBase<Scale, Rank, InSpace> {
public:
  /// For a kernel to write. Every bit starts set, so the scales are NaN.
  QuantizedTensor(const QuantFormat<Scale>& format, const Extent<Rank>& shape, const QuantOptions& options = {})
      : QuantizedTensor{Unwritten{}, format, shape, options} {
    const auto executor = detail::default_executor<InSpace>();
    detail::set_all_bits(executor, parts_for(executor));
  }

  /// Returns the bytes, as a kernel reads them.
  [[nodiscard]] Tensor<std::uint8_t, Rank, InSpace>& codes() & { return codes_; }
  [[nodiscard]] const Tensor<std::uint8_t, Rank, InSpace>& codes() const& { return codes_; }
  [[nodiscard]] Tensor<std::uint8_t, Rank, InSpace> codes() && { return std::move(codes_); }

  /// Returns one for each block. Swizzled ones are packed matrices of rows and blocks, with their padding, in which
  /// only the order counts.
  [[nodiscard]] Tensor<Scale, Rank, InSpace>& scales() & { return scales_; }
  [[nodiscard]] const Tensor<Scale, Rank, InSpace>& scales() const& { return scales_; }
  [[nodiscard]] Tensor<Scale, Rank, InSpace> scales() && { return std::move(scales_); }

  /// Returns a byte for each block under the rule `min_max`, and else an empty tensor.
  [[nodiscard]] Tensor<std::uint8_t, Rank, InSpace>& zero_points() & { return zero_points_; }
  [[nodiscard]] const Tensor<std::uint8_t, Rank, InSpace>& zero_points() const& { return zero_points_; }
  [[nodiscard]] Tensor<std::uint8_t, Rank, InSpace> zero_points() && { return std::move(zero_points_); }

private:
  friend detail::QuantizedAccess;
  struct Unwritten {};

  QuantizedTensor(Unwritten, const QuantFormat<Scale>& format, const Extent<Rank>& shape, const QuantOptions& options)
      : detail::QuantizedBase<Scale, Rank, InSpace>{format, shape, options},
        codes_{detail::layout_of<Rank>(this->parts_.codes)}, scales_{detail::layout_of<Rank>(this->parts_.scales)},
        zero_points_{detail::layout_of<Rank>(this->parts_.zero_points)} {}

  [[nodiscard]] detail::DynamicQuantized parts_for(const Executor auto& executor) const {
    detail::DynamicQuantized parts = this->parts_;
    std::optional<detail::DynamicView> zeros;
    if (parts.format.rule == ScaleRule::min_max)
      zeros = detail::dynamic_view(zero_points_.view());
    detail::adopt_parts(parts, detail::dynamic_view(codes_.view()), detail::dynamic_view(scales_.view()), zeros);
    detail::declare(executor, codes_, scales_, zero_points_);
    return parts;
  }

  Tensor<std::uint8_t, Rank, InSpace> codes_;
  Tensor<Scale, Rank, InSpace> scales_;
  Tensor<std::uint8_t, Rank, InSpace> zero_points_;
};

/// Borrows codes and scales of your own. `quantized_view` makes one.
template <class Scale, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class QuantizedView : public detail::QuantizedBase<Scale, Rank, InSpace> {
public:
  QuantizedView(const QuantFormat<Scale>& format, const Extent<Rank>& shape, const QuantOptions& options,
                const detail::DynamicView& codes, const detail::DynamicView& scales,
                const std::optional<detail::DynamicView>& zero_points)
      : detail::QuantizedBase<Scale, Rank, InSpace>{format, shape, options} {
    detail::adopt_parts(this->parts_, codes, scales, zero_points);
  }

private:
  friend detail::QuantizedAccess;

  [[nodiscard]] detail::DynamicQuantized parts_for(const Executor auto& /*executor*/) const { return this->parts_; }
};

} // namespace weft

namespace weft {

/// A part of a quantized tensor, in the space of its codes.
template <class X, class Codes>
concept PartBeside = detail::Viewable<X> && detail::NamedNumber<detail::ElementOf<X>> &&
                     std::same_as<detail::SpaceOf<X>, detail::SpaceOf<Codes>>;

} // namespace weft

export namespace weft {

/// Views your own codes and scales as values of a shape. Each part has the shape that a `QuantizedTensor`'s would, and
/// any strides. Codes may come as wider integers, and scales of a byte as `std::uint8_t`.
template <class Scale, std::size_t Rank, detail::Viewable Codes, PartBeside<Codes> Scales>
  requires(PartBeside<Codes, Codes> && detail::tensor_rank<Codes> == Rank)
[[nodiscard]] auto quantized_view(const QuantFormat<Scale>& format, const Extent<Rank>& shape, Codes&& codes,
                                  Scales&& scales, const QuantOptions& options = {}) {
  return QuantizedView<Scale, Rank, detail::SpaceOf<Codes>>{
      format, shape, options, detail::dynamic_view(codes.view()), detail::dynamic_view(scales.view()), std::nullopt};
}

/// The same with zero points, a byte for each block.
template <class Scale, std::size_t Rank, detail::Viewable Codes, PartBeside<Codes> Scales, PartBeside<Codes> ZeroPoints>
  requires(PartBeside<Codes, Codes> && detail::tensor_rank<Codes> == Rank)
[[nodiscard]] auto quantized_view(const QuantFormat<Scale>& format, const Extent<Rank>& shape, Codes&& codes,
                                  Scales&& scales, ZeroPoints&& zero_points, const QuantOptions& options = {}) {
  return QuantizedView<Scale, Rank, detail::SpaceOf<Codes>>{format,
                                                            shape,
                                                            options,
                                                            detail::dynamic_view(codes.view()),
                                                            detail::dynamic_view(scales.view()),
                                                            detail::dynamic_view(zero_points.view())};
}

/// Returns a view with two axes swapped. They must be the last two, and one of them the quantized axis.
template <class X>
  requires detail::Quantized<std::remove_cvref_t<X>>
[[nodiscard]] auto transpose(X&& quantized, Index first_axis, Index second_axis) {
  using Plain = std::remove_cvref_t<X>;
  constexpr std::size_t rank = Plain::rank;
  static_assert(rank >= 2, "transpose needs two axes");
  static_assert(
      std::is_lvalue_reference_v<X> || !requires { quantized.codes(); }, "a view of a temporary would dangle");
  check(detail::axis_position("transpose", first_axis, rank) + detail::axis_position("transpose", second_axis, rank) ==
            2 * rank - 3,
        "transpose: a quantized tensor can swap only its last two axes, not {} and {}", first_axis, second_axis);
  const detail::DynamicQuantized parts =
      detail::transposed(detail::QuantizedAccess::parts(detail::default_executor<typename Plain::Space>(), quantized));
  Extent<rank> shape = quantized.shape();
  std::swap(shape[rank - 2], shape[rank - 1]);
  const QuantFormat format = quantized.format();
  const QuantOptions options{static_cast<Index>(parts.axis),
                             format.rule == ScaleRule::two_level ? std::optional{parts.global_scale} : std::nullopt};
  return QuantizedView<typename Plain::scale_type, rank, typename Plain::Space>{
      format,      shape,        options,
      parts.codes, parts.scales, format.rule == ScaleRule::min_max ? std::optional{parts.zero_points} : std::nullopt};
}

template <class X>
  requires(detail::Quantized<std::remove_cvref_t<X>> && std::remove_cvref_t<X>::rank == 2)
[[nodiscard]] auto transpose(X&& quantized) {
  return transpose(std::forward<X>(quantized), 0, 1);
}

/// Returns a tensor's values in a format, in the same space, with the same bits on every platform.
/// The values are first rounded to `float`.
template <Executor E, detail::RealTensor X, class Scale>
[[nodiscard]] auto quantize(const E& executor, const X& tensor, const QuantFormat<Scale>& format,
                            QuantOptions options = {}) {
  constexpr std::size_t rank = detail::tensor_rank<const X>;
  const detail::ExecutorScope scope{executor};
  const Extent<rank> shape = tensor.view().shape();
  if constexpr (!detail::CoreNumber<detail::ElementOf<const X>>) {
    Tensor<float, rank, detail::SpaceOf<const X>> floats{shape};
    copy_tensor(executor, tensor, floats);
    return quantize(executor, floats, format, options);
  } else {
    detail::prepare(executor, tensor);
    const detail::DynamicView values = detail::dynamic_view(tensor.view());
    if (format.rule == ScaleRule::two_level && !options.global_scale)
      options.global_scale = detail::find_global_scale(
          executor, values,
          detail::plan_quantized(format.template with_scales<void>(), data_type_of<Scale>, values.shape, options));
    auto result = detail::QuantizedAccess::unwritten<QuantizedTensor<Scale, rank, detail::SpaceOf<const X>>>(
        format, shape, options);
    detail::quantize_view(executor, values, detail::QuantizedAccess::parts(executor, result));
    return result;
  }
}

template <detail::RealTensor X, class Scale>
[[nodiscard]] auto quantize(const X& tensor, const QuantFormat<Scale>& format, const QuantOptions& options = {}) {
  return quantize(detail::executor_for(tensor), tensor, format, options);
}

/// Writes the values that the codes and scales stand for. Each is computed in `float`, and then converted.
template <Executor E, detail::Quantized Source, WritableTensor Destination>
  requires(Number<detail::ElementOf<Destination>> && detail::tensor_rank<Destination> == Source::rank)
void copy_tensor(const E& executor, const Source& source, Destination&& destination) {
  using To = detail::ElementOf<Destination>;
  if constexpr (!detail::CoreNumber<To> || detail::Saturating<To>) {
    const detail::ExecutorScope scope{executor};
    Tensor<float, Source::rank, detail::ScratchSpace<E>> floats{source.shape()};
    copy_tensor(executor, source, floats);
    copy_tensor(executor, floats, destination);
  } else {
    if constexpr (std::same_as<E, Cpu>)
      detail::prepare(executor, destination);
    else
      detail::declare(executor, destination);
    detail::restore_view(executor, detail::QuantizedAccess::parts(executor, source),
                         detail::dynamic_view(destination.view()));
  }
}

template <detail::Quantized Source, WritableTensor Destination>
void copy_tensor(const Source& source, Destination&& destination) {
  copy_tensor(detail::executor_between<typename Source::Space, detail::SpaceOf<Destination>>(), source, destination);
}

namespace detail {

/// Returns the values, in memory of the executor.
template <Executor E, Quantized X>
[[nodiscard]] auto restored(const E& executor, const X& quantized) {
  const ExecutorScope scope{executor};
  Tensor<float, X::rank, ScratchSpace<E>> values{quantized.shape()};
  copy_tensor(executor, quantized, values);
  return values;
}

} // namespace detail
} // namespace weft
