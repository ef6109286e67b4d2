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

std::vector<std::complex<double>> values_of(const detail::DynamicView& view, ElementReader own_reader,
                                            const void* elements, Index count) {
  std::vector<std::complex<double>> values(count);
  if (view.type == DataType::boolean) // its byte may be neither 0 nor 1
    read_elements<std::uint8_t>(elements, count, values.data());
  else if (view.type)
    detail::visit_data_type(*view.type, [&]<class T>(T) { read_elements<T>(elements, count, values.data()); });
  else
    own_reader(elements, count, values.data());
  return values;
}

} // namespace

Sample::Sample(const Judging& judging) : Sample{judging, Stretches{judging.views.actual}.spread()} {}

Sample::Sample(const Judging& judging, std::span<const Index> positions)
    : Sample{judging, Stretches{judging.views.actual}.around(positions)} {}

Sample::Sample(const Judging& judging, std::vector<Stretch> stretches)
    : stretches_{std::move(stretches)}, copies_{judging.executor, stretches_},
      weight_{static_cast<double>(judging.views.actual.numel()) / static_cast<double>(copies_.elements())} {
  const ComparedViews& views = judging.views;
  const detail::DynamicView* const sides[] = {&views.actual, &views.expected, views.bounds ? &*views.bounds : nullptr,
                                              views.mask ? &*views.mask : nullptr};
  std::size_t numbers[position_operand]{};
  for (std::size_t operand = 0; operand < position_operand; ++operand)
    numbers[operand] = sides[operand] != nullptr ? copies_.add(*sides[operand]) : 0;
  const detail::DynamicReference* const reference = judging.has_own_bounds ? nullptr : judging.reference;
  const bool is_chain = reference != nullptr && reference->deviations;
  const std::size_t parts = reference != nullptr ? copies_.add(reference->parts.view()) : 0;
  if (is_chain)
    copies_.add(reference->deviations->view().as_strided(reference->shape(), reference->values.view().strides),
                detail::noisy_runs);
  copies_.run();
  bound_parts_ = reference != nullptr ? static_cast<const detail::BoundParts*>(copies_.data(parts)) : nullptr;
  deviations_ = is_chain ? static_cast<const detail::Deviation*>(copies_.data(parts + 1)) : nullptr;

  std::vector<std::complex<double>> values[position_operand];
  for (std::size_t operand = 0; operand < position_operand; ++operand)
    if (sides[operand] != nullptr)
      values[operand] = values_of(*sides[operand], judging.types.readers[operand], copies_.data(numbers[operand]),
                                  copies_.elements());
  const Tolerance& tolerance = judging.rule.tolerance;
  pairs_.reserve(copies_.elements());
  for (Index slot = 0; slot < copies_.elements(); ++slot) {
    const std::complex<double> a = values[actual_operand][slot];
    const std::complex<double> e = values[expected_operand][slot];
    SampledPair pair{slot,
                     a.real(),
                     e.real(),
                     __builtin_fabs(a.real() - e.real()),
                     views.bounds ? values[bounds_operand][slot].real() : 0,
                     0};
    if (a.imag() != 0 || e.imag() != 0) [[unlikely]] {
      pair.expected = detail::absolute_value(e);
      pair.actual = pair.expected > 0 ? e.real() / pair.expected * a.real() + e.imag() / pair.expected * a.imag()
                                      : detail::absolute_value(a);
      pair.distance = distance_between(a, e);
    }
    pair.allowed = tolerance.absolute + tolerance.relative * __builtin_fabs(pair.expected) + pair.bound;
    if (tolerance.ulps > 0)
      pair.allowed =
          std::max(pair.allowed, (static_cast<double>(tolerance.ulps) + 1) * judging.stored.step_at(pair.expected));
    if (__builtin_isfinite(pair.distance) && (!views.mask || values[mask_operand][slot].real() != 0))
      pairs_.push_back(pair);
  }
}

std::vector<Sample::Part> Sample::parts() const {
  std::vector<Part> parts;
  parts.reserve(stretches_.size());
  for (std::size_t end = 0; const Stretch& stretch : stretches_) {
    const std::size_t begin = end;
    while (end < pairs_.size() && pairs_[end].slot < stretch.slot + stretch.length)
      ++end;
    parts.push_back({stretch, std::span{pairs_}.subspan(begin, end - begin)});
  }
  return parts;
}

} // namespace weft
