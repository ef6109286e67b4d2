// Sums along lines on the host's cores. A vector holds lanes of one long run, or the same lane of several lines.
module;
#include <weft/attributes.hpp>
module weft.reference:host_sums;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :lines;
import :partial_sums;

namespace weft {

/// So many sums. Each field is an array, so that a vector holds one field of several.
template <LineSum Sum, Index Count>
class SumLanes {
public:
  [[nodiscard]] WEFT_INLINE Sum operator[](Index lane) const {
    Fields own;
    each_field([&](std::uint32_t field) WEFT_INLINED { own[field] = fields_[field][lane]; });
    return std::bit_cast<Sum>(own);
  }

  WEFT_INLINE void set(Index lane, const Sum& sum) {
    each_field([&](std::uint32_t field) WEFT_INLINED { fields_[field][lane] = std::bit_cast<Fields>(sum)[field]; });
  }

  WEFT_INLINE void clear(Index lanes) {
    WEFT_VECTORISE_ON_HOST
    for (Index lane = 0; lane < lanes; ++lane)
      set(lane, {});
  }

  /// Returns the `use` that adds a cell to that lane.
  [[nodiscard]] WEFT_INLINE auto adding_to(Index lane) {
    return [this, lane](const auto& add, auto... cell) WEFT_INLINED {
      Sum sum = (*this)[lane];
      [[clang::always_inline]] add(sum, cell...);
      set(lane, sum);
    };
  }

  /// Adds up the first so many lanes, in their order.
  [[nodiscard]] WEFT_INLINE Sum total(Index lanes) const {
    Sum sum = (*this)[0];
#pragma nounroll
    for (Index lane = 1; lane < lanes; ++lane)
      sum = both(sum, (*this)[lane]);
    return sum;
  }

  [[nodiscard]] WEFT_INLINE static Sum both(const Sum& first, const Sum& second) {
    Fields sum;
    each_field([&](std::uint32_t field) WEFT_INLINED {
      sum[field] = joined(std::bit_cast<Fields>(first)[field], std::bit_cast<Fields>(second)[field],
                          HasLargest<Sum> && field == 0);
    });
    return std::bit_cast<Sum>(sum);
  }

private:
  using Fields = std::array<double, sum_fields<Sum>>;

  WEFT_INLINE static void each_field(const auto& function) {
    detail::each_lane<sum_fields<Sum>>(sum_fields<Sum>, function);
  }

  alignas(64) double fields_[sum_fields<Sum>][Count];
};

/// A task takes one group of parts of some neighbouring lines, so the first round of combining needs no memory.
template <LineSum Sum, class Along, class Finish>
struct HostSums {
  static constexpr Index vector_lanes = 8;
  using Lanes = SumLanes<Sum, most_combined>;
  using Totals = SumLanes<Sum, bundled_lines>;

  Lines lines;
  LineShares shares;
  Along along;
  Finish finish;
  Index groups = ceil_div(shares.parts(), most_combined);
  Sum* stored = nullptr;        ///< The groups of each line.
  const Sum* earlier = nullptr; ///< If there are any, a line has `earlier_count`, and no cell is read.
  Index earlier_count = 0;

  [[nodiscard]] WEFT_INLINE Sum sum_of_part(Index line, Index begin, Index end) const {
    const Index run = shares.run();
    const auto visit = along(line);
    const bool takes_vectors = run >= vector_lanes && Share::is_plain(visit);
    const Index whole_vectors = takes_vectors ? (end - begin) / vector_lanes * vector_lanes : 0;
    Lanes lanes;
    lanes.clear(run);
    CellBuffer buffer;
    for (Index first = 0; first < whole_vectors; first += buffered_cells) {
      const Index count = std::min(+buffered_cells, whole_vectors - first);
      const double* const values = Share::plain_values(visit, begin + first, count, buffer);
      for (Index lane = 0; lane < run; lane += vector_lanes) // whose sums then stay in registers
        for (Index at = lane; at < count; at += run)
          detail::each_in_one_vector<vector_lanes>([&](Index member) WEFT_INLINED {
            Share::use_plain_cell(visit, values + at + member, begin + first + at + member,
                                  lanes.adding_to(lane + member));
          });
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (Index at = whole_vectors; at < end - begin; ++at)
      Share::use_cell(visit, begin + at, lanes.adding_to(at & (run - 1)));
    return lanes.total(run);
  }

  /// A `Reading` has its elements gathered for it, so it takes any lines, and any number.
  static constexpr bool is_reading = requires(const Along& of) { of(0).x; };

  [[nodiscard]] WEFT_INLINE bool goes_across(Index first_line, Index count) const {
    if constexpr (is_reading)
      return shares.run() < vector_lanes && count > 1 && along(first_line).x.is_exact();
    else if constexpr (requires { along(0).is_plain(); })
      return false;
    else
      return shares.run() < vector_lanes && count == bundled_lines && lines.are_interleaved;
  }

  /// The same for so many lines whose runs are too short for a vector.
  WEFT_INLINE void sum_across(Index first_line, Index count, Index begin, Index end, Totals& sums) const {
    constexpr Index steps = buffered_cells / bundled_lines;
    const Index run = shares.run();
    const auto visit_of = [&](Index member) WEFT_INLINED {
      [[clang::always_inline]] return along(first_line + (is_reading ? std::min(member, count - 1) : member));
    };
    Lanes lanes;
    lanes.clear(run * bundled_lines);
    CellBuffer buffer;
    for (Index first = begin; first < end; first += steps) {
      const Index taken = std::min(+steps, end - first);
      if constexpr (is_reading) {
        Bundle starts;
        for (Index member = 0; member < bundled_lines; ++member)
          starts[member] = visit_of(member).start;
        visit_of(0).widen_across(starts, first, taken, buffer.values);
      }
      for (Index at = 0; at < taken; ++at)
        // As one vector, this is no loop, and the lines' visitors are made before the loop around it.
        detail::each_in_one_vector<bundled_lines>([&](Index member) WEFT_INLINED {
          Share::use_plain_cell(visit_of(member), buffer.values + at * bundled_lines + member, first + at,
                                lanes.adding_to((at & (run - 1)) * bundled_lines + member));
        });
    }
    for (Index lane = 0; lane < run; ++lane)
      detail::each_in_one_vector<bundled_lines>([&](Index member) WEFT_INLINED {
        const Sum own = lanes[lane * bundled_lines + member];
        sums.set(member, lane == 0 ? own : Totals::both(sums[member], own));
      });
  }

  template <int Bytes>
  WEFT_INLINE void sum_group(Index group, Index first_line, Index count) const {
    Totals totals;
    for (Index part = group; earlier == nullptr && part < shares.parts(); part += groups) {
      const Index begin = part * shares.span();
      const Index end = std::min(begin + shares.span(), lines.length);
      Totals sums;
      if (Bytes > 16 && goes_across(first_line, count))
        sum_across(first_line, count, begin, end, sums);
      else
        for (Index member = 0; member < count; ++member)
          sums.set(member, sum_of_part(first_line + member, begin, end));
      WEFT_VECTORISE_ON_HOST
      for (Index member = 0; member < count; ++member)
        totals.set(member, part == group ? sums[member] : Totals::both(totals[member], sums[member]));
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (Index line = first_line; line < first_line + count; ++line) {
      const Sum sum =
          earlier != nullptr ? combined(earlier + line * earlier_count, earlier_count) : totals[line - first_line];
      if (stored != nullptr)
        stored[line * groups + group] = sum;
      else [[clang::always_inline]]
        finish(line, sum);
    }
  }

  void operator()() const {
    const Index width = shares.run() < vector_lanes || earlier != nullptr ? +bundled_lines : 1;
    const Index bundles = ceil_div(lines.count, width);
    const Index cells = earlier != nullptr ? earlier_count : lines.length / groups;
    each_share_on_host({{groups, bundles}, 1, 1}, width * cells,
                       [*this, width]<int Bytes>(const Share& share) WEFT_INLINED {
                         const Index first = share.begin * width;
                         sum_group<Bytes>(share.line, first, std::min(width, lines.count - first));
                       });
  }
};

/// Fewer parts than a GPU has, for sums that take any order.
[[nodiscard]] LineShares shares_on_host(const Lines& lines);

template <LineSum Sum, class Along, class Finish>
void sum_lines_on_host(DynamicExecutor executor, const Lines& lines, const Along& along, const Finish& finish) {
  constexpr bool takes_any_order = requires { Sum::takes_any_order; };
  HostSums<Sum, Along, Finish> work{lines, takes_any_order ? shares_on_host(lines) : shares_of_sums(lines), along,
                                    finish};
  if (work.groups == 1)
    return run_on_host(executor, work);
  PartialSums sums{{executor, lines.count * work.groups * sum_fields<Sum>},
                   lines.count,
                   work.groups,
                   sum_fields<Sum>,
                   HasLargest<Sum>};
  work.stored = reinterpret_cast<Sum*>(sums.memory.data());
  run_on_host(executor, work);
  sums.combine_to(executor, most_combined);
  work.groups = 1;
  work.stored = nullptr;
  work.earlier = reinterpret_cast<const Sum*>(sums.memory.data());
  work.earlier_count = sums.count;
  run_on_host(executor, work);
}

} // namespace weft
