// Streams and events, and the graphs into which streams may be captured.
#pragma once
#include "host/handles.hpp"
#include "host/queue.hpp"

#include <thread>

namespace weft::machine {

[[nodiscard]] Task host_task(cudaHostFn_t function, void* data);

struct Graph {
  struct Node {
    cudaGraphNode_t handle;
    int device;
    Task task;
    std::vector<std::size_t> after;
    std::shared_ptr<const Graph> child = {};
  };

  std::vector<Node> nodes;

  std::size_t add(int device, Task task, std::vector<std::size_t> after);
  [[nodiscard]] std::size_t index_of(cudaGraphNode_t handle) const;
  /// Returns the nodes so that each follows those it waits for. Throws if they wait in a circle.
  [[nodiscard]] std::vector<std::size_t> in_order() const;
};

struct Capture {
  cudaGraph_t graph;
  const void* origin;
  cudaStreamCaptureMode mode;
  bool is_invalid = false, has_ended = false;
};

/// A place in a capture: the nodes that the next one must wait for.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  std::vector<std::size_t> after;

  [[nodiscard]] explicit operator bool() const { return capture && !capture->has_ended; }
};

struct Stream {
  int device = 0;
  unsigned flags = cudaStreamDefault;
  int priority = 0, number = 0;
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>();
  StreamClock clock = {};
  CapturePoint captured = {};
};

struct Event {
  using Instant = std::optional<std::chrono::steady_clock::time_point>;

  int device = 0;
  unsigned flags = 0;
  StreamClock clock = {};
  std::shared_ptr<Instant> reached = {}; ///< Null until it is recorded.
  CapturePoint captured = {};
};

struct GraphInstance {
  Graph graph;
  std::vector<std::shared_ptr<Timeline>> chains = {};
  StreamClock last_launch = {};
};

class Streams {
public:
  explicit Streams(Queue& queue) : queue_{queue} {}

  cudaStream_t create(int device, unsigned flags, int priority);
  void destroy(cudaStream_t handle);
  /// Knows the default streams of that device too.
  Stream& at(cudaStream_t handle, int device);

  /// Queues the task, or adds it to the graph that the stream is captured into.
  void submit(Stream& stream, Task task);
  void launch(Stream& stream, GraphInstance& instance);
  void record(Stream& stream, Event& event);
  void wait(Stream& stream, const Event& event);
  Event& uncaptured_event(cudaEvent_t handle);
  double milliseconds_between(cudaEvent_t start_handle, cudaEvent_t end_handle);

  /// These return what the host would wait for.
  StreamClock work_of(Stream& stream);
  StreamClock work_of_device(int device);
  StreamClock queued_on(int device) { return device_at(device).of_all_streams; }
  /// Whether it is the legacy stream, and a stream that it would wait for is being captured.
  [[nodiscard]] Capture* would_join_capture(const Stream& stream);
  /// A call that may wait spoils the captures that forbid it, and then throws.
  void forbid_during_capture();

  void begin_capture(Stream& stream, cudaStreamCaptureMode mode);
  cudaGraph_t end_capture(Stream& stream);
  void reset(int device);

  Handles<Event, cudaEvent_t> events;
  Handles<Graph, cudaGraph_t, cudaErrorInvalidValue> graphs;
  Handles<GraphInstance, cudaGraphExec_t, cudaErrorInvalidValue> instances;
  static inline thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

private:
  struct Device {
    Stream legacy;
    StreamClock of_blocking_streams, of_all_streams;
  };

  Device& device_at(int device);
  [[nodiscard]] bool is_legacy(const Stream& stream) { return &stream == &device_at(stream.device).legacy; }
  /// The legacy stream and the blocking ones wait for each other.
  void order_with_legacy(Stream& stream);
  void note_queued(const Stream& stream);
  void launch_nodes(const Graph& graph, GraphInstance& instance, std::size_t& next_chain, StreamClock& clock);

  Queue& queue_;
  Handles<Stream, cudaStream_t> streams_;
  std::map<int, Device> devices_;
  std::map<std::shared_ptr<Capture>, std::thread::id> captures_;
  int created_ = 0;
};

} // namespace weft::machine
