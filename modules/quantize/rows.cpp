module weft.quantize;
import weft.prelude.standard;
import weft.kernel;
import :rows;

namespace weft {
namespace {

/// Returns the elements from each row to the next, if that is the same for all.
std::optional<Index> row_stride(const detail::DynamicView& view) {
  if (view.shape.back() > 1 && view.strides.back() != 1)
    return std::nullopt;
  std::optional<Index> stride;
  Index rows = 1;
  for (std::size_t axis = view.rank() - 1; axis-- > 0; rows *= view.shape[axis]) {
    if (view.shape[axis] == 1)
      continue;
    if (stride && view.strides[axis] != *stride * rows)
      return std::nullopt;
    stride = stride.value_or(view.strides[axis]);
  }
  return stride.value_or(view.shape.back());
}

} // namespace

Rows::Rows(detail::DynamicExecutor executor, detail::DynamicView view, DataType type, Spacing spacing)
    : executor_{executor}, view_{std::move(view)} {
  const std::optional<Index> stride = row_stride(view_);
  const auto bytes = static_cast<Index>(size_of(type));
  const bool is_within_reach = executor.is_cpu() || view_.space != detail::SpaceKind::host;
  if (is_within_reach && view_.type == type && stride && (spacing == Spacing::even || stride == view_.shape.back())) {
    memory_ = {view_.address, *stride * bytes};
    return;
  }
  copy_.emplace(detail::DynamicView{0, bytes, type, view_.space, view_.shape, {}}, detail::scratch_space(executor));
  memory_ = {copy_->view().address, view_.shape.back() * bytes};
}

void set_bytes(detail::DynamicExecutor executor, Index address, detail::SpaceKind space, Index count,
               std::uint8_t value) {
  if (count == 0)
    return;
  if (!executor.is_cpu())
    detail::fill_bytes(executor.stream(), reinterpret_cast<void*>(address), space, count, value);
  else
    detail::fill_bytes(Cpu{}, reinterpret_cast<void*>(address), count, value);
}

const RowMemory& Rows::read() const {
  if (copy_)
    detail::copy_view(executor_, view_, copy_->view());
  return memory_;
}

void Rows::write_back() const {
  if (copy_)
    detail::copy_view(executor_, copy_->view(), view_);
}

} // namespace weft
