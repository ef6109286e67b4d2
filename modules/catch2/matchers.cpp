module weft.catch2;
import weft.prelude.standard;
import weft.kernel;

namespace weft {

bool starts_with_poison(const detail::DynamicView& tensor) {
  if (!tensor.type || tensor.numel() == 0)
    return false;
  const detail::DynamicView first = tensor.as_strided({}, {});
  const detail::DynamicTensor copy{first, detail::SpaceKind::host};
  const StreamRef stream = current_stream();
  const detail::DynamicExecutor reader = detail::executor_to_read(first, stream);
  detail::copy_view(reader, first, copy.view());
  detail::wait_for(reader);

  bool is_poison = false;
  detail::visit_data_type(detail::real_type_of(*tensor.type), [&]<class T>(T) {
    if constexpr (FloatNumber<T> && sizeof(T) >= 2) {
      const auto bits_of = [](T value) {
        std::uint64_t bits = 0;
        __builtin_memcpy(&bits, &value, sizeof value);
        return bits;
      };
      // A CPU makes NaNs of either sign with an empty payload, and a GPU may make a positive one with a full payload.
      constexpr std::uint64_t magnitude = ~std::uint64_t{0} >> (65 - 8 * sizeof(T));
      const T value = *copy.view().data<T>();
      is_poison = __builtin_isnan(convert<double>(value)) && bits_of(value) != magnitude &&
                  (bits_of(value) & magnitude) != (bits_of(std::numeric_limits<T>::quiet_NaN()) & magnitude);
    }
  });
  return is_poison;
}

} // namespace weft
