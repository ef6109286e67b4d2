module;
#include <iostream>
module weft.catch2;
import weft.prelude.standard;
import :case_output;
import :events;

namespace weft {
namespace {

constexpr std::size_t start_bytes = std::size_t{8} << 20;
constexpr std::size_t end_bytes = std::size_t{1} << 20;

void keep_last(std::string& text, std::size_t count) { text.erase(0, text.size() - std::min(text.size(), count)); }

} // namespace

/// While it lives, a stream of this process writes to a case's output.
class CaseOutput::Redirection final : public std::streambuf {
public:
  Redirection(std::ostream& stream, CaseOutput& output, OutputChannel channel)
      : stream_{stream}, output_{output}, channel_{channel}, original_{stream.rdbuf(this)} {}
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;
  ~Redirection() override { stream_.rdbuf(original_); }

protected:
  std::streamsize xsputn(const char* text, std::streamsize count) override {
    output_.write(channel_, {text, static_cast<std::size_t>(count)});
    return count;
  }
  int_type overflow(int_type code) override {
    if (const char letter = traits_type::to_char_type(code); code != traits_type::eof())
      xsputn(&letter, 1);
    return traits_type::not_eof(code);
  }

private:
  std::ostream& stream_;
  CaseOutput& output_;
  OutputChannel channel_;
  std::streambuf* original_;
};

CaseOutput::CaseOutput(bool captures) : captures_{captures} {}
CaseOutput::~CaseOutput() = default;

void CaseOutput::write(OutputChannel channel, std::string_view text) {
  const std::scoped_lock lock{mutex_};
  Channel& state = state_of(channel);
  const std::string_view start = text.substr(0, start_bytes - std::min<std::uint64_t>(state.written, start_bytes));
  state.written += text.size();
  release(channel, start);
  text.remove_prefix(start.size());
  state.end += text.substr(text.size() - std::min(text.size(), end_bytes));
  if (state.end.size() > 2 * end_bytes) // not at once, which would move it all for each write
    keep_last(state.end, end_bytes);
}

void CaseOutput::capture_own_streams() {
  if (!captures_ || !redirections_.empty())
    return;
  redirections_.push_back(std::make_unique<Redirection>(std::cout, *this, OutputChannel::out));
  redirections_.push_back(std::make_unique<Redirection>(std::cerr, *this, OutputChannel::error));
  redirections_.push_back(std::make_unique<Redirection>(std::clog, *this, OutputChannel::error));
}

void CaseOutput::finish() {
  const std::scoped_lock lock{mutex_};
  for (const OutputChannel channel : {OutputChannel::out, OutputChannel::error}) {
    Channel& state = state_of(channel);
    keep_last(state.end, end_bytes);
    if (state.written > start_bytes + end_bytes)
      release(channel, detail::message("\n[weft: {} bytes of output are left out here]\n",
                                       {state.written - start_bytes - end_bytes}));
    release(channel, std::exchange(state.end, {}));
  }
}

PrintedText CaseOutput::take_pass() {
  redirections_.clear();
  const std::scoped_lock lock{mutex_};
  const auto take = [](Channel& state) {
    return state.captured.substr(std::exchange(state.taken, state.captured.size()));
  };
  return {take(out_), take(error_)};
}

PrintedText CaseOutput::take_all() {
  const std::scoped_lock lock{mutex_};
  return {std::exchange(out_, {}).captured, std::exchange(error_, {}).captured};
}

void CaseOutput::release(OutputChannel channel, std::string_view text) {
  if (captures_)
    state_of(channel).captured += text;
  else if (!text.empty())
    (channel == OutputChannel::out ? std::cout : std::cerr) << text << std::flush;
}

} // namespace weft
