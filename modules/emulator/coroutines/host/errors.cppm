// The last error of each thread, and the findings that no synchronize has taken yet.
module;
#include <cstdio>
#include <weft/emulator/host.hpp>
module weft.emulator:errors;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.runtime;
import :launch;

namespace weft::emulator {

struct LastError {
  Code code = success;
  std::string reason;

  static LastError& of_this_thread() {
    thread_local LastError error;
    return error;
  }
};

class PendingFindings {
public:
  static PendingFindings& instance() {
    static auto* const pending = new PendingFindings; // outlives every static stream
    return *pending;
  }

  void add(int device, const std::vector<Finding>& findings) {
    const std::scoped_lock lock{mutex_};
    for (const Finding& finding : findings)
      if (std::vector<Finding>& pending = by_device_[device];
          ranges::find(pending, finding.key, &Finding::key) == pending.end())
        pending.push_back(finding);
    were_any |= !findings.empty();
  }

  /// Returns their text, which is empty if there are none.
  std::string take(int device) {
    const std::scoped_lock lock{mutex_};
    std::string text;
    if (const auto pending = by_device_.extract(device))
      for (const Finding& finding : pending.mapped())
        text += finding.text;
    return text;
  }

  bool were_any = false;
  std::atomic<bool> has_unread_refusal = false; ///< Of a launch by `<<<>>>`, which returns no code.
  std::atomic<int> running_launches = 0;

private:
  std::mutex mutex_;
  std::map<int, std::vector<Finding>> by_device_;
};

/// Runs one of the vendors' calls, and makes a code of what it throws.
Code attempt(const std::function<Code()>& call) {
  const auto result = try_call(call);
  if (result)
    return result.value();
  const ErrorCode error = result.status().code();
  return refuse(error == ErrorCode::out_of_memory ? out_of_memory
                : error == ErrorCode::no_device   ? no_device
                                                  : invalid_value,
                result.status().message().c_str());
}

/// The same for a call on a stream.
Code attempt_on(EmulatedStream* stream, const std::function<Code()>& call) {
  return detail::emulation::is_live(stream) ? attempt(call)
                                            : refuse(invalid_handle, "the stream is not one, or has been destroyed");
}

/// `cmake/workflow run` holds a program to more, since it may ignore every error code.
bool is_stand_alone() { return std::getenv("WEFT_FAIL_ON_FINDINGS") != nullptr; }

void print_findings(const std::string& text) {
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fputs(text.c_str(), stderr));
}

/// Ends a call that has waited. An error code has no room for findings, so they are printed too.
Code bring_findings() {
  const std::string text = PendingFindings::instance().take(current_device());
  if (text.empty())
    return success;
  print_findings(text);
  return refuse(launch_failure, text.c_str());
}

} // namespace weft::emulator
