module weft.testing;
import weft.prelude.standard;
import weft.kernel;

namespace weft::detail {
namespace {

Tolerance default_for(const DynamicView& view) {
  Tolerance tolerance;
  visit_data_type(view.type.value(), [&]<class T>(T) { tolerance = default_tolerance<T>; });
  return tolerance;
}

Poisons next_poisons_for(const DynamicView& view) {
  std::optional<Poisons> poisons;
  visit_data_type(view.type.value(), [&]<class T>(T) { poisons = next_poisons<T>(); });
  return poisons.value();
}

} // namespace

ResultWriter DynamicReference::open(std::span<const Index> shape, const ErrorModel& model) {
  model_ = model;
  const auto add = [&](DataType type) { return parts.emplace_back(packed_model(shape, type), space_).view().data(); };
  return {static_cast<double*>(add(DataType::float64)), static_cast<double*>(add(DataType::float64)),
          static_cast<ErrorGains*>(add(DataType::int32)),
          model.own != OwnPrecision::none ? static_cast<double*>(add(DataType::float64)) : nullptr, model};
}

ReferenceExtras DynamicReference::extras() const {
  return {model_.value().output_type, DynamicPrecisions{parts[2].view(), parts.back().view(), *model_}};
}

DynamicComparison::DynamicComparison(const StreamRef* stream, const DynamicView& actual, const DynamicView& expected,
                                     const DynamicShard& shard, const DynamicCriteria& criteria)
    : shape{shard.whole.begin(), shard.whole.end()}, axes(shape.size()) {
  compare_views(stream, actual, expected, shard, criteria,
                {actual.type.value(), default_for(actual), default_for(expected)}, core, axes.data());
}

void DynamicComparison::merge(const DynamicComparison& other) {
  merge_comparisons(core, shape, axes, {other.core, other.shape, other.axes});
}

DynamicGuarded::DynamicGuarded(const StreamRef* stream, std::string name, const DynamicView& layout,
                               Index lowest_offset, Index element_space, const GuardOptions& options)
    : DynamicGuarded{
          stream,        std::move(name),
          layout,        lowest_offset,
          element_space, zone_length(layout.shape, layout.strides, layout.element_bytes, options.zone_bytes)} {}

DynamicGuarded::DynamicGuarded(const StreamRef* stream, std::string name, const DynamicView& layout,
                               Index lowest_offset, Index element_space, Index zone)
    : storage{layout.as_strided({checked_add(checked_add(lowest_offset, element_space), 2 * zone)}, {1}),
              scratch_space(stream)},
      elements{storage.view().as_strided(layout.shape, layout.strides, zone + layout.address)},
      memory{std::move(name), storage.view(), elements, zone + lowest_offset, element_space, next_poisons_for(layout)} {
  memory.rearm(stream);
}

} // namespace weft::detail
