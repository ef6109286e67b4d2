module;
#include <dlpack/dlpack.h>
module weft.io;
import weft.prelude.standard;

namespace weft {
namespace {

using detail::SpaceKind;

constexpr std::uint64_t byte_for_each = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;

DLDataType dlpack_type(DataType type) {
  DLDataTypeCode code = kDLFloat;
  detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (IntegerNumber<T>)
      code = std::same_as<T, bool> ? kDLBool : std::numeric_limits<T>::is_signed ? kDLInt : kDLUInt;
    else if constexpr (ComplexNumber<T>)
      code = kDLComplex;
  });
  for (const auto& [narrow, own_code] : {std::pair{DataType::bfloat16, kDLBfloat},
                                         {DataType::float8_e4m3, kDLFloat8_e4m3fn},
                                         {DataType::float8_e5m2, kDLFloat8_e5m2},
                                         {DataType::float8_e4m3_fnuz, kDLFloat8_e4m3fnuz},
                                         {DataType::float8_e5m2_fnuz, kDLFloat8_e5m2fnuz},
                                         {DataType::float8_e8m0, kDLFloat8_e8m0fnu},
                                         {DataType::float6_e2m3, kDLFloat6_e2m3fn},
                                         {DataType::float6_e3m2, kDLFloat6_e3m2fn},
                                         {DataType::float4_e2m1, kDLFloat4_e2m1fn}})
    code = type == narrow ? own_code : code;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(detail::packed_bits(type)), 1};
}

/// Turns a view of packed elements of under a byte into one of their bytes.
void count_in_bytes(detail::DynamicView& view, Index bits) {
  if (bits == 8 || view.numel() == 0)
    return;
  check(view.rank() > 0 && view.strides.back() == 1,
        "DlpackTensor: packed elements must be neighbours along the last axis");
  const auto in_bytes = [&](Index& count) {
    check(count * bits % 8 == 0, "DlpackTensor: rows of {} elements of {} bits do not end on a byte", count, bits);
    count = count * bits / 8;
  };
  in_bytes(view.shape.back());
  for (std::size_t axis = 0; axis + 1 < view.rank(); ++axis)
    if (view.shape[axis] > 1)
      in_bytes(view.strides[axis]);
}

struct Exported {
  DLManagedTensorVersioned tensor{}; // NOLINT(bugprone-invalid-enum-default-initialization): set at once
  std::vector<Index> shape;
  std::vector<Index> strides;
  std::shared_ptr<void> owner;
};

} // namespace

DLDevice detail::dlpack_device(SpaceKind space) {
  constexpr bool nvidia = Gpu::name == "nvidia";
  if (space == SpaceKind::host)
    return {kDLCPU, 0};
  if (Gpu::is_emulated)
    return space == SpaceKind::device ? DLDevice{kDLExtDev, current_device()} : DLDevice{kDLCPU, 0};
  if (space == SpaceKind::pinned)
    return {nvidia ? kDLCUDAHost : kDLROCMHost, 0};
  if (space == SpaceKind::managed && nvidia)
    return {kDLCUDAManaged, 0};
  return {nvidia ? kDLCUDA : kDLROCM, current_device()};
}

std::optional<DataType> detail::type_from_dlpack(DLDataType type) {
  for (std::size_t number = 0; number < data_type_count; ++number)
    if (const DLDataType own = dlpack_type(static_cast<DataType>(number));
        own.code == type.code && own.bits == type.bits)
      return static_cast<DataType>(number);
  return std::nullopt;
}

DLManagedTensorVersioned* detail::export_dlpack(const detail::DynamicView& view, bool read_only,
                                                std::shared_ptr<void> owner) {
  const DLDevice device = dlpack_device(view.space);
  auto* const exported = new Exported{.shape = view.shape, .strides = view.strides, .owner = std::move(owner)};
  exported->tensor = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<Exported*>(self->manager_ctx); },
      .flags = (read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
               (detail::packed_bits(view.type.value()) < 8 ? byte_for_each : 0),
      .dl_tensor = {view.data(), device, static_cast<std::int32_t>(view.rank()), dlpack_type(view.type.value()),
                    exported->shape.data(), exported->strides.data(), 0}};
  return &exported->tensor;
}

detail::DynamicView detail::read_dlpack(const DLManagedTensorVersioned* tensor, const detail::DynamicView& wanted,
                                        bool read_only) {
  check(tensor != nullptr, "DlpackTensor: the pointer is null");
  check(tensor->version.major == DLPACK_MAJOR_VERSION, "DlpackTensor: DLPack {} is not supported",
        tensor->version.major);
  const DLTensor& given = tensor->dl_tensor;
  const DLDataType type = dlpack_type(wanted.type.value());
  const bool is_packed = given.dtype.bits < 8 && (tensor->flags & byte_for_each) == 0;
  const bool wants_bytes = is_packed && wanted.type == DataType::uint8 && given.dtype.bits * given.dtype.lanes <= 8;
  check(!is_packed || type.bits >= 8,
        "DlpackTensor: the elements are packed. Ask for std::uint8_t, and unpack those bytes");
  check(wants_bytes || (given.dtype.code == type.code && given.dtype.bits == type.bits && given.dtype.lanes == 1),
        "DlpackTensor: wanted {}, but the elements have type code {}, {} bits and {} lanes",
        to_string(wanted.type.value()), given.dtype.code, given.dtype.bits, given.dtype.lanes);
  check(std::cmp_equal(given.ndim, wanted.rank()), "DlpackTensor: wanted rank {}, but the tensor has rank {}",
        wanted.rank(), given.ndim);
  const DLDevice device = dlpack_device(wanted.space);
  const bool pinned_as_host = wanted.space == SpaceKind::host &&
                              (given.device.device_type == kDLCUDAHost || given.device.device_type == kDLROCMHost);
  check(pinned_as_host ||
            (given.device.device_type == device.device_type && given.device.device_id == device.device_id),
        "DlpackTensor: wanted device type {} and number {}, but the tensor is on type {} and number {}",
        static_cast<int>(device.device_type), device.device_id, static_cast<int>(given.device.device_type),
        given.device.device_id);
  check(read_only || (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0,
        "DlpackTensor: the tensor is read-only; ask for const elements");

  detail::DynamicView view = wanted;
  view.address = reinterpret_cast<Index>(given.data) + static_cast<Index>(given.byte_offset);
  view.shape.assign(given.shape, given.shape + given.ndim);
  if (given.strides != nullptr)
    view.strides.assign(given.strides, given.strides + given.ndim);
  else
    view.strides = detail::packed_strides(view.shape); // what null means before DLPack 1.2
  if (wants_bytes)
    count_in_bytes(view, given.dtype.bits * given.dtype.lanes);
  return view;
}

std::unique_ptr<DLManagedTensorVersioned> detail::with_version(DLManagedTensor* tensor) {
  check(tensor != nullptr, "DlpackTensor: the pointer is null");
  const auto release = [](DLManagedTensorVersioned* self) {
    if (auto* const inner = static_cast<DLManagedTensor*>(self->manager_ctx); inner->deleter != nullptr)
      inner->deleter(inner);
    delete self;
  };
  return std::make_unique<DLManagedTensorVersioned>(DLPackVersion{1, 0}, tensor, release, 0U, tensor->dl_tensor);
}

} // namespace weft
