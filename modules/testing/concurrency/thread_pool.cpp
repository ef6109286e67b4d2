module weft.testing;
import weft.prelude.standard;

namespace weft {

struct ThreadPool::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  bool closing = false;
  std::vector<std::thread> threads;

  ~State() { drain(); }

  void drain() {
    std::unique_lock lock{mutex};
    closing = true;
    changed.notify_all();
    lock.unlock();
    for (std::thread& thread : std::exchange(threads, {}))
      thread.join();
  }

  /// Returns an empty function when there will be no more.
  std::function<void()> next() {
    std::unique_lock lock{mutex};
    changed.wait(lock, [&] { return closing || !tasks.empty(); });
    if (tasks.empty())
      return {};
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    return task;
  }
};

ThreadPool::ThreadPool(int threads) : state_{std::make_unique<State>()} {
  check(threads > 0, "ThreadPool: cannot run on {} threads", threads);
  while (std::ssize(state_->threads) < threads)
    state_->threads.emplace_back([state = state_.get()] {
      while (const auto task = state->next())
        task();
    });
}

// Here, and not in the state's destructor alone, so that a task may still submit another while the pool drains.
ThreadPool::~ThreadPool() { state_->drain(); }

void ThreadPool::enqueue(std::function<void()> task) {
  const std::scoped_lock lock{state_->mutex};
  state_->tasks.push_back(std::move(task));
  state_->changed.notify_one();
}

} // namespace weft
