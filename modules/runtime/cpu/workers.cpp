module;
#include <pthread.h>
#include <sched.h>
module weft.runtime;
import weft.prelude.standard;

namespace weft {
namespace {

thread_local detail::InterruptCheck interrupt_check = nullptr;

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
        if (interrupt_check != nullptr)
          interrupt_check();
        run(context, task);
      } catch (...) {
        next = count;
        if (!failed.exchange(true))
          failure = std::current_exception();
      }
    }
  }
};

/// Set in a child that was forked after the workers had started. It has none of them, so it works alone.
std::atomic<bool> is_forked = false;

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
    for (Index woken = 1; woken < std::min<Index>(job.count, detail::cpu_thread_count()); ++woken)
      job_posted_.notify_one();

    job.work();
    lock.lock();
    std::erase(jobs_, &job);
    helper_left_.wait(lock, [&] { return job.helpers == 0; });
  }

private:
  Workers() {
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
    for (int started = 1; started < detail::cpu_thread_count(); ++started)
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

int detail::cpu_thread_count() noexcept {
  static const int count = [] {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                           : static_cast<int>(std::thread::hardware_concurrency());
  }();
  return count;
}

detail::InterruptCheck detail::set_interrupt_check(InterruptCheck check) noexcept {
  return std::exchange(interrupt_check, check);
}

void run_tasks(Index count, void (*run)(const void*, Index), const void* context) {
  Job job{.count = count, .run = run, .context = context};
  if (count > 1 && !is_forked)
    Workers::instance().run(job);
  else
    job.work();
  if (job.failure)
    std::rethrow_exception(job.failure);
}

Index detail::piece_size(Index count, const PieceRule& rule) {
  return round_up(std::max(ceil_div(count, rule.per_thread * detail::cpu_thread_count()), rule.least), rule.multiple);
}

} // namespace weft
