#include "cases.hpp"

#include "text.hpp"

#include <boost/tokenizer.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

namespace benchmarks {
namespace {

std::string joined(const std::vector<std::int64_t>& values) {
  std::string text;
  for (const std::int64_t value : values)
    text += (text.empty() ? "" : ",") + std::to_string(value);
  return text;
}

std::vector<std::int64_t> identity(std::size_t rank) {
  std::vector<std::int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

} // namespace

std::string Transposition::name() const { return joined(shape) + " " + joined(order); }

std::vector<Transposition> read_transpositions(const std::string& path) {
  std::vector<Transposition> cases;
  for_each_line(path, [&](const std::string& line) {
    // The two lists are equally long, so it does not matter what separates them.
    const std::string content = line.substr(0, line.find('#'));
    std::vector<std::int64_t> numbers;
    for (const std::string& word : boost::tokenizer{content, boost::char_separator<char>{" \t,;\""}}) {
      const auto number = parse_count(word);
      if (!number)
        throw std::runtime_error{"\"" + word + "\" is neither a length nor an axis"};
      numbers.push_back(*number);
    }
    if (numbers.empty())
      return;
    const auto middle = numbers.begin() + std::ssize(numbers) / 2;
    const Transposition found{{numbers.begin(), middle}, {middle, numbers.end()}};
    if (!std::ranges::is_permutation(found.order, identity(found.shape.size())))
      throw std::runtime_error{"expected a shape and a permutation of its axes, as in 384,64,2144 1,0,2"};
    if (found.shape.size() > max_case_rank || std::ranges::count(found.shape, 0) > 0)
      throw std::runtime_error{"a case needs elements, and a rank of at most " + std::to_string(max_case_rank)};
    cases.push_back(found);
  });
  if (cases.empty())
    throw std::runtime_error{path + " holds no case"};
  return cases;
}

std::vector<Transposition> draw_transpositions(std::size_t count, std::uint64_t seed, std::size_t element_bytes) {
  // Only the engine is used, because the standard does not fix what its distributions give.
  std::mt19937_64 random{seed};
  const auto unit = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  std::vector<Transposition> cases;
  while (cases.size() < count) {
    const std::size_t rank = 2 + random() % 7;
    Transposition drawn{{}, identity(rank)};
    while (std::ranges::is_sorted(drawn.order))
      for (std::size_t axis = 1; axis < rank; ++axis)
        std::swap(drawn.order[axis], drawn.order[random() % (axis + 1)]);

    // Each axis takes a random share of the logarithm of the size.
    std::vector<double> shares(rank);
    std::ranges::generate(shares, [&] { return 0.1 + unit(); });
    const double log_size = std::log((100e6 + 300e6 * unit()) / static_cast<double>(element_bytes));
    const double total = std::reduce(shares.begin(), shares.end());
    auto bytes = static_cast<double>(element_bytes);
    for (const double share : shares) {
      drawn.shape.push_back(std::max<std::int64_t>(std::llround(std::exp(log_size * share / total)), 2));
      bytes *= static_cast<double>(drawn.shape.back());
    }
    if (bytes >= 100e6 && bytes <= 400e6)
      cases.push_back(drawn);
  }
  return cases;
}

} // namespace benchmarks
