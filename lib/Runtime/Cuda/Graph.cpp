//===- Graph.cpp - A CUDA graph -------------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Graph.h"

#include <mutex>

namespace partita::runtime::cuda {

const GraphApi &GraphApi::get(const Api &api) {
  if (api.isSimulator()) {
    static const GraphApi simulated{&api};
    return simulated;
  }
  static const GraphApi real{&api};
  return real;
}

Owned<GraphHandle>
captureGraph(CurrentGpu &current, const Stream &stream,
             const std::function<void(StreamHandle)> &issue) {
  const GraphApi &api = GraphApi::get(stream.gpu.api);
  StreamHandle handle = stream.use(current);
  std::lock_guard lock(getCaptureMutex());
  // In any stricter mode, a library could not load its kernels meanwhile.
  api.beginCapture(handle, captureModeRelaxed);
  std::exception_ptr error;
  try {
    issue(handle);
  } catch (...) {
    error = std::current_exception();
  }
  GraphHandle captured = nullptr;
  Result result = api.endCapture.attempt(handle, &captured);
  Owned<GraphHandle> graph(captured, {&stream.gpu, &api.destroy});
  if (error)
    std::rethrow_exception(error);
  api.endCapture.check(result);
  return graph;
}

static CopyDescription describe(const DeviceCopy &copy) {
  return {{.address = copy.source}, {.address = copy.destination}, copy.bytes};
}

template <typename... Parameters>
static NodeHandle addNode(const GraphApi::AddEntry<Parameters...> &add,
                          GraphHandle graph, Graph::Nodes after,
                          std::type_identity_t<Parameters>... arguments) {
  NodeHandle node = nullptr;
  add(&node, graph, after.empty() ? nullptr : after.data(), after.size(),
      arguments...);
  return node;
}

Graph::Graph(CurrentGpu &current, const Gpu &gpu)
    : api(GraphApi::get(gpu.api)), gpu(gpu) {
  current.select(gpu);
  GraphHandle created = nullptr;
  api.create(&created, 0);
  graph = {created, {&gpu, &api.destroy}};
}

NodeHandle Graph::add(Nodes after, const KernelLaunch &launch) {
  return addNode(api.addKernel, graph.get(), after, &launch);
}

NodeHandle Graph::add(Nodes after, const DeviceCopy &copy) {
  CopyDescription description = describe(copy);
  return addNode(api.addCopy, graph.get(), after, &description,
                 copy.from.context);
}

NodeHandle Graph::add(Nodes after, const Event &recorded) {
  return addNode(api.addRecord, graph.get(), after, recorded.get());
}

NodeHandle Graph::add(Nodes after, const Owned<GraphHandle> &child) {
  return addNode(api.addChild, graph.get(), after, child.get());
}

void Graph::instantiate(CurrentGpu &current) {
  current.select(gpu);
  GraphExecHandle created = nullptr;
  api.instantiate(&created, graph.get(), 0);
  executable = {created, {&gpu, &api.destroyExec}};
}

void Graph::update(NodeHandle node, const KernelLaunch &launch) {
  api.setKernel(executable.get(), node, &launch);
}

void Graph::update(NodeHandle node, const DeviceCopy &copy) {
  CopyDescription description = describe(copy);
  api.setCopy(executable.get(), node, &description, copy.from.context);
}

void Graph::update(NodeHandle node, const Owned<GraphHandle> &child) {
  api.setChild(executable.get(), node, child.get());
}

bool Graph::launch(CurrentGpu &current, const Stream &stream,
                   const Setting &setting) const {
  Result result = api.launch.attempt(executable.get(), stream.use(current));
  if (isFault(result))
    api.launch.check(result);
  return setting.attempt([&] { api.launch.check(result); });
}

} // namespace partita::runtime::cuda
