//===- Streams.cpp - The runtime API: streams, events and graphs ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Cudart/Runtime.h"

namespace partita::sim::cudart {

/// For a call on `stream`. Only the default one is found through a context.
template <typename... Arguments>
static Status forwardOn(Handle stream, const char *name,
                        Arguments... arguments) {
  constexpr Handle lastDefaultStream = 2;
  return stream <= lastDefaultStream ? forwardInContext(name, arguments...)
                                     : forward(name, arguments...);
}

extern "C" {

Status cudaStreamCreateWithPriority(Handle *stream, unsigned flags,
                                    int priority) {
  return forwardInContext("cuStreamCreateWithPriority", stream, flags,
                          priority);
}

Status cudaStreamCreateWithFlags(Handle *stream, unsigned flags) {
  return forwardInContext("cuStreamCreate", stream, flags);
}

Status cudaStreamCreate(Handle *stream) {
  return cudaStreamCreateWithFlags(stream, 0);
}

Status cudaStreamDestroy(Handle stream) {
  return forward("cuStreamDestroy_v2", stream);
}

/// The simulator's devices have one priority.
Status cudaStreamGetPriority(Handle, int *priority) {
  *priority = 0;
  return Status::Success;
}

Status cudaStreamSynchronize(Handle stream) {
  return forwardOn(stream, "cuStreamSynchronize", stream);
}

Status cudaStreamQuery(Handle stream) {
  return forwardOn(stream, "cuStreamQuery", stream);
}

Status cudaStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
  return forwardOn(stream, "cuStreamWaitEvent", stream, event, flags);
}

Status cudaLaunchHostFunc(Handle stream, void (*function)(void *), void *data) {
  return forwardInContext("cuLaunchHostFunc", stream, function, data);
}

Status cudaEventCreateWithFlags(Handle *event, unsigned flags) {
  return forwardInContext("cuEventCreate", event, flags);
}

Status cudaEventCreate(Handle *event) {
  return cudaEventCreateWithFlags(event, 0);
}

Status cudaEventDestroy(Handle event) {
  return forward("cuEventDestroy_v2", event);
}

Status cudaEventRecordWithFlags(Handle event, Handle stream, unsigned flags) {
  return forwardOn(stream, "cuEventRecordWithFlags", event, stream, flags);
}

Status cudaEventRecord(Handle event, Handle stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

Status cudaEventSynchronize(Handle event) {
  return forward("cuEventSynchronize", event);
}

Status cudaEventQuery(Handle event) { return forward("cuEventQuery", event); }

Status cudaEventElapsedTime(float *milliseconds, Handle start, Handle end) {
  return forward("cuEventElapsedTime_v2", milliseconds, start, end);
}

Status cudaStreamBeginCapture(Handle stream, int mode) {
  return forwardOn(stream, "cuStreamBeginCapture_v2", stream, mode);
}

Status cudaStreamEndCapture(Handle stream, Handle *graph) {
  return forwardOn(stream, "cuStreamEndCapture", stream, graph);
}

Status cudaStreamIsCapturing(Handle stream, int *state) {
  return forwardOn(stream, "cuStreamIsCapturing", stream, state);
}

Status cudaStreamGetCaptureInfo(Handle stream, int *state, uint64_t *id,
                                Handle *graph, const Handle **dependencies,
                                const void **edges, size_t *count) {
  return forwardOn(stream, "cuStreamGetCaptureInfo_v3", stream, state, id,
                   graph, dependencies, edges, count);
}

Status cudaThreadExchangeStreamCaptureMode(int *mode) {
  return forward("cuThreadExchangeStreamCaptureMode", mode);
}

Status cudaGraphGetNodes(Handle graph, Handle *nodes, size_t *count) {
  return forward("cuGraphGetNodes", graph, nodes, count);
}

Status cudaGraphInstantiateWithFlags(Handle *executable, Handle graph,
                                     uint64_t flags) {
  // These are for allocation nodes and priorities, which no graph here has.
  constexpr uint64_t autoFreeOnLaunch = 1, useNodePriority = 8;
  return forwardInContext("cuGraphInstantiateWithFlags", executable, graph,
                          flags & ~(autoFreeOnLaunch | useNodePriority));
}

Status cudaGraphLaunch(Handle executable, Handle stream) {
  return forwardInContext("cuGraphLaunch", executable, stream);
}

Status cudaGraphDestroy(Handle graph) {
  return forward("cuGraphDestroy", graph);
}

Status cudaGraphExecDestroy(Handle executable) {
  return forward("cuGraphExecDestroy", executable);
}

} // extern "C"

} // namespace partita::sim::cudart
