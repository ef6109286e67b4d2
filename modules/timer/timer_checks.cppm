// Looks for the ways in which a call can seem faster than it is.
module weft.timer:timer_checks;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.guards;
import :hardware;
import :stream_spans;
import :measure;
import :timing;

namespace weft {

[[noreturn]] void refuse_timing(const std::string& reason) {
  detail::fail(ErrorCode::check_failed, "measure: {}", reason);
}

/// No runtime lists its streams, but the device as a whole can be waited for.
class OtherStreamProbe {
public:
  explicit OtherStreamProbe(StreamRef stream) : stream_{std::move(stream)} {}

  /// Throws if the call leaves work elsewhere. Returns false if other work on the device hides whether it does.
  [[nodiscard]] bool check(const std::function<void()>& call) const {
    constexpr int trials = 5;
    constexpr double least_seconds = 10e-6;
    const auto least_of = [&](const std::function<void()>& work) {
      // The second shortest wait of all, since the host may be held up at any time, and other threads may be late.
      std::set<double> waits;
      for (int trial = 0; trial < trials && (waits.size() < 2 || *std::next(waits.begin()) > least_seconds); ++trial)
        waits.insert(wait_after(work) + trial * 1e-15);
      return *std::next(waits.begin());
    };
    const double after_call = least_of(call);
    if (after_call <= least_seconds)
      return true;
    const double after_nothing = least_of([] {});
    if (after_call > least_seconds + 3 * after_nothing)
      refuse_timing(detail::format("the call left about {:.3g} ms of work on another stream, where it is not timed. "
                                   "Make the timed stream wait for it",
                                   1e3 * after_call));
    return after_nothing <= least_seconds;
  }

private:
  /// Returns how long the device is busy once the stream is not: at once, or after another thread has had time to
  /// queue.
  [[nodiscard]] double wait_after(const std::function<void()>& work) const {
    detail::synchronize_device();
    work();
    stream_.synchronize();
    double longest = 0;
    for (const double pause : {0.0, 100e-6, 400e-6}) {
      for (const auto until = Clock::now() + Seconds{pause}; Clock::now() < until;)
        std::this_thread::yield();
      longest = std::max(longest, detail::seconds_until_idle());
    }
    return longest;
  }

  StreamRef stream_;
};

/// Copies of the inputs as they are now.
class InputCopies {
public:
  InputCopies(detail::DynamicExecutor executor, const std::vector<TimedInput>& inputs)
      : executor_{executor}, inputs_{inputs} {
    for (const TimedInput& input : inputs)
      detail::copy_view(reader_of(input), input.view, copies_.emplace_back(input.view, input.view.space).view());
    detail::wait_for(executor);
  }

  void check() const {
    detail::wait_for(executor_);
    for (std::size_t number = 0; number < inputs_.size(); ++number) {
      const TimedInput& input = inputs_[number];
      if (const detail::Finding changes =
              detail::find_elements(reader_of(input), input.view, detail::Bits::different, copies_[number].view());
          changes.count > 0)
        refuse_timing(
            detail::message("the call changed {} elements of input {}, counted from 0", {changes.count, number}));
    }
  }

private:
  [[nodiscard]] detail::DynamicExecutor reader_of(const TimedInput& input) const {
    weft::check(!executor_.is_cpu() || input.view.space != detail::SpaceKind::device,
                "measure: a call on the Cpu cannot have a device tensor as an input");
    return detail::executor_to_read(input.view, executor_);
  }

  detail::DynamicExecutor executor_;
  const std::vector<TimedInput>& inputs_;
  std::vector<detail::DynamicTensor> copies_;
};

Seed unforeseeable_seed() { return Seed{std::random_device{}()}; }

/// Runs the call on inputs that it cannot have seen, twice, since a cheat may tell the first such call from the others.
void check_results(detail::DynamicExecutor executor, const std::function<void()>& call, const TimerSteps& steps) {
  for (int round = 0; round < 2; ++round) {
    const Seed seed = unforeseeable_seed();
    steps.refresh(seed);
    if (steps.set_up)
      steps.set_up();
    const InputCopies inputs{executor, steps.inputs};
    call();
    inputs.check();
    if (const std::optional<std::string> failure = steps.check.failure())
      refuse_timing(detail::message("after timing, the call fails its check on fresh inputs from the seed {}\n{}",
                                    {seed.value, *failure}));
  }
}

/// Flags a timing that is too good to be true. A cache may hold part of the bytes, and is some times faster than the
/// memory.
void compare_with_peaks(Timing& timing, const Peaks& peaks) {
  constexpr double cache_speed_up = 8;
  const auto bytes = static_cast<double>(timing.bytes);
  const double from_memory = std::max(bytes - static_cast<double>(peaks.cache_bytes), bytes / cache_speed_up);
  const auto flag = [&](const char* unit, double rate, double peak) {
    timing.beats_hardware = true;
    timing.warnings.push_back(detail::format(
        "{:.4g} {} is more than the hardware's {:.4g}; is all the work done, and counted rightly?", rate, unit, peak));
  };
  if (peaks.bytes_per_second > 0 && from_memory > peaks.bytes_per_second * timing.median.count())
    flag("GB/s", timing.gigabytes_per_second(), 1e-9 * peaks.bytes_per_second);
  if (timing.peak_flops > 0 && timing.flops > timing.peak_flops * timing.median.count())
    flag("TFLOP/s", 1e-12 * timing.flops_per_second(), 1e-12 * timing.peak_flops);
}

} // namespace weft
