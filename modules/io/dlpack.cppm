module;
#include <dlpack/dlpack.h>
export module weft.io:dlpack;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

namespace weft {

struct DlpackSpec {
  void* data;
  DataType type;
  detail::SpaceKind space;
  std::span<const Index> shape;
  const Index* strides;
  bool read_only;
};

DLManagedTensorVersioned* export_dlpack(const DlpackSpec& spec, std::shared_ptr<void> owner);

/// Throws unless the tensor is as wanted. Returns its index zero, and sets the shape and the strides.
void* read_dlpack(const DLManagedTensorVersioned* tensor, const DlpackSpec& wanted, Index* shape, Index* strides);

template <class T, std::size_t Rank, class Space>
DlpackSpec spec_of(const TensorView<T, Rank, Space>& view) {
  return {const_cast<std::remove_const_t<T>*>(view.data()),
          data_type_of<T>,
          detail::kind_of<Space>,
          {view.shape().data(), Rank},
          view.strides().data(),
          std::is_const_v<T>};
}

} // namespace weft

export namespace weft {

/// Hands a tensor over without a copy: the consumer's call of the deleter frees it. DLPack
/// carries no stream, so the current one is synchronized first. The memory must be on the current device.
template <detail::NamedNumber T, std::size_t Rank, class Space>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Tensor<T, Rank, Space>&& tensor) {
  detail::wait_for(detail::executor_for(tensor));
  const auto owner = std::make_shared<Tensor<T, Rank, Space>>(std::move(tensor));
  return export_dlpack(spec_of(owner->view()), owner);
}

/// Lends a view, whose memory the caller keeps alive. A view of const elements is marked read-only.
template <detail::NamedNumber T, std::size_t Rank, class Space>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const TensorView<T, Rank, Space>& view) {
  detail::wait_for(detail::executor_for(view));
  return export_dlpack(spec_of(view), nullptr);
}

/// Owns another library's tensor, and calls its deleter once the work queued on it has finished.
template <detail::NamedNumber T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class DlpackTensor : public detail::TensorOwner<DlpackTensor<T, Rank, InSpace>, T, Rank, InSpace> {
public:
  using Space = InSpace;

  /// Throws, and leaves the tensor the caller's, if its version, type, rank or device
  /// is not this one's, or if it is read-only and `T` is not const.
  explicit DlpackTensor(DLManagedTensorVersioned* tensor) {
    Extent<Rank> shape;
    Strides<Rank> strides;
    void* const data = read_dlpack(
        tensor, {nullptr, data_type_of<T>, detail::kind_of<Space>, {shape.data(), Rank}, nullptr, std::is_const_v<T>},
        shape.begin(), strides.begin());
    view_ = {static_cast<T*>(data), Layout{shape, strides}};
    if constexpr (!std::same_as<Space, HostSpace>)
      used_on(current_stream());
    owner_->tensor = tensor;
  }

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
