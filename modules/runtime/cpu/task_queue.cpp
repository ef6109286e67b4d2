module weft.runtime;
import weft.prelude.standard;

namespace weft::detail {

std::uint64_t TaskQueue::push(std::function<void()> task) {
  const std::scoped_lock lock{mutex_};
  tasks_.push_back(std::move(task));
  task_queued_.notify_one();
  return ++queued_;
}

void TaskQueue::serve() {
  std::unique_lock lock{mutex_};
  for (;;) {
    task_queued_.wait(lock, [&] { return closed_ || !tasks_.empty(); });
    if (tasks_.empty())
      return;
    {
      // Destroyed without the lock too, since its captures may queue work.
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
    lock.lock();
    ++finished_;
    task_finished_.notify_all();
  }
}

void TaskQueue::close() {
  const std::scoped_lock lock{mutex_};
  closed_ = true;
  task_queued_.notify_all();
}

std::uint64_t TaskQueue::queued() {
  const std::scoped_lock lock{mutex_};
  return queued_;
}

bool TaskQueue::has_finished(std::uint64_t count) {
  const std::scoped_lock lock{mutex_};
  return finished_ >= count;
}

void TaskQueue::wait_for(std::uint64_t count) {
  std::unique_lock lock{mutex_};
  task_finished_.wait(lock, [&] { return finished_ >= count; });
}

} // namespace weft::detail
