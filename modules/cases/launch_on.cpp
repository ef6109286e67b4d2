module;
#include <cstdio>
module weft.cases;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

std::atomic<void (*)(const std::string&)> skip_handler = nullptr;

/// Idle threads and streams. A launch takes its own out, so launches may nest and overlap.
struct Spares {
  static Spares& instance() {
    static auto* const spares = new Spares; // its threads and streams outlive every static owner
    return *spares;
  }

  template <class T>
  T take(std::vector<T>& idle, const auto& make) {
    std::unique_lock lock{mutex};
    if (idle.empty()) {
      lock.unlock();
      return make();
    }
    T taken = std::move(idle.back());
    idle.pop_back();
    return taken;
  }

  template <class T>
  void give_back(std::vector<T>& idle, T item) {
    const std::scoped_lock lock{mutex};
    idle.push_back(std::move(item));
  }

  std::mutex mutex;
  std::vector<std::unique_ptr<ThreadPool>> threads;
  std::array<std::vector<Stream>, 64> streams;
};

struct Run {
  RunContext context;
  std::optional<Stream> stream;
  Status failure = {};

  [[nodiscard]] StreamRef stream_or_default() const {
    return stream ? StreamRef{*stream} : default_stream(context.device);
  }

  void attempt(const auto& action) {
    if (const auto result = try_call(action); !result && failure.ok())
      failure = result.status();
  }
};

std::vector<Run> plan_runs(const Concurrency& concurrency, int thread) {
  Spares& spares = Spares::instance();
  std::vector<Run> runs;
  const int first_device = concurrency.devices == 0 ? current_device() : 0;
  for (const int device : ranges::views::iota(first_device, first_device + std::max(concurrency.devices, 1))) {
    const ScopedDevice scope{device};
    for (const int stream : ranges::views::indices(std::max(concurrency.streams, 1))) {
      runs.push_back({{thread, stream, device}, std::nullopt});
      if (concurrency.streams > 0)
        runs.back().stream = spares.take(spares.streams[device], [] { return Stream{}; });
    }
  }
  return runs;
}

LaunchResult skip(std::string reason) {
  if (auto* const handler = skip_handler.load())
    handler(reason);
  static_cast<void>(std::fprintf(stderr, "weft: skipped: %s\n", reason.c_str()));
  return {0, std::move(reason)};
}

} // namespace

void detail::set_skip_handler(void (*handler)(const std::string&)) { skip_handler = handler; }

LaunchResult run_concurrently(const Concurrency& concurrency, void (*run)(const void*, const RunContext&),
                              const void* body) {
  constexpr int most = 1024;
  check(concurrency.threads > 0 && concurrency.threads <= most && concurrency.streams >= 0 &&
            concurrency.streams <= most && concurrency.devices >= 0,
        "launch_on: cannot run on {} threads, {} streams and {} devices; it takes up to {} of each",
        concurrency.threads, concurrency.streams, concurrency.devices, most);
  if (const int needed = std::max(concurrency.devices, 1); needed > device_count())
    return skip(detail::message("launch_on needs {} devices, and this machine has {}", {needed, device_count()}));

  Spares& spares = Spares::instance();
  std::vector<std::vector<Run>> runs_of_threads;
  std::vector<std::unique_ptr<ThreadPool>> threads;
  for (const int thread : ranges::views::indices(concurrency.threads)) {
    runs_of_threads.push_back(plan_runs(concurrency, thread));
    threads.push_back(spares.take(spares.threads, [] { return std::make_unique<ThreadPool>(1); }));
  }

  std::latch start{concurrency.threads};
  std::vector<std::future<void>> finished;
  for (const auto [thread, own] : ranges::views::zip(threads, runs_of_threads))
    finished.push_back(thread->submit([&, &runs = own] {
      start.arrive_and_wait();
      for (Run& one : runs)
        one.attempt([&] {
          const ScopedStream scope{one.stream_or_default()};
          run(body, one.context);
          detail::check_no_pending_error("the end of the body");
        });
      // Only now, so that a thread's streams overlap.
      for (Run& one : runs)
        one.attempt([&] { one.stream_or_default().synchronize(); });
    }));
  for (const std::future<void>& one : finished)
    one.wait();

  LaunchResult result;
  std::string failures;
  int failed = 0;
  for (const auto [thread, runs] : ranges::views::zip(threads, runs_of_threads)) {
    spares.give_back(spares.threads, std::move(thread));
    for (Run& one : runs) {
      ++result.runs;
      if (one.stream)
        spares.give_back(spares.streams[one.context.device], std::move(*one.stream));
      if (!one.failure.ok()) {
        ++failed;
        failures +=
            detail::message("\nthread {}, stream {}, device {}: {}",
                            {one.context.thread, one.context.stream, one.context.device, one.failure.message()});
      }
    }
  }
  if (failed > 0)
    detail::fail(ErrorCode::check_failed, "launch_on: {} of {} runs failed{}", failed, result.runs, failures);
  return result;
}

std::size_t detail::stream_pool_size() {
  Spares& spares = Spares::instance();
  const std::scoped_lock lock{spares.mutex};
  return spares.streams[current_device()].size();
}

void resize_stream_pool(std::size_t streams) {
  Spares& spares = Spares::instance();
  const std::scoped_lock lock{spares.mutex};
  spares.streams[current_device()].resize(streams);
}

} // namespace weft
