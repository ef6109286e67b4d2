// The passes over two tensors of any rank and types: one that measures and, after a mismatch, one that locates.
module weft.compare:comparer;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :compare_passes;
import :comparison;
import :pair_reader;
import :verdict;

namespace weft {

/// Gives the passes a faster first one for the `Cpu`, if there is one for these views and this rule.
void speed_up_on_host(const ComparedViews& views, const Rule& rule, ComparePasses& passes);

class Comparer {
public:
  /// The executor must be able to read the views, which are not empty. It refers to the shard.
  Comparer(detail::DynamicExecutor executor, ComparedViews views, const Rule& rule, const detail::DynamicShard& shard,
           detail::OwnTypes::PassesFor passes_for)
      : executor_{executor}, views_{std::move(views)}, rule_{rule}, shard_{shard}, passes_{passes_for(views_)} {
    if (executor.is_cpu())
      speed_up_on_host(views_, rule_, passes_);
  }

  /// Sets the statistics, and what the first pass finds of the allowance. The host calls `meanwhile` before it waits.
  void measure(ComparisonCore& core, const std::function<void()>& meanwhile = {}) const;

  /// After `measure` has found a mismatch. `axes` has an entry for each axis.
  void locate(ComparisonCore& core, AxisCounts* axes) const;

private:
  using PairMap = detail::PacketMap<pair_operands>;

  [[nodiscard]] bool may_spare_the_diagonal(const ErrorStatistics& all) const;
  [[nodiscard]] std::array<detail::Operand, pair_operands>
  operands_with(const std::optional<detail::DynamicView>& positions) const;
  [[nodiscard]] PairReader reader_of(const PairMap& map, Index step, const PairMap& values) const;
  [[nodiscard]] detail::DynamicTensor fetch(const detail::DynamicView& view, const std::vector<Index>& positions) const;
  [[nodiscard]] decltype(ComparisonCore::first) list(const std::vector<Index>& positions) const;

  detail::DynamicExecutor executor_;
  ComparedViews views_;
  Rule rule_;
  detail::DynamicShard shard_;
  ComparePasses passes_;
};

} // namespace weft
