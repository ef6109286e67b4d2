module;
#include <weft/attributes.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :sample;

namespace weft {
namespace {

/// More would not make a verdict sharper, since rounding can explain a common error larger than this leaves to chance.
constexpr Index most_sampled = 4096;

/// Cuts a tensor into stretches. They end with its rows, unless those are very short, so that none joins two heads.
class Stretches {
public:
  explicit Stretches(const detail::DynamicView& view) : elements_{view.numel()} {
    constexpr Index shortest_row = 8;
    constexpr Index longest = 32;
    for (const Index length : view.shape)
      row_ = length > 1 ? length : row_;
    row_ = row_ >= shortest_row ? row_ : elements_;
    in_row_ = ceil_div(row_, longest);
    length_ = ceil_div(row_, in_row_);
    in_row_ = ceil_div(row_, length_);
  }

  /// One from each of equal shares of the tensor, at a place in it that follows no period.
  [[nodiscard]] std::vector<Stretch> spread() const {
    const Index count = elements_ / row_ * in_row_;
    const Index wanted = elements_ <= most_sampled ? count : std::min(most_sampled / length_, count);
    std::vector<Stretch> stretches;
    for (Index share = 0; share < wanted; ++share) {
      const Index first = count / wanted * share + count % wanted * share / wanted;
      const Index end = count / wanted * (share + 1) + count % wanted * (share + 1) / wanted;
      const auto words = detail::philox4x32({static_cast<std::uint32_t>(share)}, {});
      add(stretches, first + static_cast<Index>((std::uint64_t{words[0]} << 31 ^ words[1]) % (end - first)));
    }
    return stretches;
  }

  [[nodiscard]] std::vector<Stretch> around(std::span<const Index> positions) const {
    std::vector<Stretch> stretches;
    for (const Index position : positions)
      add(stretches, position / row_ * in_row_ + position % row_ / length_);
    return stretches;
  }

private:
  void add(std::vector<Stretch>& stretches, Index number) const {
    const Index column = number % in_row_ * length_;
    stretches.push_back({number / in_row_ * row_ + column, std::min(length_, row_ - column),
                         stretches.empty() ? 0 : stretches.back().slot + stretches.back().length});
  }

  Index elements_;
  Index row_ = 1;
  Index in_row_;
  Index length_;
};

using Complex = std::complex<double>;

/// The copy of one side's sampled elements.
struct Side {
  detail::DynamicView view;
  ElementReader own_reader;

  [[nodiscard]] bool is_real() const { return view.type && !detail::is_complex(*view.type); }

  template <class T>
  void convert_to(T* values) const {
    detail::DynamicView converted = detail::packed_model(view.shape, data_type_of<T>);
    converted.address = reinterpret_cast<Index>(values);
    detail::copy_view(Cpu{}, view, converted);
  }

  [[nodiscard]] std::vector<Complex> complex_values() const {
    std::vector<Complex> values(view.numel());
    view.type ? convert_to(values.data()) : own_reader(view.data(), view.numel(), values.data());
    return values;
  }

  void read_real_parts(double* parts) const {
    if (is_real())
      return convert_to(parts);
    for (const Complex& value : complex_values())
      *parts++ = value.real();
  }
};

void turn_complex_pairs(const std::vector<Complex>& actual, const std::vector<Complex>& expected,
                        const SampleColumns& to) {
  for (std::size_t slot = 0; slot < actual.size(); ++slot) {
    const Complex a = actual[slot];
    const Complex e = expected[slot];
    const bool is_real = a.imag() == 0 && e.imag() == 0;
    const double size = detail::absolute_value(e);
    to.expected[slot] = is_real ? e.real() : size;
    to.actual[slot] = is_real    ? a.real()
                      : size > 0 ? e.real() / size * a.real() + e.imag() / size * a.imag()
                                 : detail::absolute_value(a);
    to.distance[slot] = is_real ? __builtin_fabs(a.real() - e.real()) : distance_between(a, e);
  }
}

std::array<const detail::DynamicView*, position_operand> sides_of(const ComparedViews& views) {
  return {&views.actual, &views.expected, views.bounds ? &*views.bounds : nullptr, views.mask ? &*views.mask : nullptr};
}

} // namespace

SampleCopies::SampleCopies(const Judging& judging) : SampleCopies{judging, Stretches{judging.views.actual}.spread()} {}

SampleCopies::SampleCopies(const Judging& judging, std::span<const Index> positions)
    : SampleCopies{judging, Stretches{judging.views.actual}.around(positions)} {}

SampleCopies::SampleCopies(const Judging& judging, std::vector<Stretch> stretches)
    : copies{judging.executor, std::move(stretches)} {
  for (std::size_t* number = sides; const detail::DynamicView* const side : sides_of(judging.views))
    *number++ = side != nullptr ? copies.add(*side) : 0;
  if (const detail::DynamicReference* const reference = judging.has_own_bounds ? nullptr : judging.reference) {
    bound_parts = copies.add(reference->parts.view());
    if (reference->deviations)
      deviations =
          copies.add(reference->deviations->view().as_strided(reference->shape(), reference->values.view().strides),
                     detail::noisy_runs);
  }
  copies.start();
}

Sample::Sample(const Judging& judging, SampleCopies taken)
    : taken_{std::move(taken)},
      weight_{static_cast<double>(judging.views.actual.numel()) / static_cast<double>(taken_.copies.elements())},
      memory_{std::make_unique<double[]>(sizeof columns_ / sizeof(double*) * taken_.copies.elements())},
      is_kept_(taken_.copies.elements()) {
  const Index slots = taken_.copies.elements();
  double* const first = memory_.get();
  columns_ = {first, first + slots, first + 2 * slots, first + 3 * slots, first + 4 * slots};
  taken_.copies.wait();
  read_pairs(judging);
}

void Sample::read_pairs(const Judging& judging) {
  const Index slots = taken_.copies.elements();
  const auto side = [&](PairOperand operand) {
    const detail::DynamicView& whole = *sides_of(judging.views)[operand];
    const auto type = whole.type == DataType::boolean ? DataType::uint8 : whole.type; // its byte may be neither 0 nor 1
    const auto address = reinterpret_cast<Index>(taken_.copies.data(taken_.sides[operand]));
    return Side{{address, whole.element_bytes, type, detail::SpaceKind::host, {slots}, {1}},
                judging.types.readers[operand]};
  };
  const bool are_real = side(actual_operand).is_real() && side(expected_operand).is_real();
  if (are_real) {
    side(actual_operand).convert_to(columns_.actual);
    side(expected_operand).convert_to(columns_.expected);
  } else {
    turn_complex_pairs(side(actual_operand).complex_values(), side(expected_operand).complex_values(), columns_);
  }
  if (judging.views.bounds)
    side(bounds_operand).read_real_parts(columns_.bound);
  if (judging.views.mask) // it lies there until that is known
    side(mask_operand).read_real_parts(columns_.allowed);

  count_ = fold(Index{0}, [are_real, to = columns_, is_kept = is_kept_.data(), tolerance = judging.rule.tolerance,
                           grid = judging.stored,
                           has_mask = judging.views.mask.has_value()](Index& count, const SampledPair& read) {
    const double distance = are_real ? __builtin_fabs(read.actual - read.expected) : read.distance;
    const double steps = tolerance.ulps > 0 ? static_cast<double>(tolerance.ulps) + 1 : 0;
    const double near = tolerance.absolute + tolerance.relative * __builtin_fabs(read.expected) + read.bound;
    const double allowed = std::max(near, steps * grid.step_at(read.expected));
    const bool keeps = distance < std::numeric_limits<double>::infinity() && (!has_mask || read.allowed != 0);
    to.actual[read.slot] = keeps ? read.actual : 0;
    to.expected[read.slot] = keeps ? read.expected : 0;
    to.distance[read.slot] = keeps ? distance : 0;
    to.bound[read.slot] = keeps ? read.bound : 0;
    to.allowed[read.slot] = keeps ? allowed : 0;
    is_kept[read.slot] = keeps ? 1 : 0;
    count += keeps ? 1 : 0;
  });
}

std::vector<SampledPair> Sample::pairs() const {
  std::vector<SampledPair> kept;
  kept.reserve(count_);
  for (Index slot = 0; slot < std::ssize(is_kept_); ++slot)
    if (is_kept_[slot] != 0)
      kept.push_back(columns_[slot]);
  return kept;
}

const detail::BoundParts* Sample::bound_parts() const {
  return taken_.bound_parts ? static_cast<const detail::BoundParts*>(taken_.copies.data(*taken_.bound_parts)) : nullptr;
}

const detail::Deviation* Sample::deviations(int run) const {
  if (!taken_.deviations)
    return nullptr;
  return static_cast<const detail::Deviation*>(taken_.copies.data(*taken_.deviations)) + run * taken_.copies.elements();
}

} // namespace weft
