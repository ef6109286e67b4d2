module weft.quantize;
import weft.prelude.standard;
import weft.kernel;
import :rows;

namespace weft {
namespace {

/// Returns the elements from each row to the next, if that is the same for all.
std::optional<Index> row_stride(const detail::DynamicView& view) {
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
  constexpr Index long_row = 128;
  const Index step = view_.shape.back() > 1 ? view_.strides.back() : 1;
  const bool fits = step == 1 ? stride && (spacing != Spacing::gapless || stride == view_.shape.back())
                              : spacing == Spacing::even_or_across && stride == 1 && view_.shape.back() >= long_row;
  if (is_within_reach && view_.type == type && fits) {
    memory_ = {view_.address, stride.value_or(0) * bytes, step * bytes};
    return;
  }
  copy_.emplace(detail::DynamicView{0, bytes, type, view_.space, view_.shape, {}}, detail::scratch_space(executor));
  memory_ = {copy_->view().address, view_.shape.back() * bytes, bytes};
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
