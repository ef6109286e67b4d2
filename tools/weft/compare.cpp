// `weft compare`: two runs of a TimingTable's JSON, with their noise.
#include "commands.hpp"

#include <nlohmann/json.hpp>

#include <iconv.h>

#include <cmath>
#include <format>
#include <fstream>
#include <iostream>
#include <map>

namespace weft::command {
namespace {

constexpr int newest_version = 1;
constexpr std::uintmax_t most_bytes = 1 << 30;

struct Row {
  double median;
  double error; ///< The standard error of the median, in seconds.
  bool beats_hardware;
};

struct Run {
  std::vector<std::string> names; ///< In the file's order.
  std::map<std::string, Row> rows;
};

/// PowerShell saves what is redirected as UTF-16.
std::string as_utf8(std::string bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff"))
    return bytes;
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t left = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  return text.substr(0, text.size() - room);
}

double number(const nlohmann::json& entry, const char* key) {
  const nlohmann::json value = entry.value(key, nlohmann::json{});
  if (!value.is_number() || value.get<double>() < 0)
    throw std::runtime_error{std::format("the row {} has {} as its {}, which must be a number from 0 up",
                                         entry["name"].dump(), value.is_structured() ? value.type_name() : value.dump(),
                                         key)};
  return value;
}

Run read(const std::filesystem::path& path) try {
  if (std::filesystem::file_size(path) > most_bytes)
    throw std::runtime_error{"it is larger than 1 GiB"};
  std::ifstream file{path, std::ios::binary};
  const auto entries = nlohmann::json::parse(as_utf8({std::istreambuf_iterator{file}, {}}));
  if (!entries.is_array() || entries.empty())
    throw std::runtime_error{"it is not a list of timings, or has none"};
  Run run;
  for (const nlohmann::json& entry : entries) {
    if (!entry.contains("name") || !entry["name"].is_string())
      throw std::runtime_error{std::format("row {} has no name", run.rows.size() + 1)};
    if (entry.contains("version") && number(entry, "version") > newest_version)
      throw std::runtime_error{
          std::format("it has version {}, and this weft reads up to {}", entry["version"].dump(), newest_version)};
    const double median = number(entry, "median_seconds");
    const double spread = number(entry, "spread");
    const double repeats = number(entry, "repeats");
    const Row row{median, 1.86 * spread * median / std::sqrt(repeats), entry.value("beats_hardware", false)};
    if (median == 0 || repeats == 0 || !run.rows.emplace(run.names.emplace_back(entry["name"]), row).second)
      throw std::runtime_error{std::format("the row {} is there twice, or has no time", entry["name"].dump())};
  }
  return run;
} catch (const std::exception& error) {
  throw std::runtime_error{std::format("{} cannot be read as timings: {}", path.string(), error.what())};
}

/// Returns a word for the row, in capitals if it fails.
///
/// The true change lies within three standard errors of the measured one. Failing to show a change does not show that
/// there is none, so "same" also needs the slow end of that range to be near the old time.
std::string_view verdict(const Row& before, const Row& after, const CompareLimits& limits) {
  if (after.beats_hardware)
    return "IMPOSSIBLE";
  const double change = after.median - before.median;
  const double noise = 3 * std::hypot(before.error, after.error);
  const double ignored = std::max(limits.percent / 100 * before.median, limits.microseconds * 1e-6);
  if (std::abs(change) > std::max(noise, ignored))
    return change > 0 ? "SLOWER" : "faster";
  // A gain within the noise earns no credit: a noisy old run may only look slow.
  const double largest_slowdown = std::max(change, 0.0) + noise;
  return largest_slowdown > std::max(limits.hidden_percent / 100 * before.median, ignored) ? "NOISY" : "same";
}

} // namespace

int compare(const std::filesystem::path& old_path, const std::filesystem::path& new_path, const CompareLimits& limits) {
  const Run before = read(old_path);
  const Run after = read(new_path);
  std::vector<std::string> names = before.names;
  std::ranges::copy_if(after.names, std::back_inserter(names),
                       [&](const std::string& name) { return !before.rows.contains(name); });
  const std::size_t width = std::ranges::max(names, {}, &std::string::size).size();

  int regressed = 0;
  int noisy = 0;
  std::cout << std::format("{:{}} {:>12} {:>12} {:>8}\n", "name", width, "old us", "new us", "change");
  for (const std::string& name : names) {
    std::string_view word = before.rows.contains(name) ? "MISSING" : "new";
    std::string figures;
    if (before.rows.contains(name) && after.rows.contains(name)) {
      const Row& old_row = before.rows.at(name);
      const Row& new_row = after.rows.at(name);
      word = verdict(old_row, new_row, limits);
      figures = std::format("{:12.2f} {:12.2f} {:+7.1f}%", 1e6 * old_row.median, 1e6 * new_row.median,
                            100 * (new_row.median / old_row.median - 1));
    }
    std::cout << std::format("{:{}} {:35} {}\n", name, width, figures, word);
    (word == "NOISY" ? noisy : regressed) += std::isupper(word[0]) != 0 ? 1 : 0;
  }
  std::cout << std::format("{} of {} rows regressed\n", regressed, before.rows.size());
  if (noisy > 0)
    std::cout << std::format("The runs are too noisy to tell for {} of {} rows: a slowdown of over {:g}% could hide "
                             "there. Measure again on an "
                             "idle machine, or with more repeats.\n",
                             noisy, before.rows.size(), limits.hidden_percent);
  return regressed + noisy > 0 ? 1 : 0;
}

} // namespace weft::command
