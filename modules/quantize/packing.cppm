// Packed storage is a tensor of bytes. It has no elements to assign to, since neighbours in one byte would race.
export module weft.quantize:packing;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :dynamic;
import :format;

namespace weft {

/// A number of four or six bits.
template <class T>
concept Packable = detail::CoreNumber<T> && detail::value_bits<detail::ValueOf<T>> < 8;

} // namespace weft

export namespace weft {

/// Returns the bytes of a tensor's elements, packed along an axis. A row ends with zeros up to a whole byte.
template <TensorLike X>
  requires Packable<detail::ElementOf<const X>>
[[nodiscard]] auto pack(const Executor auto& executor, const X& tensor, Packing packing = Packing::low_first,
                        Index axis = -1) {
  constexpr std::size_t rank = detail::tensor_rank<const X>;
  const detail::DynamicView elements = detail::dynamic_view(tensor.view());
  const std::size_t along = detail::axis_position("pack", axis, rank);
  const detail::ExecutorScope scope{executor};
  Tensor<std::uint8_t, rank, detail::SpaceOf<const X>> bytes{
      detail::layout_of<rank>(detail::plan_packed(elements.type.value(), elements.shape, packing, along))};
  detail::prepare(executor, tensor, bytes);
  detail::pack_view(executor, elements, detail::dynamic_view(bytes.view()), packing, along);
  return bytes;
}

template <TensorLike X>
[[nodiscard]] auto pack(const X& tensor, Packing packing = Packing::low_first, Index axis = -1) {
  return pack(detail::executor_for(tensor), tensor, packing, axis);
}

/// The inverse of `pack`, for elements of a shape. The bytes may come as wider integers.
template <Packable T, detail::NumberTensor X>
  requires IntegerNumber<detail::ElementOf<const X>>
[[nodiscard]] auto unpack(const Executor auto& executor, const X& bytes,
                          const Extent<detail::tensor_rank<const X>>& shape, Packing packing = Packing::low_first,
                          Index axis = -1) {
  constexpr std::size_t rank = detail::tensor_rank<const X>;
  const std::size_t along = detail::axis_position("unpack", axis, rank);
  const detail::DynamicView given = detail::adopt_codes(
      detail::plan_packed(data_type_of<T>, {shape.data(), rank}, packing, along), detail::dynamic_view(bytes.view()));
  const detail::ExecutorScope scope{executor};
  Tensor<T, rank, detail::SpaceOf<const X>> elements{shape};
  detail::prepare(executor, bytes, elements);
  detail::unpack_view(executor, given, detail::dynamic_view(elements.view()), packing, along);
  return elements;
}

template <Packable T, detail::NumberTensor X>
[[nodiscard]] auto unpack(const X& bytes, const Extent<detail::tensor_rank<const X>>& shape,
                          Packing packing = Packing::low_first, Index axis = -1) {
  return unpack<T>(detail::executor_for(bytes), bytes, shape, packing, axis);
}

} // namespace weft
