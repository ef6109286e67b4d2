// Graphs, built by capture or node by node.
#include "host/copies.hpp"
#include "host/kernels.hpp"

using namespace weft::machine;

namespace {

Task task_of(Runtime& runtime, const cudaKernelNodeParams* given) {
  const cudaKernelNodeParams& node = output(given);
  return kernel_task(runtime, node.func, {node.gridDim, node.blockDim, node.sharedMemBytes}, node.kernelParams);
}

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t handle, const cudaGraphNode_t* dependencies, std::size_t count,
                     const std::function<Task(Runtime&)>& make_task, cudaGraph_t child = nullptr) {
  return api([&](Runtime& runtime) {
    Graph& graph = runtime.streams.graphs.at(handle);
    require(node != nullptr && (dependencies != nullptr || count == 0));
    std::vector<std::size_t> after;
    for (cudaGraphNode_t dependency : std::span{dependencies, count})
      after.push_back(graph.index_of(dependency));
    const auto copy = child != nullptr ? std::make_shared<const Graph>(runtime.streams.graphs.at(child)) : nullptr;
    Graph::Node& added = graph.nodes[graph.add(Runtime::current_device, make_task(runtime), std::move(after))];
    added.child = copy;
    *node = added.handle;
  });
}

void replace_kernel(Runtime& runtime, Graph& graph, cudaGraphNode_t node, const cudaKernelNodeParams* parameters) {
  Task& task = graph.nodes[graph.index_of(node)].task;
  require(task.kernel != nullptr);
  task = task_of(runtime, parameters);
}

} // namespace

WEFT_API cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api([&](Runtime& runtime) { runtime.streams.begin_capture(runtime.stream(named(stream)), mode); });
}

WEFT_API cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api([&](Runtime& runtime) {
    output(graph) = nullptr;
    *graph = runtime.streams.end_capture(runtime.stream(named(stream)));
  });
}

WEFT_API cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                              unsigned long long* id, cudaGraph_t* graph,
                                              const cudaGraphNode_t** dependencies, const cudaGraphEdgeData** edges,
                                              std::size_t* count) {
  return api([&](Runtime& runtime) {
    if (dependencies != nullptr || edges != nullptr)
      refuse("cudaStreamGetCaptureInfo, asked for the dependencies");
    const Stream& stream = runtime.stream(named(handle));
    require(runtime.streams.would_join_capture(stream) == nullptr, cudaErrorStreamCaptureImplicit);
    const CapturePoint& point = stream.captured;
    output(status) = !point                      ? cudaStreamCaptureStatusNone
                     : point.capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                                 : cudaStreamCaptureStatusActive;
    if (point && id != nullptr)
      *id = address_of(point.capture->graph);
    if (point && graph != nullptr)
      *graph = point.capture->graph;
    if (point && count != nullptr)
      *count = point.after.size();
  });
}

WEFT_API cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

WEFT_API cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return api([&](Runtime&) { std::swap(output(mode), Streams::capture_mode); });
}

WEFT_API cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return api([&](Runtime& runtime) {
    require(flags == 0 && graph != nullptr);
    *graph = runtime.streams.graphs.add();
  });
}

WEFT_API cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return api([&](Runtime& runtime) { output(clone) = runtime.streams.graphs.add(runtime.streams.graphs.at(graph)); });
}

WEFT_API cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api([&](Runtime& runtime) { runtime.streams.graphs.remove(graph); });
}

WEFT_API cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                            std::size_t count, const cudaKernelNodeParams* parameters) {
  return add_node(node, graph, after, count, [&](Runtime& runtime) { return task_of(runtime, parameters); });
}

WEFT_API cudaError_t cudaGraphAddMemcpyNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                            std::size_t count, const cudaMemcpy3DParms* parameters) {
  return add_node(node, graph, after, count, [&](Runtime& runtime) {
    return copy_task(runtime, copy_of(runtime, output(parameters)), "a copy node");
  });
}

WEFT_API cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                              std::size_t count, void* to, const void* from, std::size_t bytes,
                                              cudaMemcpyKind kind) {
  return add_node(node, graph, after, count, [&](Runtime& runtime) {
    return copy_task(runtime, linear_copy(to, from, bytes, kind), "a copy node");
  });
}

WEFT_API cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                            std::size_t count, const cudaMemsetParams* parameters) {
  return add_node(node, graph, after, count, [&](Runtime& runtime) {
    const cudaMemsetParams& fill = output(parameters);
    return fill_task(runtime, {address_of(fill.dst), fill.pitch}, {fill.width * fill.elementSize, fill.height, 1},
                     fill.value, fill.elementSize, "a memset node");
  });
}

WEFT_API cudaError_t cudaGraphAddHostNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                          std::size_t count, const cudaHostNodeParams* parameters) {
  return add_node(node, graph, after, count,
                  [&](Runtime&) { return host_task(output(parameters).fn, parameters->userData); });
}

WEFT_API cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                           std::size_t count) {
  return add_node(node, graph, after, count, [](Runtime&) { return Task{}; });
}

WEFT_API cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                                std::size_t count, cudaGraph_t child) {
  return add_node(
      node, graph, after, count,
      [&](Runtime&) {
        require(child != nullptr);
        return Task{};
      },
      child);
}

WEFT_API cudaError_t cudaGraphAddDependencies(cudaGraph_t handle, const cudaGraphNode_t* from,
                                              const cudaGraphNode_t* to, const cudaGraphEdgeData* edges,
                                              std::size_t count) {
  return api([&](Runtime& runtime) {
    if (edges != nullptr)
      refuse("cudaGraphAddDependencies with data for its edges");
    Graph& graph = runtime.streams.graphs.at(handle);
    for (std::size_t index = 0; index < count; ++index)
      graph.nodes[graph.index_of(to[index])].after.push_back(graph.index_of(from[index]));
  });
}

WEFT_API cudaError_t cudaGraphGetNodes(cudaGraph_t handle, cudaGraphNode_t* nodes, std::size_t* count) {
  return api([&](Runtime& runtime) {
    const Graph& graph = runtime.streams.graphs.at(handle);
    for (std::size_t index = 0; nodes != nullptr && index < output(count); ++index)
      nodes[index] = index < graph.nodes.size() ? graph.nodes[index].handle : nullptr;
    output(count) = nodes != nullptr ? std::min(*count, graph.nodes.size()) : graph.nodes.size();
  });
}

WEFT_API cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t handle, unsigned long long /*flags*/) {
  return api([&](Runtime& runtime) {
    const Graph& graph = runtime.streams.graphs.at(handle);
    static_cast<void>(graph.in_order());
    output(instance) = runtime.streams.instances.add({graph});
  });
}

WEFT_API cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                                   unsigned long long flags) {
  return cudaGraphInstantiate(instance, graph, flags);
}

WEFT_API cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t instance, cudaGraphNode_t node,
                                                      const cudaKernelNodeParams* parameters) {
  return api([&](Runtime& runtime) {
    replace_kernel(runtime, runtime.streams.instances.at(instance).graph, node, parameters);
  });
}

WEFT_API cudaError_t cudaGraphExecUpdate(cudaGraphExec_t instance, cudaGraph_t handle,
                                         cudaGraphExecUpdateResultInfo* outcome) {
  return api([&](Runtime& runtime) {
    Graph& old = runtime.streams.instances.at(instance).graph;
    const Graph& graph = runtime.streams.graphs.at(handle);
    const bool is_alike = std::ranges::equal(old.nodes, graph.nodes, {}, &Graph::Node::after, &Graph::Node::after);
    output(outcome) = {is_alike ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateErrorTopologyChanged, nullptr,
                       nullptr};
    require(is_alike, cudaErrorGraphExecUpdateFailure);
    for (std::size_t index = 0; index < graph.nodes.size(); ++index)
      std::tie(old.nodes[index].task, old.nodes[index].child) =
          std::tie(graph.nodes[index].task, graph.nodes[index].child);
  });
}

WEFT_API cudaError_t cudaGraphUpload(cudaGraphExec_t instance, cudaStream_t /*stream*/) {
  return api([&](Runtime& runtime) { runtime.streams.instances.at(instance); });
}

WEFT_API cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return api([&](Runtime& runtime) {
    runtime.streams.launch(runtime.stream(named(stream)), runtime.streams.instances.at(instance));
  });
}

WEFT_API cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return api([&](Runtime& runtime) { runtime.streams.instances.remove(instance); });
}
