//===- Captures.cpp - Streams that record a graph -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Captures.h"

#include "Simulator/Driver/Machine.h"

namespace partita::sim {

void Captures::forbid(const CapturePoint &point, Status status,
                      std::string_view why) {
  if (!point.capture)
    return;
  if (auto found = captures.find(point.capture); found != captures.end())
    found->second.isSpoilt = true;
  fail(status, why);
}

Captures::Mode &Captures::getThreadMode() {
  thread_local Mode mode = Global;
  return mode;
}

void Captures::checkAllocation() {
  Mode own = getThreadMode();
  for (const auto &[handle, capture] : captures)
    if (capture.thread == std::this_thread::get_id()
            ? capture.mode != Relaxed && own != Relaxed
            : capture.mode == Global && own == Global)
      forbid({handle}, Status::CaptureUnsupported,
             "memory cannot be allocated or freed during a capture");
}

void Captures::checkSynchronization(Handle context) {
  for (const auto &[handle, stream] : machine.streams)
    if (stream.context == context)
      forbid(stream.point, Status::CaptureUnsupported,
             "no thread can wait for a context while one of its streams is "
             "capturing");
}

Captures::Capture &Captures::getIntact(Handle handle) {
  Capture &capture = captures.at(handle);
  if (capture.isSpoilt)
    fail(Status::CaptureInvalidated, "an earlier error has spoilt the capture");
  return capture;
}

Captures::State Captures::getState(const Stream &stream) const {
  if (!stream.point.capture)
    return None;
  return captures.at(stream.point.capture).isSpoilt ? Invalidated : Active;
}

void Captures::begin(Stream &stream, Mode mode) {
  if (stream.handle == stream.context)
    fail(Status::CaptureUnsupported, "the default stream cannot capture");
  if (stream.point.capture)
    fail(Status::IllegalState, "the stream is already capturing");
  stream.point = {machine.newHandle()};
  captures.emplace(stream.point.capture,
                   Capture{stream.handle, mode, std::this_thread::get_id()});
}

/// Whether every node is one of `last`, or comes before one.
static bool isJoined(const Graph &graph, std::set<size_t> last) {
  for (const Node &node : graph.nodes)
    last.insert(node.dependencies.begin(), node.dependencies.end());
  return last.size() == graph.nodes.size();
}

Graph Captures::end(Stream &stream) {
  CapturePoint point = stream.point;
  if (!point.capture)
    fail(Status::IllegalState, "the stream is not capturing");
  const Capture &open = captures.at(point.capture);
  if (open.origin != stream.handle)
    forbid(point, Status::CaptureUnmatched,
           "a capture must end in the stream where it began");
  if (open.mode != Relaxed && open.thread != std::this_thread::get_id())
    forbid(point, Status::CaptureWrongThread,
           "a capture must end in the thread where it began");

  Capture capture = std::move(captures.extract(point.capture).mapped());
  for (auto &[handle, member] : machine.streams)
    if (member.point.capture == point.capture)
      member.point = {};
  if (capture.isSpoilt)
    fail(Status::CaptureInvalidated, "an earlier error has spoilt the capture");
  if (!isJoined(capture.graph, point.nodes))
    fail(Status::CaptureUnjoined,
         "another stream has captured work that this one does not wait for");
  return std::move(capture.graph);
}

void Captures::add(Stream &stream, Node node) {
  std::vector<Node> &nodes = getIntact(stream.point.capture).graph.nodes;
  node.handle = machine.newHandle();
  node.dependencies = std::move(stream.point.nodes);
  stream.point.nodes = {nodes.size()};
  nodes.push_back(std::move(node));
}

CapturePoint Captures::getPoint(const Stream &stream) {
  getIntact(stream.point.capture);
  return stream.point;
}

std::vector<Handle> Captures::getDependencies(const Stream &stream) {
  const Graph &graph = getIntact(stream.point.capture).graph;
  std::vector<Handle> handles;
  handles.reserve(stream.point.nodes.size());
  for (size_t position : stream.point.nodes)
    handles.push_back(graph.nodes[position].handle);
  return handles;
}

void Captures::wait(Stream &stream, const Event &event) {
  if (!captures.contains(event.point.capture)) {
    if (event.wasRecorded)
      forbid(stream.point, Status::CaptureIsolation,
             "a capturing stream cannot wait for work outside its capture");
    return forbid(event.point, Status::InvalidValue,
                  "the event was last recorded in a capture that has ended");
  }
  if (stream.handle == stream.context)
    forbid(event.point, Status::CaptureUnsupported,
           "the default stream cannot join a capture");
  if (stream.point.capture != event.point.capture)
    forbid(stream.point, Status::CaptureMerge,
           "the event is of another capture");
  getIntact(event.point.capture);
  stream.point.capture = event.point.capture;
  stream.point.nodes.insert(event.point.nodes.begin(), event.point.nodes.end());
}

} // namespace partita::sim
