// Which lanes of a wave go next, and what they get from each other.
module;
#include <weft/emulator/abi.hpp>
module weft.emulator:waves;
import weft.prelude.standard;
import :launch;

namespace weft::emulator {

constexpr bool is_wave_operation(Operation operation) {
  return operation >= Operation::sync_wave && operation < Operation::barrier;
}

struct Wave {
  Thread* lanes;
  Lanes present; ///< The last wave of a block may lack some.
  Lanes alive = 0;
  Lanes waiting = 0;        ///< Alive, and not at a barrier.
  Lanes stalled = 0;        ///< Waiting at the head of a loop, having polled the same value twice.
  bool is_together = false; ///< Whether all that are alive are at one site, with one mask.

  [[nodiscard]] inline Thread& first_of(Lanes some) const { return lanes[std::countr_zero(some)]; }

  /// Returns the first of the lanes at the lowest site.
  [[nodiscard]] inline const Thread& earliest_of(Lanes some) const {
    const Thread* earliest = &first_of(some);
    each_lane(some,
              [&](std::uint32_t lane) { earliest = lanes[lane].site < earliest->site ? &lanes[lane] : earliest; });
    return *earliest;
  }

  /// Returns the lanes that are in one operation with `lead`. Those with a mask meet at any site, as on NVIDIA.
  [[nodiscard]] inline Lanes partners_of(const Thread& lead) const {
    Lanes partners = 0;
    each_lane(waiting & ~stalled, [&](std::uint32_t lane) {
      const Thread& other = lanes[lane];
      const bool is_with = lead.has_mask
                               ? other.has_mask && other.mask == lead.mask && other.operation == lead.operation
                               : other.site == lead.site;
      partners |= Lanes{is_with} << lane;
    });
    return partners;
  }

  /// Returns the lanes to resume, or none. Sites are numbered so that lanes reconverge if the lowest goes first.
  /// A lane that spins at a lower site is waited for, unless nothing else helps.
  [[nodiscard]] inline Lanes next_group(bool waits_for_stalled) const {
    if (is_together && stalled == 0)
      return waiting;
    for (Lanes untried = waiting & ~stalled; untried != 0;) {
      const Thread& lead = earliest_of(untried);
      const Lanes group = partners_of(lead);
      const bool lacks_lanes = lead.has_mask ? (lead.mask & alive & ~group) != 0
                                             : stalled != 0 && waits_for_stalled && is_wave_operation(lead.operation) &&
                                                   earliest_of(stalled).site < lead.site;
      if (!lacks_lanes)
        return group;
      untried &= ~group;
    }
    return 0;
  }

  inline void shuffle(Lanes group) const {
    std::uint32_t undefined_by[64];
    each_lane(group, [&](std::uint32_t lane) {
      const std::uint32_t source = lanes[lane].source_lane % 64;
      const bool takes_part = (group >> source & 1) != 0;
      lanes[lane].result = takes_part ? lanes[source].value : ~std::uint64_t{0};
      undefined_by[lane] = takes_part ? lanes[source].undefined_by : lanes[lane].site;
    });
    each_lane(group, [&](std::uint32_t lane) { lanes[lane].undefined_by = undefined_by[lane]; });
  }

  inline void ballot(Lanes group) const {
    const Lanes votes = lanes_with(1, group);
    each_lane(group, [&](std::uint32_t lane) { lanes[lane].result = votes; });
  }

  void match(Lanes group) const {
    each_lane(group, [&](std::uint32_t lane) { lanes[lane].result = lanes_with(lanes[lane].value, group); });
  }

  /// Takes 32 neighbouring lanes.
  void multiply_matrices(Lanes group) const {
    const Thread* const first = &first_of(group);
    const auto share_of = [&](int lane) -> MatrixShare& { return *reinterpret_cast<MatrixShare*>(first[lane].value); };
    const MatrixShare& shape = share_of(0);
    const int a_share = shape.rows * shape.depth / 32;
    const int b_share = shape.depth * shape.columns / 32;
    const int sum_share = shape.rows * shape.columns / 32;
    float a[32 * std::size(MatrixShare{}.a)];
    float b[32 * std::size(MatrixShare{}.b)];
    for (int lane = 0; lane < 32; ++lane) {
      __builtin_memcpy(a + lane * a_share, share_of(lane).a, a_share * sizeof(float));
      __builtin_memcpy(b + lane * b_share, share_of(lane).b, b_share * sizeof(float));
    }
    for (int position = 0; position < 32 * sum_share; ++position) {
      float& stored = share_of(position / sum_share).sums[position % sum_share];
      double sum = stored;
      for (int step = 0; step < shape.depth; ++step)
        sum += double{a[position / shape.columns * shape.depth + step]} *
               b[step * shape.columns + position % shape.columns];
      stored = static_cast<float>(sum);
    }
  }

  [[nodiscard]] inline Lanes lanes_with(std::uint64_t value, Lanes group) const {
    Lanes alike = 0;
    each_lane(group, [&](std::uint32_t lane) { alike |= Lanes{lanes[lane].value == value} << lane; });
    return alike;
  }
};

} // namespace weft::emulator
