module;
#include <weft/attributes.hpp>

#include <cstring>
#include <sched.h>
module weft.runtime;
import weft.prelude.standard;

namespace weft {
namespace {

struct Job {
  Index count;
  void (*run)(const void*, Index);
  const void* context;
  std::atomic<Index> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;
  int helpers = 0; ///< Guarded by the workers' mutex.

  void work() noexcept {
    for (Index task = next++; task < count; task = next++) {
      try {
        run(context, task);
      } catch (...) {
        next = count;
        if (!failed.exchange(true))
          failure = std::current_exception();
      }
    }
  }
};

class Workers {
public:
  /// Never destroyed, so that work can still run while static objects are.
  static Workers& instance() {
    static auto* const workers = new Workers;
    return *workers;
  }

  void run(Job& job) {
    std::unique_lock lock{mutex_};
    jobs_.push_back(&job);
    lock.unlock();
    for (Index woken = 1; woken < std::min<Index>(job.count, cpu_thread_count()); ++woken)
      job_posted_.notify_one();

    job.work();
    lock.lock();
    std::erase(jobs_, &job);
    helper_left_.wait(lock, [&] { return job.helpers == 0; });
  }

private:
  Workers() {
    for (int started = 1; started < cpu_thread_count(); ++started)
      std::thread{[this] { help(); }}.detach();
  }

  [[noreturn]] void help() {
    std::unique_lock lock{mutex_};
    for (;;) {
      job_posted_.wait(lock, [&] { return !jobs_.empty(); });
      Job& job = *jobs_.front();
      ++job.helpers;
      lock.unlock();
      job.work();
      lock.lock();
      std::erase(jobs_, &job);
      if (--job.helpers == 0)
        helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable helper_left_;
  std::vector<Job*> jobs_;
};

} // namespace

int cpu_thread_count() noexcept {
  static const int count = [] {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                           : static_cast<int>(std::thread::hardware_concurrency());
  }();
  return count;
}

void run_tasks(Index count, void (*run)(const void*, Index), const void* context) {
  Job job{.count = count, .run = run, .context = context};
  if (count > 1)
    Workers::instance().run(job);
  else
    job.work();
  if (job.failure)
    std::rethrow_exception(job.failure);
}

void detail::stream_bytes(const void* source, void* destination, std::size_t bytes) noexcept {
  // Only whole cache lines are streamed: part of one would go to memory as a slow partial write.
  constexpr std::size_t line = 64;
  using Line [[gnu::vector_size(line)]] = std::uint64_t;
  const auto* const from = static_cast<const std::byte*>(source);
  auto* const to = static_cast<std::byte*>(destination);
  const std::size_t head = std::min(bytes, gap_to_alignment(to, line));
  const std::size_t tail = head + (bytes - head) / line * line;
  if (head > 0)
    std::memcpy(to, from, head);
  with_widest_vectors([=]() WEFT_INLINED {
    for (std::size_t at = head; at < tail; at += line) {
      Line value;
      std::memcpy(&value, from + at, line);
      __builtin_nontemporal_store(value, reinterpret_cast<Line*>(to + at));
    }
  });
  if (tail < bytes)
    std::memcpy(to + tail, from + tail, bytes - tail);
}

void detail::finish_streaming() noexcept {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

} // namespace weft
