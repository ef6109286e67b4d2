// What the process that runs a case tells the one that reports it.
module weft.catch2:events;
import weft.prelude.standard;
import weft.core;

namespace weft {

enum class EventKind : std::uint8_t {
  // Catch2's own. A pass is one run of a case's body, for one section and one value of each generator.
  pass_starting,
  section_starting,
  assertion,
  benchmark_preparing,
  benchmark_starting,
  benchmark_ended,
  benchmark_failed,
  section_ended,
  pass_ended,
  case_ended,
  // weft's.
  generated,
  inconclusive,
  problem,  ///< A failure that no assertion reports.
  finished, ///< Nothing is left to check. A case cannot pass without it.
};

/// Both ends are the same program, so a value without pointers goes as its bytes.
template <class T>
concept PlainField = std::is_trivially_copyable_v<T> && !std::convertible_to<T, std::string_view>;

class EventWriter {
public:
  explicit EventWriter(EventKind kind) { *this << kind; }

  EventWriter& operator<<(const PlainField auto& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  /// Leaves out the middle of a text that no one would read to its end.
  EventWriter& operator<<(std::string_view text) {
    constexpr std::size_t part_bytes = std::size_t{512} << 10;
    if (text.size() <= 2 * part_bytes)
      return append(text);
    return append(detail::message(
        "{}\n[weft: {} bytes are left out here]\n{}",
        {text.substr(0, part_bytes), text.size() - 2 * part_bytes, text.substr(text.size() - part_bytes)}));
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

private:
  EventWriter& append(std::string_view text) {
    *this << text.size();
    bytes_ += text;
    return *this;
  }

  std::string bytes_;
};

/// Reads the fields in the order in which they were written.
class EventReader {
public:
  explicit EventReader(std::string_view bytes) : rest_{bytes} {}

  template <PlainField T>
  T next() {
    std::array<char, sizeof(T)> bytes{};
    take(sizeof(T)).copy(bytes.data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  }
  std::string text() { return std::string{take(next<std::size_t>())}; }

private:
  std::string_view take(std::size_t count) {
    check(count <= rest_.size(), "the report of the case is damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

using EventSink = std::function<void(std::string_view event)>;

enum class OutputChannel : std::uint8_t { out, error };

/// What the reporters want to hear.
struct ReporterWishes {
  bool passed_assertions = false;
  bool captured_output = false;
};

} // namespace weft
