module weft.tensor;
import weft.prelude.standard;

namespace weft::detail {
namespace {

/// Calls `function(Space{})`.
void visit_space(SpaceKind space, const auto& function) {
  switch (space) {
  case SpaceKind::device: return function(DeviceSpace{});
  case SpaceKind::pinned: return function(PinnedSpace{});
  case SpaceKind::managed: return function(ManagedSpace{});
  default: return function(HostSpace{});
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

OffsetRange offset_range(const DynamicView& view) {
  if (view.numel() == 0)
    return {};
  OffsetRange range{0, 1};
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    const Index reach = checked_multiply(view.shape[axis] - 1, view.strides[axis]);
    range = {checked_add(range.lowest, std::min<Index>(reach, 0)),
             checked_add(range.count, checked_multiply(reach, Index{reach < 0 ? -1 : 1}))};
  }
  return range;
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

DynamicTensor::DynamicTensor(const DynamicView& model, SpaceKind space, std::source_location where)
    : view_{0, model.element_bytes, model.type, space, model.shape, packed_strides(model.shape)} {
  const auto bytes = static_cast<std::size_t>(checked_multiply(model.numel(), model.element_bytes));
  visit_space(space, [&]<class Space>(Space) {
    const auto buffer = std::make_shared<Buffer<std::byte, Space>>(bytes, default_resource<Space>(), where);
    view_.address = reinterpret_cast<Index>(buffer->data());
    buffer_ = buffer;
  });
}

void DynamicTensor::reshape(std::span<const Index> shape) {
  view_ = view_.as_strided({shape.begin(), shape.end()}, packed_strides(shape));
}

void DynamicTensor::used_on(const StreamRef& stream) const {
  visit_space(view_.space, [&]<class Space>(Space) {
    static_cast<const Buffer<std::byte, Space>*>(buffer_.get())->used_on(stream);
  });
}

DynamicTensor::DynamicTensor(std::size_t bytes, SpaceKind space)
    : DynamicTensor{DynamicView{0, 1, DataType::uint8, space, {static_cast<Index>(bytes)}, {1}}, space} {}

} // namespace weft::detail
