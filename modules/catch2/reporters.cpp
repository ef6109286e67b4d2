// Catch2's writers let through bytes that XML or JSON cannot hold, and these can come from output, messages, names and
// tags. So they are caught where all of those meet: in the stream that a reporter writes to.
module;
#include <catch2/catch_config.hpp>
#include <catch2/interfaces/catch_interfaces_registry_hub.hpp>
#include <catch2/internal/catch_istream.hpp>
#include <catch2/internal/catch_reporter_registry.hpp>
#include <catch2/reporters/catch_reporter_multi.hpp>

#include <locale>
#include <ostream>
module weft.catch2;
import weft.prelude.standard;
import :reporters;

namespace weft {
namespace {

/// XML 1.0's `Char`. JSON holds all of these too.
bool is_allowed(char32_t code) {
  return code == '\t' || code == '\n' || code == '\r' || (code >= 0x20 && code <= 0xd7ff) ||
         (code >= 0xe000 && code <= 0xfffd) || code >= 0x10000;
}

/// Returns the length of the UTF-8 character at the start of the text, or 0 if there is no allowed one.
std::size_t allowed_length(std::string_view text) {
  static const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* const begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* read = begin;
  char32_t code = 0;
  char32_t* written = &code;
  std::mbstate_t state{};
  utf8.in(state, begin, begin + text.size(), read, &code, &code + 1, written);
  return written != &code && is_allowed(code) ? read - begin : 0;
}

/// Passes text on line by line, with each byte that is not allowed as `\xFF`, which is how Catch2 writes some in XML.
class EscapingStream final : public Catch::IStream, private std::streambuf {
public:
  /// `backslash` is how the format spells one.
  EscapingStream(Catch::Detail::unique_ptr<Catch::IStream> target, std::string_view backslash)
      : target_{std::move(target)}, backslash_{backslash} {}
  ~EscapingStream() override { pass_on(); }

  std::ostream& stream() override { return stream_; }
  [[nodiscard]] bool isConsole() const override { return target_->isConsole(); }

protected:
  int_type overflow(int_type code) override {
    if (code != traits_type::eof())
      line_ += traits_type::to_char_type(code);
    if (code == '\n')
      pass_on();
    return traits_type::not_eof(code);
  }
  int sync() override { return target_->stream().flush() ? 0 : -1; }

private:
  void pass_on() {
    std::string valid;
    for (std::string_view rest = line_; !rest.empty();) {
      const std::size_t length = allowed_length(rest);
      if (length > 0)
        valid += rest.substr(0, length);
      else
        valid += detail::format("{}x{:02X}", backslash_, static_cast<unsigned char>(rest.front()));
      rest.remove_prefix(std::max<std::size_t>(length, 1));
    }
    target_->stream() << valid;
    line_.clear();
  }

  Catch::Detail::unique_ptr<Catch::IStream> target_;
  std::string_view backslash_;
  std::string line_;
  std::ostream stream_{this};
};

Catch::Detail::unique_ptr<Catch::IStream> make_stream(const Catch::ProcessedReporterSpec& wanted) {
  const std::string name = detail::lower_case(wanted.name);
  auto stream = Catch::makeStream(wanted.outputFilename);
  if (name == "json")
    return Catch::Detail::make_unique<EscapingStream>(std::move(stream), R"(\\)");
  if (name == "xml" || name == "junit" || name == "sonarqube")
    return Catch::Detail::make_unique<EscapingStream>(std::move(stream), R"(\)");
  return stream;
}

/// Later versions of Catch2 give each reporter a verbosity of its own.
Catch::IEventListenerPtr make_reporter(const Catch::Config& config, const auto& wanted) {
  const auto make = [&](const auto&... verbosity) {
    return Catch::getRegistryHub().getReporterRegistry().create(
        wanted.name, {&config, make_stream(wanted), wanted.colourMode, verbosity..., wanted.customOptions});
  };
  if constexpr (requires { wanted.verbosity; })
    return make(wanted.verbosity);
  else
    return make();
}

} // namespace

void add_reporters(Catch::MultiReporter& reporters, const Catch::Config& config) {
  for (const auto& wanted : config.getProcessedReporterSpecs())
    reporters.addReporter(make_reporter(config, wanted));
}

} // namespace weft
