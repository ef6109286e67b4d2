module weft.cases;
import weft.prelude.standard;

namespace weft {

struct ThreadPool::State {
  detail::TaskQueue tasks;
  std::vector<std::thread> threads;

  ~State() { drain(); }

  void drain() {
    tasks.close();
    for (std::thread& thread : threads)
      thread.join();
    threads.clear();
  }
};

ThreadPool::ThreadPool(int threads) : state_{std::make_unique<State>()} {
  check(threads > 0, "ThreadPool: cannot run on {} threads", threads);
  while (std::ssize(state_->threads) < threads)
    state_->threads.emplace_back([state = state_.get()] { state->tasks.serve(); });
}

// Here, and not in the state's destructor alone, so that a task may still submit another while the pool drains.
ThreadPool::~ThreadPool() { state_->drain(); }

void ThreadPool::enqueue(std::function<void()> task) { state_->tasks.push(std::move(task)); }

} // namespace weft
