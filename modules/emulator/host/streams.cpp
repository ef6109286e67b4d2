#include "host/streams.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

[[noreturn]] void spoil(Capture& capture, cudaError_t code) {
  capture.is_invalid = true;
  throw ApiError{code};
}

} // namespace

Task host_task(cudaHostFn_t function, void* data) {
  require(function != nullptr);
  return {.name = "a host function", .host_function = [=](cudaError_t status) {
            if (status == cudaSuccess)
              function(data);
          }};
}

std::size_t Graph::add(int device, Task task, std::vector<std::size_t> after) {
  static std::uintptr_t last_handle = 0;
  nodes.push_back({reinterpret_cast<cudaGraphNode_t>(last_handle += 16), device, std::move(task), std::move(after)});
  return nodes.size() - 1;
}

std::size_t Graph::index_of(cudaGraphNode_t handle) const {
  const auto found = std::ranges::lower_bound(nodes, handle, std::less{}, &Node::handle);
  require(found != nodes.end() && found->handle == handle);
  return found - nodes.begin();
}

std::vector<std::size_t> Graph::in_order() const {
  std::vector<std::vector<std::size_t>> followers(nodes.size());
  std::vector<std::size_t> order;
  std::vector<std::size_t> awaited;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::size_t earlier : nodes[index].after)
      followers[earlier].push_back(index);
    if (awaited.emplace_back(nodes[index].after.size()) == 0)
      order.push_back(index);
  }
  for (std::size_t at = 0; at < order.size(); ++at)
    for (const std::size_t follower : followers[order[at]])
      if (--awaited[follower] == 0)
        order.push_back(follower);
  require(order.size() == nodes.size());
  return order;
}

Streams::Device& Streams::device_at(int device) {
  const auto [entry, is_new] = devices_.try_emplace(device);
  if (is_new) {
    entry->second.legacy.device = device;
    entry->second.legacy.timeline->name =
        device == 0 ? "the default stream" : std::format("the default stream of device {}", device);
  }
  return entry->second;
}

cudaStream_t Streams::create(int device, unsigned flags, int priority) {
  Stream stream{device, flags, priority, ++created_};
  stream.timeline->name = std::format("stream {}", created_);
  return streams_.add(std::move(stream));
}

void Streams::destroy(cudaStream_t handle) {
  if (const CapturePoint& point = streams_.at(handle).captured;
      point && point.capture->origin == &streams_.at(handle)) {
    point.capture->has_ended = true;
    captures_.erase(point.capture);
  }
  streams_.remove(handle);
}

Stream& Streams::at(cudaStream_t handle, int device) {
  if (handle == nullptr || handle == cudaStreamLegacy)
    return device_at(device).legacy;
  if (handle == cudaStreamPerThread) {
    static thread_local std::array<cudaStream_t, 16> own{};
    if (!streams_.all().contains(reinterpret_cast<std::uintptr_t>(own.at(device))))
      streams_.at(own.at(device) = create(device, cudaStreamDefault, 0)).timeline->name += " (a thread's default)";
    handle = own.at(device);
  }
  return streams_.at(handle);
}

Capture* Streams::would_join_capture(const Stream& stream) {
  if (!captures_.empty() && is_legacy(stream))
    for (auto& [handle, other] : streams_.all())
      if (other.captured && other.device == stream.device && other.flags == cudaStreamDefault)
        return other.captured.capture.get();
  return nullptr;
}

void Streams::order_with_legacy(Stream& stream) {
  const Device& device = device_at(stream.device);
  if (!is_legacy(stream)) {
    if (stream.flags == cudaStreamDefault)
      stream.clock.join(device.legacy.clock);
    return;
  }
  if (Capture* const capture = would_join_capture(stream))
    spoil(*capture, cudaErrorStreamCaptureImplicit);
  stream.clock.join(device.of_blocking_streams);
}

void Streams::note_queued(const Stream& stream) {
  Device& device = device_at(stream.device);
  device.of_all_streams.join(stream.clock);
  if (stream.flags == cudaStreamDefault)
    device.of_blocking_streams.join(stream.clock);
}

void Streams::submit(Stream& stream, Task task) {
  if (CapturePoint& point = stream.captured) {
    require(!point.capture->is_invalid, cudaErrorStreamCaptureInvalidated);
    point.after = {graphs.at(point.capture->graph).add(stream.device, std::move(task), point.after)};
    return;
  }
  order_with_legacy(stream);
  queue_.submit(std::move(task), stream.device, stream.timeline, stream.clock);
  note_queued(stream);
}

/// A node continues the chain of one that it waits for, or else starts another. Only the graph's edges order chains.
void Streams::launch_nodes(const Graph& graph, GraphInstance& instance, std::size_t& next_chain, StreamClock& clock) {
  const StreamClock start = clock;
  std::vector<StreamClock> clocks(graph.nodes.size(), start);
  std::vector<std::shared_ptr<Timeline>> open_chains(graph.nodes.size());
  for (const std::size_t index : graph.in_order()) {
    const Graph::Node& node = graph.nodes[index];
    for (const std::size_t earlier : node.after) {
      clocks[index].join(clocks[earlier]);
      if (!open_chains[index])
        open_chains[index] = std::move(open_chains[earlier]);
    }
    if (!open_chains[index]) {
      if (next_chain == instance.chains.size())
        instance.chains.push_back(std::make_shared<Timeline>(std::format("branch {} of a graph", next_chain + 1)));
      open_chains[index] = instance.chains[next_chain++];
    }
    if (node.child)
      launch_nodes(*node.child, instance, next_chain, clocks[index]);
    queue_.submit(node.task, node.device, open_chains[index], clocks[index]);
    clock.join(clocks[index]);
  }
}

void Streams::launch(Stream& stream, GraphInstance& instance) {
  if (stream.captured)
    spoil(*stream.captured.capture, cudaErrorStreamCaptureUnsupported);
  order_with_legacy(stream);
  stream.clock.join(instance.last_launch);
  std::size_t next_chain = 0;
  launch_nodes(instance.graph, instance, next_chain, stream.clock);
  instance.last_launch = stream.clock;
  note_queued(stream);
}

void Streams::record(Stream& stream, Event& event) {
  require(event.device == stream.device, cudaErrorInvalidResourceHandle);
  event.captured = stream.captured;
  if (event.captured)
    return;
  event.reached = std::make_shared<Event::Instant>();
  submit(stream,
         {"an event", [reached = event.reached](std::vector<Touch>&) { *reached = std::chrono::steady_clock::now(); }});
  event.clock = stream.clock;
}

void Streams::wait(Stream& stream, const Event& event) {
  if (event.captured) {
    if (stream.captured && stream.captured.capture != event.captured.capture)
      spoil(*stream.captured.capture, cudaErrorStreamCaptureMerge);
    if (is_legacy(stream))
      spoil(*event.captured.capture, cudaErrorStreamCaptureImplicit);
    if (!stream.captured)
      stream.captured = {event.captured.capture, {}};
    for (const std::size_t node : event.captured.after)
      if (std::ranges::find(stream.captured.after, node) == stream.captured.after.end())
        stream.captured.after.push_back(node);
  } else if (stream.captured) {
    if (event.reached)
      spoil(*stream.captured.capture, cudaErrorStreamCaptureIsolation);
  } else {
    order_with_legacy(stream);
    stream.clock.join(event.clock);
    note_queued(stream);
  }
}

Event& Streams::uncaptured_event(cudaEvent_t handle) {
  Event& event = events.at(handle);
  require(!event.captured, cudaErrorCapturedEvent);
  return event;
}

double Streams::milliseconds_between(cudaEvent_t start_handle, cudaEvent_t end_handle) {
  const Event& start = uncaptured_event(start_handle);
  const Event& end = uncaptured_event(end_handle);
  require(start.reached && end.reached && ((start.flags | end.flags) & cudaEventDisableTiming) == 0 &&
              start.device == end.device,
          cudaErrorInvalidResourceHandle);
  require(*start.reached && *end.reached, cudaErrorNotReady);
  queue_.acknowledge(end.clock);
  return std::chrono::duration<double, std::milli>{**end.reached - **start.reached}.count();
}

StreamClock Streams::work_of(Stream& stream) {
  if (stream.captured)
    spoil(*stream.captured.capture, cudaErrorStreamCaptureUnsupported);
  if (is_legacy(stream))
    order_with_legacy(stream);
  return stream.clock;
}

StreamClock Streams::work_of_device(int device) {
  for (const auto& [capture, thread] : captures_)
    spoil(*capture, cudaErrorStreamCaptureUnsupported);
  return queued_on(device);
}

void Streams::forbid_during_capture() {
  for (const auto& [capture, thread] : captures_) {
    const bool is_own = thread == std::this_thread::get_id();
    const bool are_both_global =
        capture->mode == cudaStreamCaptureModeGlobal && capture_mode == cudaStreamCaptureModeGlobal;
    if (are_both_global ||
        (is_own && capture->mode != cudaStreamCaptureModeRelaxed && capture_mode != cudaStreamCaptureModeRelaxed))
      spoil(*capture, cudaErrorStreamCaptureUnsupported);
  }
}

void Streams::begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  require(!is_legacy(stream), cudaErrorStreamCaptureUnsupported);
  require(!stream.captured, cudaErrorIllegalState);
  stream.captured = {std::make_shared<Capture>(graphs.add(), &stream, mode), {}};
  captures_[stream.captured.capture] = std::this_thread::get_id();
}

cudaGraph_t Streams::end_capture(Stream& stream) {
  require(static_cast<bool>(stream.captured), cudaErrorIllegalState);
  require(stream.captured.capture->origin == &stream, cudaErrorStreamCaptureUnmatched);
  const CapturePoint end = std::exchange(stream.captured, {});
  end.capture->has_ended = true;
  captures_.erase(end.capture);

  const Graph& graph = graphs.at(end.capture->graph);
  std::vector<bool> is_awaited(graph.nodes.size());
  for (const std::size_t last : end.after)
    is_awaited[last] = true;
  for (const Graph::Node& node : graph.nodes)
    for (const std::size_t earlier : node.after)
      is_awaited[earlier] = true;
  if (end.capture->is_invalid || std::ranges::find(is_awaited, false) != is_awaited.end()) {
    graphs.remove(end.capture->graph);
    throw ApiError{end.capture->is_invalid ? cudaErrorStreamCaptureInvalidated : cudaErrorStreamCaptureUnjoined};
  }
  return end.capture->graph;
}

void Streams::reset(int device) {
  std::erase_if(streams_.all(), [&](const auto& entry) { return entry.second.device == device; });
  std::erase_if(events.all(), [&](const auto& entry) { return entry.second.device == device; });
}

} // namespace weft::machine
