export module weft.runtime:task_queue;
import weft.prelude.standard;

export namespace weft::detail {

/// Tasks that start in the order given, on whichever threads call `serve`. Unlike the workers' tasks, they may block.
class TaskQueue {
public:
  /// Returns the number of tasks queued so far, this one included.
  std::uint64_t push(std::function<void()> task);

  /// Runs tasks until the queue is closed and empty.
  void serve();

  /// Lets `serve` return. A running task may still push another.
  void close();

  [[nodiscard]] std::uint64_t queued();
  [[nodiscard]] bool has_finished(std::uint64_t count);
  void wait_for(std::uint64_t count);

private:
  std::mutex mutex_;
  std::condition_variable task_queued_;
  std::condition_variable task_finished_;
  std::deque<std::function<void()>> tasks_;
  std::uint64_t queued_ = 0;
  std::uint64_t finished_ = 0;
  bool closed_ = false;
};

} // namespace weft::detail
