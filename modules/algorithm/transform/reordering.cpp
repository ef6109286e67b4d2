// A packet kernel gathers a transposed operand an element at a time, from tiles over two axes. Where that is slow, it
// pays to put the operands into one order first, since a copy moves tiles over any axes in 16 bytes at a time.
module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;

namespace weft::detail {
namespace {

using Axes = std::vector<std::size_t>;

/// Returns the axes that are longer than 1, the fastest first.
Axes order_of(std::span<const Index> shape, const Operand& operand) {
  Axes axes;
  for (const std::size_t axis : ranges::views::indices(shape.size()))
    if (shape[axis] > 1)
      axes.push_back(axis);
  sort_small(axes, [&](std::size_t a, std::size_t b) {
    return magnitude(operand.strides[a]) < magnitude(operand.strides[b]);
  });
  return axes;
}

/// An operand that repeats no element. The others are small, and are read where they lie.
struct Side {
  std::size_t operand;
  Index element_bytes;
  Axes fastest; ///< As many as hold a warp's worth of elements. Two sides agree if these do.
};

std::vector<Side> sides_of(std::span<const Index> shape, std::span<const Operand> operands) {
  constexpr Index least_run = 32;
  std::vector<Side> sides;
  for (const auto [number, operand] : ranges::views::enumerate(operands)) {
    Axes axes = order_of(shape, operand);
    if (axes.empty() || operand.strides[axes.front()] == 0)
      continue;
    std::size_t kept = 0;
    for (Index run = 1; kept < axes.size() && run < least_run; ++kept)
      run *= shape[axes[kept]];
    axes.resize(kept);
    sides.push_back({number, operand.element_bytes, std::move(axes)});
  }
  return sides;
}

/// Returns whether there is too little in a packet, or more transposed axes than a tile has.
/// A kernel that only reads keeps up with the copies even on bytes.
bool gathers_slowly(const Loop& loop, const std::vector<Side>& sides, FirstOperand first) {
  const Index least_row_bytes = first == FirstOperand::written ? sector_bytes : 8;
  Index widest = 1;
  std::uint64_t fastest_axes = 0;
  for (const Side& side : sides) {
    widest = std::max(widest, side.element_bytes);
    fastest_axes |= std::uint64_t{1} << side.fastest.front() % 64;
  }
  const Index row_bytes = loop.axes.back().length * widest;
  const bool writes_few_sectors_whole = row_bytes % sector_bytes != 0 && row_bytes < 4 * sector_bytes;
  return (first == FirstOperand::written && (widest == 1 || writes_few_sectors_whole)) || row_bytes < least_row_bytes ||
         std::popcount(fastest_axes) > 2;
}

/// Returns the side with which the most bytes agree.
const Side& leader_of(const std::vector<Side>& sides) {
  return *ranges::max_element(sides, {}, [&](const Side& leader) {
    Index bytes = 0;
    for (const Side& side : sides)
      bytes += side.fastest == leader.fastest ? side.element_bytes : 0;
    return bytes;
  });
}

/// Runs the body on one box of the shape after another, with the sides that disagree with the leader in scratch memory.
class Reorderer {
public:
  Reorderer(const StreamRef& stream, std::span<const Index> shape, std::span<const Operand> operands,
            const std::vector<Side>& sides)
      : stream_{stream}, shape_{shape}, operands_{operands}, box_(shape.begin(), shape.end()) {
    const Side& leader = leader_of(sides);
    order_ = order_of(shape, operands[leader.operand]);
    Index bytes = 0;
    for (const Side& side : sides)
      bytes += side.fastest != leader.fastest ? side.element_bytes : 0;
    while (element_count(box_) > std::max<Index>(plan_limits().reordered_bytes / bytes, 1))
      halve_box(sides);
    for (const Side& side : sides)
      if (side.fastest != leader.fastest)
        copies_.emplace_back(
            side.operand,
            DynamicTensor{static_cast<std::size_t>(element_count(box_) * side.element_bytes), SpaceKind::device});
  }

  void run(FirstOperand first, LoopBody body) const {
    std::vector<Index> counts;
    for (const std::size_t axis : ranges::views::indices(shape_.size()))
      counts.push_back(ceil_div(shape_[axis], box_[axis]));
    std::vector<Index> place(counts.size());
    for (const Index number : ranges::views::indices(element_count(counts))) {
      split_position(number, counts.data(), counts.size(), place.data());
      run_box(place, first, body);
    }
  }

private:
  /// Cuts the axis that leaves every side the longest runs.
  void halve_box(const std::vector<Side>& sides) {
    const auto shortest_run = [&](std::size_t axis) {
      Index run = box_[axis] > 1 ? std::numeric_limits<Index>::max() : 0;
      for (const Side& side : sides)
        run = std::min(run, magnitude(operands_[side.operand].strides[axis]) * box_[axis]);
      return run;
    };
    Index& length = box_[*ranges::max_element(order_, {}, shortest_run)];
    length = round_up(ceil_div(length, 2), length >= 4 * sector_bytes ? sector_bytes : 1);
  }

  void run_box(const std::vector<Index>& place, FirstOperand first, LoopBody body) const {
    std::vector<Index> lengths = box_;
    std::vector<Index> packed(box_.size());
    std::vector<Operand> given(operands_.begin(), operands_.end());
    Index faster = 1;
    for (const std::size_t axis : order_) {
      const Index start = place[axis] * box_[axis];
      lengths[axis] = std::min(box_[axis], shape_[axis] - start);
      packed[axis] = std::exchange(faster, faster * lengths[axis]);
      for (Operand& operand : given)
        operand.address += start * operand.strides[axis] * operand.element_bytes;
    }

    std::vector<Operand> used = given;
    const auto copy = [&](const Operand& to, const Operand& from) {
      copy_loop(nullptr, stream_, make_loop(lengths, std::array{to, from}));
    };
    for (const auto& [operand, scratch] : copies_) {
      used[operand] = {scratch.view().address, given[operand].element_bytes, packed.data()};
      if (operand > 0 || first == FirstOperand::read)
        copy(used[operand], given[operand]);
    }
    body.run(body.context, stream_, make_loop(lengths, used));
    if (first == FirstOperand::written && copies_.front().first == 0)
      copy(given[0], used[0]);
  }

  const StreamRef& stream_;
  std::span<const Index> shape_;
  std::span<const Operand> operands_;
  std::vector<Index> box_;
  Axes order_; ///< The leader's.
  std::vector<std::pair<std::size_t, DynamicTensor>> copies_;
};

} // namespace

void run_in_one_order(DynamicExecutor executor, std::span<const Index> shape, std::span<const Operand> operands,
                      FirstOperand first, LoopBody body) {
  const Loop loop = make_loop(shape, operands);
  const auto run_directly = [&] { body.run(body.context, executor, loop); };
  constexpr Index least_share_of_scratch = 16; // below it, the launches would cost more than they save
  if (executor.is_cpu() || body.run == copy_loop || loop.axes.size() < 2 ||
      loop.count() < plan_limits().reordered_bytes / least_share_of_scratch)
    return run_directly();
  const std::vector<Side> sides = sides_of(shape, operands);
  const auto disagrees = [&](const Side& side) { return side.fastest != sides.front().fastest; };
  if (!ranges::any_of(sides, disagrees) || sides.front().operand != 0 || !gathers_slowly(loop, sides, first) ||
      takes_cpu_paths() || is_capturing(executor.stream()))
    return run_directly();

  const ScopedStream scope{executor.stream()};
  std::optional<Reorderer> reorderer;
  try {
    reorderer.emplace(executor.stream(), shape, operands, sides);
  } catch (const std::bad_alloc&) {
    return run_directly(); // the scratch memory is only for speed
  }
  reorderer->run(first, body);
}

} // namespace weft::detail
