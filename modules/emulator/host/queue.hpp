// Runs the work of all streams.
//
// Work runs on the thread that queues it, at once, unless it must wait: for a host function, or behind a kernel that
// polls for the host or another stream. Only then does a thread of the queue's own carry on. So a run is the same each
// time. A missing wait does not show in the values then, and is found by happens-before instead.
#pragma once
#include "check/stream_races.hpp"
#include "host/api.hpp"
#include "machine/launch.hpp"

#include <condition_variable>
#include <list>

namespace weft::machine {

/// What a stream or a graph's node does. A kernel has neither of the functions.
struct Task {
  std::string name;
  /// Adds the ranges that it touches.
  std::function<void(std::vector<Touch>&)> run = {};
  std::shared_ptr<const LaunchRequest> kernel = {};
  std::function<void(cudaError_t)> host_function = {};
  bool is_wefts_own = false; ///< Its host function stands for work of the device, and tells the host nothing.
};

/// Makes sure that a fault on the machine's memory comes here first, whatever handler the program has set since.
void guard_host_accesses();

class Queue {
public:
  Queue(std::mutex& mutex, GlobalMemory& memory, const Checks& checks)
      : races{memory}, mutex_{mutex}, memory_{memory}, checks_{checks} {}

  /// The task comes after `clock`, which then includes it.
  void submit(Task task, int device, const std::shared_ptr<Timeline>& timeline, StreamClock& clock);
  /// The caller holds the lock, which this lets go while it waits.
  void wait_for(StreamClock awaited);
  void wait_for_kernels();
  /// The host knows that this much is done.
  void acknowledge(const StreamClock& clock);

  [[nodiscard]] bool is_idle() const { return pending_.empty(); }

  /// Returns how the device's work has failed.
  cudaError_t error_on(int device);
  void clear_error(int device) { faults_.erase(device); }

  [[nodiscard]] const StreamClock& acknowledged() const { return acknowledged_; }
  [[nodiscard]] static bool is_in_host_function();

  /// Takes memory that is about to be freed from the kernels that wait.
  void withdraw(const Allocation& allocation);

  StreamRaces races;
  std::int64_t (*draw_delay_microseconds)(bool is_stream_idle) = nullptr; ///< If set, tasks start late.
  static inline thread_local bool holds_lock = false;                     ///< In a call of the program's.

private:
  struct Pending {
    Task task;
    int device;
    std::shared_ptr<const Work> work;
    StreamClock after, known_to_host;
    std::uint64_t number;
    std::optional<std::chrono::steady_clock::time_point> delayed_until = {};
    std::unique_ptr<Launch> launch = {};
    bool is_started = false;
  };
  using Position = std::list<Pending>::iterator;

  void attempt(Position pending);
  void run(Position pending);
  [[nodiscard]] bool is_delayed(Pending& pending);
  void start_host_function(Position pending);
  void finish(Position pending, std::span<const Touch> touches, Fault fault);
  void attempt_all();
  void carry_on_in_background();
  [[nodiscard]] std::chrono::microseconds pause_between_attempts() const;

  std::mutex& mutex_;
  GlobalMemory& memory_;
  const Checks& checks_;
  std::condition_variable progress_;
  std::list<Pending> pending_;
  StreamClock acknowledged_, all_queued_;
  std::map<int, Fault> faults_; ///< By device.
  int running_host_functions_ = 0;
  bool has_background_thread_ = false;
};

} // namespace weft::machine
