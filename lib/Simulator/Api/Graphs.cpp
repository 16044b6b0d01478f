//===- Graphs.cpp - The driver API: graphs --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Api/Nodes.h"
#include "Simulator/Driver/Entry.h"

#include <utility>

namespace partita::sim {

using NodeMaker = std::function<Node(Machine &)>;

static Status addNode(const char *name, Handle *result, Handle graphHandle,
                      const Handle *dependencies, size_t count,
                      const NodeMaker &make) {
  return enter(name, [&](Machine &machine) {
    Graph &graph = machine.getGraph(graphHandle);
    Node node = make(machine);
    for (size_t index = 0; index < count; ++index)
      if (!node.dependencies
               .insert(graph.find((&required(dependencies))[index]))
               .second)
        fail(Status::InvalidValue, "a dependency is listed twice");
    required(result) = node.handle = machine.newHandle();
    graph.nodes.push_back(std::move(node));
  });
}

static Status updateNode(const char *name, Handle executableHandle,
                         Handle handle, const NodeMaker &make) {
  return enter(name, [&](Machine &machine) {
    ExecutableGraph &executable = machine.getExecutableGraph(executableHandle);
    if (!machine.graphs.contains(executable.source))
      fail(Status::InvalidValue,
           "the node was destroyed with the graph that was instantiated");
    Node &node = executable.graph.nodes[executable.graph.find(handle)];
    Node updated = make(machine);
    if (updated.identity != node.identity)
      fail(Status::InvalidValue,
           "an update cannot change a node's kind or context, the "
           "devices between which it copies, or a child graph's topology");
    node.work = std::move(updated.work);
  });
}

static Node makeChildNode(Machine &machine, Handle child) {
  const Graph &graph = machine.getGraph(child);
  Node node{{Node::Child, machine.getCurrent()},
            [clone = graph](Machine &machine, Stream &stream) {
              clone.run(machine, stream);
            }};
  for (const Node &member : graph.nodes) {
    node.identity.members.push_back(member.identity);
    node.identity.edges.push_back(member.dependencies);
  }
  return node;
}

extern "C" {

Status cuGraphCreate(Handle *graph, unsigned flags) {
  return enter(__func__, [&](Machine &machine) {
    if (flags != 0)
      fail(Status::InvalidValue, "the flags must be 0");
    machine.graphs.emplace(required(graph) = machine.newHandle(), Graph());
  });
}

Status cuGraphDestroy(Handle graph) {
  auto destroy = [&](Machine &machine) {
    machine.getGraph(graph);
    machine.graphs.erase(graph);
  };
  return enter(__func__, destroy, CallKind::Releases);
}

Status cuGraphGetNodes(Handle graph, Handle *handles, size_t *count) {
  return enter(__func__, [&](Machine &machine) {
    const std::vector<Node> &nodes = machine.getGraph(graph).nodes;
    size_t capacity = handles ? required(count) : 0;
    for (size_t index = 0; index < capacity; ++index)
      handles[index] = index < nodes.size() ? nodes[index].handle : 0;
    required(count) = handles ? std::min(capacity, nodes.size()) : nodes.size();
  });
}

Status cuGraphAddKernelNode_v2(Handle *node, Handle graph,
                               const Handle *dependencies, size_t count,
                               const void *description) {
  return addNode(
      __func__, node, graph, dependencies, count,
      [&](Machine &machine) { return makeKernelNode(machine, description); });
}

Status cuGraphAddMemcpyNode(Handle *node, Handle graph,
                            const Handle *dependencies, size_t count,
                            const void *description, Handle context) {
  return addNode(__func__, node, graph, dependencies, count,
                 [&](Machine &machine) {
                   return makeCopyNode(machine, description, context);
                 });
}

Status cuGraphAddEventRecordNode(Handle *node, Handle graph,
                                 const Handle *dependencies, size_t count,
                                 Handle handle) {
  auto record = [handle](Machine &machine, Stream &stream) {
    Event &event = machine.getEvent(handle);
    event = {event.context, event.canTime, stream.clock, /*wasRecorded=*/true};
  };
  return addNode(
      __func__, node, graph, dependencies, count, [&](Machine &machine) {
        return Node{{Node::Other, machine.getEvent(handle).context}, record};
      });
}

Status cuGraphAddChildGraphNode(Handle *node, Handle graph,
                                const Handle *dependencies, size_t count,
                                Handle child) {
  return addNode(
      __func__, node, graph, dependencies, count,
      [&](Machine &machine) { return makeChildNode(machine, child); });
}

Status cuGraphInstantiateWithFlags(Handle *executable, Handle graph,
                                   uint64_t flags) {
  return enter(__func__, [&](Machine &machine) {
    machine.getCurrent();
    if (flags != 0)
      fail(Status::NotSupported, "flags are not supported");
    ExecutableGraph created{machine.getGraph(graph), graph};
    machine.executableGraphs.emplace(required(executable) = machine.newHandle(),
                                     std::move(created));
  });
}

Status cuGraphExecDestroy(Handle executable) {
  auto destroy = [&](Machine &machine) {
    machine.getExecutableGraph(executable);
    machine.executableGraphs.erase(executable);
  };
  return enter(__func__, destroy, CallKind::Releases);
}

Status cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle node,
                                         const void *description) {
  return updateNode(__func__, executable, node, [&](Machine &machine) {
    return makeKernelNode(machine, description);
  });
}

Status cuGraphExecMemcpyNodeSetParams(Handle executable, Handle node,
                                      const void *description, Handle context) {
  return updateNode(__func__, executable, node, [&](Machine &machine) {
    return makeCopyNode(machine, description, context);
  });
}

Status cuGraphExecChildGraphNodeSetParams(Handle executable, Handle node,
                                          Handle child) {
  return updateNode(__func__, executable, node, [&](Machine &machine) {
    return makeChildNode(machine, child);
  });
}

Status cuGraphLaunch(Handle handle, Handle streamHandle) {
  return enter(__func__, [&](Machine &machine) {
    ExecutableGraph &executable = machine.getExecutableGraph(handle);
    Stream &stream = machine.beginWork(streamHandle);
    join(stream.clock, executable.clock);
    executable.graph.run(machine, stream);
    executable.clock = stream.clock;
  });
}

Status cuStreamBeginCapture_v2(Handle stream, int mode) {
  return enter(__func__, [&](Machine &machine) {
    if (unsigned(mode) > Captures::Relaxed)
      fail(Status::InvalidValue, "there is no capture mode ", mode);
    machine.captures.begin(machine.getStream(stream), Captures::Mode(mode));
  });
}

Status cuStreamEndCapture(Handle stream, Handle *graph) {
  setIfWanted(graph, 0);
  auto end = [&](Machine &machine) {
    Graph captured = machine.captures.end(machine.getStream(stream));
    // An injected failure ends the capture too, but gives no graph.
    if (Library::get().calls != machine.config.failAt)
      machine.graphs.emplace(required(graph) = machine.newHandle(),
                             std::move(captured));
  };
  return enter(__func__, end, CallKind::Releases);
}

Status cuStreamIsCapturing(Handle stream, int *state) {
  return enter(__func__, [&](Machine &machine) {
    required(state) = machine.captures.getState(machine.getStream(stream));
  });
}

/// A capture has no graph to show until it ends.
Status cuStreamGetCaptureInfo_v3(Handle handle, int *state, uint64_t *id,
                                 Handle *graph, const Handle **dependencies,
                                 const void **edges, size_t *count) {
  return enter(__func__, [&](Machine &machine) {
    const Stream &stream = machine.getStream(handle);
    required(state) = machine.captures.getState(stream);
    if (*state != Captures::Active)
      return;
    // These last until this thread's next call. Zeros describe a plain edge.
    thread_local std::vector<Handle> nodes;
    thread_local std::vector<uint64_t> plainEdges;
    nodes = machine.captures.getDependencies(stream);
    plainEdges.resize(nodes.size());
    setIfWanted(dependencies, nodes.data());
    setIfWanted(edges, plainEdges.data());
    setIfWanted(count, nodes.size());
    setIfWanted(id, stream.point.capture);
    setIfWanted(graph, 0);
  });
}

Status cuThreadExchangeStreamCaptureMode(int *mode) {
  return enter(__func__, [&](Machine &) {
    if (unsigned(required(mode)) > Captures::Relaxed)
      fail(Status::InvalidValue, "there is no capture mode ", *mode);
    *mode = std::exchange(Captures::getThreadMode(), Captures::Mode(*mode));
  });
}

} // extern "C"

PARTITA_SIM_UNVERSIONED(cuGraphAddKernelNode);
PARTITA_SIM_UNVERSIONED(cuGraphExecKernelNodeSetParams);
PARTITA_SIM_UNVERSIONED(cuStreamBeginCapture);

} // namespace partita::sim
