// Checks a distribution against the element type, and prepares its sampler. Stored seeds depend on all of it.
module weft.algorithm;
import weft.prelude.standard;

namespace weft {
namespace {

std::uint64_t probability_threshold(const char* what, double probability) {
  check(probability >= 0 && probability <= 1, "fill_random: the {} {} is not between 0 and 1", what, probability);
  return static_cast<std::uint64_t>(probability * 0x1p32);
}

template <FloatNumber T>
ValueRange values_within(const Uniform& range) {
  const double largest = detail::widen(std::numeric_limits<T>::max());
  check(range.low < range.high && range.low >= -largest && range.high <= largest,
        "fill_random: [{}, {}) is empty or reaches past the element type's largest value, {}", range.low, range.high,
        largest);
  const auto stepped = [](T value, std::uint64_t steps) {
    return detail::widen(detail::from_ordinal<T>(detail::ordinal(value) + steps));
  };
  const T first = element_for<T>(range.low);
  const T last = element_for<T>(range.high);
  if (!std::numeric_limits<T>::is_signed && range.high <= std::numeric_limits<T>::min())
    return {1, 0};
  return {stepped(first, detail::widen(first) < range.low ? 1 : 0),
          stepped(last, detail::widen(last) < range.high ? 0 : -1)};
}

/// Up to here, a float type holds every whole number.
template <FloatNumber T>
Index largest_whole() {
  return std::min(Index{1} << std::numeric_limits<T>::digits, convert<Index>(std::numeric_limits<T>::max()));
}

bool holds_exactly(DataType type, const UniformInteger& range) {
  bool holds = false;
  detail::visit_data_type(type, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if constexpr (IntegerNumber<T>)
      holds = !std::cmp_less(range.min, +Limits::min()) && !std::cmp_greater(range.max, +Limits::max());
    else if constexpr (FloatNumber<T>)
      holds = range.min >= (Limits::is_signed ? -largest_whole<T>() : 1) && range.max <= largest_whole<T>();
  });
  return holds;
}

template <RealNumber T>
void list_edges(const EdgeValues& mix, const auto& add) {
  using Limits = std::numeric_limits<T>;
  for (const T edge : {T(std::same_as<T, Float8E8M0> ? 1 : 0), Limits::max(), Limits::lowest()})
    add(edge);
  if constexpr (IntegerNumber<T>) {
    for (const T edge : {T(1), T(-1)})
      add(edge);
  } else {
    for (const T edge : {T(-0.0), Limits::denorm_min(), T(-Limits::denorm_min()), Limits::min(), T(-Limits::min())})
      if (Limits::is_signed)
        add(edge);
    if (mix.non_finite && Limits::has_quiet_NaN)
      add(Limits::quiet_NaN());
    if (mix.non_finite && Limits::has_infinity)
      for (const T edge : {Limits::infinity(), T(-Limits::infinity())})
        add(edge);
  }
}

} // namespace

ValueRange values_within(const Uniform& range, DataType type) {
  ValueRange values{};
  detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (FloatNumber<T>)
      values = values_within<T>(range);
  });
  check(values.least <= values.most, "fill_random: the element type has no value in [{}, {})", range.low, range.high);
  return values;
}

IntegerSampler::IntegerSampler(std::int64_t least, std::uint64_t values)
    : min{least}, count{values}, rejected_below{count == 0 ? 0 : (0 - count) % count} {}

IntegerSampler::IntegerSampler(const UniformInteger& range, DataType type)
    : IntegerSampler{range.min, static_cast<std::uint64_t>(range.max) - static_cast<std::uint64_t>(range.min) + 1} {
  check(range.min <= range.max && holds_exactly(type, range),
        "fill_random: the element type does not hold every integer from {} to {}", range.min, range.max);
}

IntegerSampler::IntegerSampler(const Uniform& range, DataType type) : IntegerSampler{0, 0} {
  const double first = __builtin_ceil(range.low);
  const double end = __builtin_ceil(range.high);
  const bool is_unsigned = type == DataType::uint64;
  check(first < end && first >= (is_unsigned ? 0 : -0x1p63) && end <= (is_unsigned ? 0x1p64 : 0x1p63),
        "fill_random: [{}, {}) is empty, or the element type does not hold every integer in it", range.low, range.high);
  if (end <= 0x1p63) {
    // An end of 2^63 saturates, and so leaves the last integer out. Stored seeds depend on that.
    *this = {UniformInteger{convert<Index>(first), convert<Index>(end) - 1}, type};
    return;
  }
  const auto least = convert<std::uint64_t>(first);
  *this = {static_cast<std::int64_t>(least), (end < 0x1p64 ? convert<std::uint64_t>(end) : 0) - least};
}

BernoulliSampler::BernoulliSampler(const Bernoulli& bernoulli, DataType type)
    : threshold{probability_threshold("probability", bernoulli.probability)} {
  check(type != DataType::float8_e8m0, "fill_random: {} has no zero for a Bernoulli", to_string(type));
  detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (RealNumber<T>)
      one = bits_of(convert<T>(1));
  });
}

EdgeSampler::EdgeSampler(const EdgeValues& mix, DataType element_type)
    : threshold{probability_threshold("share", mix.share)}, type{element_type} {
  detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (RealNumber<T>)
      list_edges<T>(mix, [&](T edge) { edges.push_back(bits_of(edge)); });
  });
}

} // namespace weft
