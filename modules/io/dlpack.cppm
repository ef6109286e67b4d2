module;
#include <dlpack/dlpack.h>
#if DLPACK_MAJOR_VERSION * 100 + DLPACK_MINOR_VERSION < 101
#error "weft needs the header of DLPack 1.1 or later, which has the 8-bit floats"
#endif
export module weft.io:dlpack;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

export namespace weft::detail {

DLManagedTensorVersioned* export_dlpack(const DynamicView& view, bool read_only, std::shared_ptr<void> owner);

/// Returns the view of a tensor. Throws unless it has the type, the rank and the space of `wanted`.
DynamicView read_dlpack(const DLManagedTensorVersioned* tensor, const DynamicView& wanted, bool read_only);

/// Returns none if weft has no such type. The lanes play no part.
std::optional<DataType> type_from_dlpack(DLDataType type);

DLDevice dlpack_device(SpaceKind space);

/// Wraps the struct of DLPack before 1.0. The wrapper's deleter frees both.
std::unique_ptr<DLManagedTensorVersioned> with_version(DLManagedTensor* tensor);

} // namespace weft::detail

export namespace weft {

/// Hands a tensor over without a copy: the consumer's call of the deleter frees it. DLPack
/// carries no stream, so the current one is synchronized first. The memory must be on the current device.
template <detail::NamedNumber T, std::size_t Rank, class Space>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Tensor<T, Rank, Space>&& tensor) {
  detail::wait_for(detail::executor_for(tensor));
  const auto owner = std::make_shared<Tensor<T, Rank, Space>>(std::move(tensor));
  return detail::export_dlpack(detail::dynamic_view(owner->view()), std::is_const_v<T>, owner);
}

/// Lends a view, whose memory the caller keeps alive. A view of const elements is marked read-only.
template <detail::NamedNumber T, std::size_t Rank, class Space>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const TensorView<T, Rank, Space>& view) {
  detail::wait_for(detail::executor_for(view));
  return detail::export_dlpack(detail::dynamic_view(view), std::is_const_v<T>, nullptr);
}

/// Owns another library's tensor, and calls its deleter once the work queued on it has finished.
template <detail::NamedNumber T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class DlpackTensor : public detail::TensorOwner<DlpackTensor<T, Rank, InSpace>, T, Rank, InSpace> {
public:
  using Space = InSpace;

  /// Throws, and leaves the tensor the caller's, if its version, type, rank or device
  /// is not this one's, or if it is read-only and `T` is not const.
  explicit DlpackTensor(DLManagedTensorVersioned* tensor) {
    const detail::DynamicView given = detail::read_dlpack(tensor, detail::dynamic_view(view_), std::is_const_v<T>);
    view_ = {given.data<T>(), detail::layout_of<Rank>(given)};
    if constexpr (!std::same_as<Space, HostSpace>)
      used_on(current_stream());
    owner_->tensor = tensor;
  }

  /// The same for the unversioned struct. It is a template so that a null pointer still means the other.
  template <std::same_as<DLManagedTensor> Unversioned>
  explicit DlpackTensor(Unversioned* tensor) : DlpackTensor{detail::with_version(tensor)} {}

  [[nodiscard]] T* data() { return view_.data(); }
  [[nodiscard]] const T* data() const { return view_.data(); }
  [[nodiscard]] const Layout<Rank>& layout() const { return view_.layout(); }

  /// See `Buffer::used_on`.
  void used_on(const StreamRef& stream) const {
    const std::scoped_lock lock{owner_->mutex};
    std::erase(owner_->streams, stream);
    owner_->streams.push_back(stream);
  }

private:
  template <class Wrapper>
  explicit DlpackTensor(std::unique_ptr<Wrapper> wrapper) : DlpackTensor{wrapper.get()} {
    owner_->tensor = wrapper.release();
  }

  struct Owner {
    DLManagedTensorVersioned* tensor = nullptr;
    std::mutex mutex;
    std::vector<StreamRef> streams;

    ~Owner() {
      if (tensor == nullptr || tensor->deleter == nullptr)
        return;
      for (const StreamRef& stream : streams)
        detail::StreamPoint{stream}.wait_quietly();
      tensor->deleter(tensor);
    }
  };

  std::unique_ptr<Owner> owner_ = std::make_unique<Owner>();
  TensorView<T, Rank, Space> view_;
};

} // namespace weft
