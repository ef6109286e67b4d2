// The errors of all streams are in one list, so that none is lost with its stream.
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

struct UntakenErrors {
  static UntakenErrors& instance() {
    static auto* const list = new UntakenErrors; // outlives every static stream
    return *list;
  }

  /// Needs the mutex.
  std::uint64_t add(Status failure) {
    ++last_number;
    errors.emplace(last_number, std::move(failure));
    return last_number;
  }

  std::mutex mutex;
  std::map<std::uint64_t, Status> errors;
  std::uint64_t last_number = 0;
};

/// Any stream brings them.
Status take_findings() {
  if constexpr (Gpu::is_emulated)
    return backend::take_findings();
  else
    return {};
}

} // namespace

void StreamState::report(Status failure) {
  UntakenErrors& list = UntakenErrors::instance();
  const std::scoped_lock lock{list.mutex};
  if (!list.errors.contains(error_number))
    error_number = list.add(std::move(failure));
}

Status StreamState::first_error() const {
  if (error_number == 0) [[likely]]
    return {};
  UntakenErrors& list = UntakenErrors::instance();
  const std::scoped_lock lock{list.mutex};
  const auto found = list.errors.find(error_number);
  return found != list.errors.end() ? found->second : Status{};
}

Status StreamState::take_error() {
  if (error_number == 0) [[likely]]
    return take_findings();
  UntakenErrors& list = UntakenErrors::instance();
  const std::scoped_lock lock{list.mutex};
  const auto entry = list.errors.extract(error_number);
  error_number = 0;
  return entry ? std::move(entry.mapped()) : take_findings();
}

void report_stray_error(Status failure) {
  UntakenErrors& list = UntakenErrors::instance();
  const std::scoped_lock lock{list.mutex};
  list.add(std::move(failure));
}

void detail::check_no_pending_error(const char* operation) {
  if (device_count() > 0)
    backend::take_pending_error(
        message("before {}, a launch or another call failed, and nobody read its error", {operation}))
        .throw_if_failed();
}

std::vector<Status> detail::finish_all_work() {
  std::vector<Status> failures;
  if (const auto checked = try_call(check_no_pending_error, "the end of the case"); !checked)
    failures.push_back(checked.status());
  for (int device = 0; device < device_count(); ++device) {
    const auto waited = try_call([&] {
      const OnDevice on_device{device};
      backend::synchronize_device();
    });
    if (!waited)
      failures.push_back(waited.status());
    if (Status findings = take_findings(); !findings.ok())
      failures.push_back(std::move(findings));
  }
  destroy_retired_callbacks();

  UntakenErrors& list = UntakenErrors::instance();
  const std::scoped_lock lock{list.mutex};
  for (auto& [number, failure] : list.errors)
    failures.push_back(std::move(failure));
  list.errors.clear();
  return failures;
}

} // namespace weft
