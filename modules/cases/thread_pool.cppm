export module weft.cases:thread_pool;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// Runs tasks on its threads, starting them in the order given. Destroying it finishes every task first.
class ThreadPool {
public:
  explicit ThreadPool(int threads = detail::cpu_thread_count());
  ~ThreadPool();

  /// The future, for which the caller includes `<future>`, holds the task's result or exception.
  template <std::invocable Task>
  [[nodiscard]] auto submit(Task task) {
    const auto packaged = std::make_shared<std::packaged_task<std::invoke_result_t<Task&>()>>(std::move(task));
    auto result = packaged->get_future();
    enqueue([packaged] { (*packaged)(); });
    return result;
  }

private:
  void enqueue(std::function<void()> task);

  struct State;
  std::unique_ptr<State> state_;
};

} // namespace weft
