module weft.tensor;
import weft.prelude.standard;

namespace weft::detail {
namespace {

template <class Space>
std::shared_ptr<void> allocate_in(std::size_t bytes) {
  const auto buffer = std::make_shared<Buffer<std::byte, Space>>(bytes);
  return {buffer, buffer->data()};
}

std::shared_ptr<void> allocate(std::size_t bytes, SpaceKind space) {
  switch (space) {
  case SpaceKind::device: return allocate_in<DeviceSpace>(bytes);
  case SpaceKind::pinned: return allocate_in<PinnedSpace>(bytes);
  case SpaceKind::managed: return allocate_in<ManagedSpace>(bytes);
  default: return allocate_in<HostSpace>(bytes);
  }
}

} // namespace

Index element_count(std::span<const Index> shape) {
  for (const Index length : shape)
    if (length == 0)
      return 0;
  Index count = 1;
  for (const Index length : shape)
    if (__builtin_mul_overflow(count, length, &count))
      fail(ErrorCode::overflow, "the element count of the shape {} overflows 64 bits", shape);
  return count;
}

std::vector<Index> packed_strides(std::span<const Index> shape) {
  std::vector<Index> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = checked_multiply(strides[axis], std::max<Index>(shape[axis], 1));
  return strides;
}

DynamicView packed_model(std::span<const Index> shape, DataType type) {
  for (const Index length : shape)
    check(length >= 0, "the shape {} has a negative length", shape);
  return {
      0, static_cast<Index>(size_of(type)), type, SpaceKind::host, {shape.begin(), shape.end()}, packed_strides(shape)};
}

bool broadcasts_to(std::span<const Index> shape, std::span<const Index> target) {
  bool repeats = shape.size() <= target.size();
  for (Index back = 1; repeats && back <= std::ssize(shape); ++back)
    repeats = shape.end()[-back] == 1 || shape.end()[-back] == target.end()[-back];
  return repeats;
}

std::vector<Index> broadcast_strides(std::span<const Index> shape, std::span<const Index> strides, std::size_t rank) {
  std::vector<Index> repeating(rank);
  for (Index back = 1; back <= std::ssize(shape); ++back)
    repeating.end()[-back] = shape.end()[-back] == 1 ? 0 : strides.end()[-back];
  return repeating;
}

std::size_t DynamicView::rank() const { return shape.size(); }

Index DynamicView::numel() const { return element_count(shape); }

DynamicView DynamicView::as_strided(std::vector<Index> new_shape, std::vector<Index> new_strides,
                                    Index distance) const {
  return {address + distance * element_bytes, element_bytes, type, space, std::move(new_shape), std::move(new_strides)};
}

DynamicView DynamicView::element(std::span<const Index> index) const {
  Index distance = 0;
  for (std::size_t axis = 0; axis < rank(); ++axis)
    distance += index[axis] * strides[axis];
  return as_strided({}, {}, distance);
}

DynamicView DynamicView::without_repeats() const {
  DynamicView distinct = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis)
    if (strides[axis] == 0)
      distinct.shape[axis] = std::min<Index>(shape[axis], 1);
  return distinct;
}

DynamicView make_dynamic_view(const Footprint& footprint, std::optional<DataType> type, SpaceKind space) {
  const auto& [address, element_bytes, lengths, strides, rank] = footprint;
  return {address, element_bytes, type, space, {lengths, lengths + rank}, {strides, strides + rank}};
}

DynamicView positions_in_whole(const char* operation, std::span<const Index> shape, const DynamicShard& shard) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    check(shard.whole[axis] >= 0 && shard.origin[axis] >= 0 && shard.origin[axis] <= shard.whole[axis] - shape[axis],
          "{}: a shard of shape {} at {} does not lie within {}", operation, shape, shard.origin, shard.whole);
  static_cast<void>(element_count(shard.whole));
  DynamicView positions{0, 1, std::nullopt, SpaceKind::host, {shape.begin(), shape.end()}, packed_strides(shard.whole)};
  positions.address = positions.element(shard.origin).address;
  return positions;
}

DynamicTensor::DynamicTensor(const DynamicView& model, SpaceKind space)
    : view_{0, model.element_bytes, model.type, space, model.shape, packed_strides(model.shape)},
      buffer_{allocate(static_cast<std::size_t>(checked_multiply(model.numel(), model.element_bytes)), space)} {
  view_.address = reinterpret_cast<Index>(buffer_.get());
}

DynamicTensor::DynamicTensor(std::size_t bytes, SpaceKind space)
    : DynamicTensor{DynamicView{0, 1, DataType::uint8, space, {static_cast<Index>(bytes)}, {1}}, space} {}

} // namespace weft::detail
