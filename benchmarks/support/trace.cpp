#include "trace.hpp"

#include "text.hpp"

#include <boost/algorithm/string.hpp>
#include <boost/tokenizer.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <deque>
#include <map>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace benchmarks {
namespace {

constexpr std::size_t default_alignment = 256;
constexpr std::size_t max_blocks = 100'000'000;

std::vector<std::string> cells_of(const std::string& line, char separator) {
  const boost::tokenizer cells{line, boost::escaped_list_separator<char>{"", {separator}, "\""}};
  std::vector<std::string> trimmed;
  for (const std::string& cell : cells)
    trimmed.push_back(boost::trim_copy(cell));
  return trimmed;
}

std::int64_t count_in(std::string text, const std::string& what) {
  const std::string original = text;
  // A spreadsheet may add ".0" or ".00". With three zeros, the point could be a thousands separator.
  for (const char* zeros : {".0", ",0", ".00", ",00"})
    if (text.ends_with(zeros))
      text.resize(text.size() - std::string_view{zeros}.size());
  if (const auto count = parse_count(text))
    return *count;
  // Or it may write a number with an exponent.
  if (double value = 0;
      boost::icontains(text, "e+") &&
      std::from_chars(text.data(), text.data() + text.size(), value).ptr == text.data() + text.size() && value >= 0 &&
      value < 0x1p53 && value == std::floor(value))
    return static_cast<std::int64_t>(value);
  throw std::runtime_error{"the " + what + " \"" + original + "\" is not a plain whole number from 0 to 2^63 - 1"};
}

std::size_t add_block(Trace& trace, Trace::Block block) {
  if (trace.blocks.size() == max_blocks)
    throw std::runtime_error{"a trace may hold at most " + std::to_string(max_blocks) + " blocks"};
  trace.blocks.push_back(block);
  return trace.blocks.size() - 1;
}

/// Rows of `lower`, `upper`, `size` and perhaps `alignment`, in any order and among any other columns.
class TableReader {
public:
  static std::optional<TableReader> from_header(const std::string& line) {
    for (const char separator : {',', ';', '\t', '|'}) {
      TableReader reader{separator, cells_of(boost::to_lower_copy(line), separator)};
      if (std::ranges::all_of(required,
                              [&](const char* name) { return std::ranges::count(reader.header_, name) > 0; })) {
        for (const char* name : required)
          if (std::ranges::count(reader.header_, name) > 1)
            throw std::runtime_error{std::string{"two columns are named "} + name};
        return reader;
      }
    }
    return std::nullopt;
  }

  void read(const std::string& line) {
    const auto cells = cells_of(line, separator_);
    if (std::ranges::all_of(cells, &std::string::empty) || is_totals(cells))
      return;
    if (cells.size() > header_.size() && !cells[header_.size()].empty())
      throw std::runtime_error{"the row has more cells than the header"};
    const auto cell = [&](const std::string& name) { return cell_in(cells, name); };
    const auto lower = static_cast<std::size_t>(count_in(cell("lower"), "lower"));
    const auto upper = static_cast<std::size_t>(count_in(cell("upper"), "upper"));
    const auto bytes = static_cast<std::size_t>(count_in(cell("size"), "size"));
    const std::size_t alignment =
        cell("alignment").empty() ? default_alignment : count_in(cell("alignment"), "alignment");
    if (!std::has_single_bit(alignment))
      throw std::runtime_error{"the alignment " + std::to_string(alignment) + " is not a power of two"};

    sums_ = {sums_[0] + lower, sums_[1] + upper, sums_[2] + bytes};
    const std::size_t block = add_block(trace_, {bytes, alignment});
    timed_.emplace_back(lower, true, block);
    timed_.emplace_back(std::max(upper, lower + 1), false, block);
  }

  Trace finish() && {
    std::ranges::sort(timed_); // at equal times, frees come first
    for (const auto& [time, allocates, block] : timed_)
      trace_.events.push_back({block, allocates});
    return std::move(trace_);
  }

private:
  static constexpr const char* required[] = {"lower", "upper", "size"};

  TableReader(char separator, std::vector<std::string> header) : separator_{separator}, header_{std::move(header)} {}

  [[nodiscard]] std::string cell_in(const std::vector<std::string>& cells, const std::string& name) const {
    const auto column = static_cast<std::size_t>(std::ranges::find(header_, name) - header_.begin());
    return column < std::min(cells.size(), header_.size()) ? cells[column] : std::string{};
  }

  /// "sum" is also a likely name for a block, so each number of the row must be the sum of those above it.
  [[nodiscard]] bool is_totals(const std::vector<std::string>& cells) const {
    const auto marks_totals = [](const std::string& cell) {
      return boost::iequals(cell, "total") || boost::iequals(cell, "sum");
    };
    bool totals = std::ranges::any_of(cells, marks_totals);
    for (std::size_t at = 0; totals && at < sums_.size(); ++at) {
      const std::string cell = cell_in(cells, required[at]);
      totals = cell.empty() || marks_totals(cell) || std::cmp_equal(count_in(cell, required[at]), sums_[at]);
    }
    return totals;
  }

  char separator_;
  std::vector<std::string> header_;
  std::array<std::size_t, 3> sums_{}; ///< Of the required columns.
  Trace trace_;
  std::vector<std::tuple<std::size_t, bool, std::size_t>> timed_;
};

/// `Allocation: N bytes` and `De-allocation: N bytes`, among any other text.
class LogReader {
public:
  void read(const std::string& line) {
    constexpr std::string_view keyword = "allocation:";
    const std::string text = boost::to_lower_copy(line);
    for (std::size_t at = text.find(keyword); at != std::string::npos; at = text.find(keyword, at + 1)) {
      const std::string_view before = std::string_view{text}.substr(0, at);
      const bool releases = before.ends_with("de-") || before.ends_with("de");
      const bool in_another_word = !before.empty() && (boost::is_alpha()(before.back()) || before.ends_with("re-"));
      const std::size_t unit = text.find("byte", at);
      if (unit == std::string::npos || (in_another_word && !releases))
        continue;
      const std::string number = boost::trim_copy(text.substr(at + keyword.size(), unit - at - keyword.size()));
      if (!number.empty() && !boost::is_alpha()(number.front()))
        add(static_cast<std::size_t>(count_in(number, "size")), releases);
    }
  }

  [[nodiscard]] bool empty() const { return trace_.events.empty(); }

  Trace finish() && {
    for (const auto& [bytes, blocks] : live_)
      for (const std::size_t block : blocks)
        trace_.events.push_back({block, false});
    return std::move(trace_);
  }

private:
  void add(std::size_t bytes, bool releases) {
    std::deque<std::size_t>& oldest_first = live_[bytes];
    if (!releases) {
      oldest_first.push_back(add_block(trace_, {bytes, default_alignment}));
      trace_.events.push_back({oldest_first.back(), true});
      return;
    }
    if (oldest_first.empty())
      throw std::runtime_error{"no live block has the " + std::to_string(bytes) + " bytes that are released"};
    trace_.events.push_back({oldest_first.front(), false});
    oldest_first.pop_front();
  }

  Trace trace_;
  std::map<std::size_t, std::deque<std::size_t>> live_;
};

} // namespace

std::size_t Trace::peak_live_bytes() const {
  std::size_t live = 0;
  std::size_t peak = 0;
  for (const auto [block, allocates] : events) {
    live = allocates ? live + blocks[block].bytes : live - blocks[block].bytes;
    peak = std::max(peak, live);
  }
  return peak;
}

Trace read_trace(const std::string& path) {
  std::optional<TableReader> table;
  LogReader log;
  for_each_line(path, [&](const std::string& line) {
    if (table) {
      table->read(line);
      return;
    }
    if (log.empty())
      table = TableReader::from_header(line);
    log.read(line);
  });
  Trace trace = table ? std::move(*table).finish() : std::move(log).finish();
  if (trace.events.empty())
    throw std::runtime_error{
        path + " has neither rows under the columns lower, upper and size, nor \"Allocation: N bytes\" lines"};
  return trace;
}

} // namespace benchmarks
