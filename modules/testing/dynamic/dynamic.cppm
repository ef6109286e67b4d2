// The results of the run-time core for a caller that has no templates, as the Python package has none.
export module weft.testing:dynamic;
import weft.prelude.standard;
import weft.algorithm;
import :compare_passes;
import :comparison;
import :error_model;
import :guarded;
import :guarded_memory;
import :reference;

export namespace weft::detail {

/// A `Reference` of any rank.
class DynamicReference final : public ResultSink {
public:
  explicit DynamicReference(SpaceKind space) : space_{space} {}

  ResultWriter open(std::span<const Index> shape, const ErrorModel& model) override;

  /// Packed tensors of one shape: the values, the bounds, and what `compare` alone needs.
  std::vector<DynamicTensor> parts;

  [[nodiscard]] const DynamicView& values() const { return parts[0].view(); }
  [[nodiscard]] const DynamicView& bounds() const { return parts[1].view(); }
  [[nodiscard]] ReferenceExtras extras() const;

private:
  SpaceKind space_;
  std::optional<ErrorModel> model_;
};

/// A `Comparison` of any rank.
class DynamicComparison {
public:
  /// Every view has a `DataType`. The shard has their rank, and so have the axes' names if there are any.
  DynamicComparison(const StreamRef* stream, const DynamicView& actual, const DynamicView& expected,
                    const DynamicShard& shard, const DynamicCriteria& criteria);

  [[nodiscard]] bool passed() const { return is_passed(core); }
  [[nodiscard]] bool conclusive() const { return is_conclusive(core); }
  [[nodiscard]] std::string report() const { return comparison_report({core, shape, axes}); }
  [[nodiscard]] std::string picture() const { return comparison_picture({core, shape, axes}); }
  void merge(const DynamicComparison& other);

  ComparisonCore core;
  std::vector<Index> shape;
  std::vector<AxisCounts> axes;
};

/// A `GuardedTensor` of any rank and type.
class DynamicGuarded {
public:
  /// The address of `layout` counts elements, and its element space is so many long from `lowest_offset` on.
  DynamicGuarded(const StreamRef* stream, std::string name, const DynamicView& layout, Index lowest_offset,
                 Index element_space, const GuardOptions& options);

  DynamicTensor storage;
  DynamicView elements;
  GuardedMemory memory;

private:
  DynamicGuarded(const StreamRef* stream, std::string name, const DynamicView& layout, Index lowest_offset,
                 Index element_space, Index zone);
};

} // namespace weft::detail
