//===- ClientWork.cpp - Work that a client computes itself ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Entry.h"
#include "Simulator/Extensions.h"

using namespace partita::sim;

namespace {

/// Makes a context current for a while.
class ContextScope {
public:
  explicit ContextScope(Handle context) {
    Machine::getContextStack().push_back(context);
  }
  ContextScope(const ContextScope &) = delete;
  ~ContextScope() { Machine::getContextStack().pop_back(); }
};

} // namespace

static SpanSet toSpans(const uint64_t *bounds, size_t count) {
  std::vector<Span> spans;
  spans.reserve(count);
  for (size_t index = 0; index < count; ++index)
    spans.push_back({bounds[2 * index], bounds[2 * index + 1]});
  return SpanSet(std::move(spans));
}

static void checkReach(Machine &machine, Context &context,
                       const std::string &name, const SpanSet &spans) {
  for (Span span : spans) {
    const Region *region = machine.memory.find(span, context.device);
    if (!region || !region->isReachableBy(context.getReach()))
      fail(context.stickyError = Status::IllegalAddress, name, ": ",
           span.size(), "-byte access at ", Hex{span.begin}, " ",
           machine.memory.explain(span));
  }
}

/// The client may call the driver, or wait for a thread that does.
static int runUnlocked(int (*run)(void *), void *userData) {
  std::mutex &mutex = Library::get().mutex;
  mutex.unlock();
  int result = run(userData);
  mutex.lock();
  return result;
}

static Work makeWork(const PartitaSimWork &work) {
  Footprint footprint{toSpans(work.reads, work.readCount),
                      toSpans(work.writes, work.writeCount)};
  return [name = std::string(&required(work.name)), footprint, run = work.run,
          userData = work.userData](Machine &machine, Stream &stream) {
    Context &context = machine.getContext(stream.context);
    checkReach(machine, context, name, footprint.reads);
    checkReach(machine, context, name, footprint.writes);
    try {
      machine.submit(stream, name, footprint);
    } catch (const Fault &race) {
      fail(race.status, name, ": ", race.message);
    }
    if (run && runUnlocked(run, userData) != 0)
      fail(context.stickyError = Status::LaunchFailed, name, " failed");
  };
}

int partitaSimIssue(int device, uintptr_t stream, const PartitaSimWork *work) {
  auto issue = [&](Machine &machine) {
    ContextScope scope(machine.getPrimaryContext(device));
    Node node{{Node::Other, machine.getCurrent()}, makeWork(required(work))};
    if (work->run)
      machine.issue(stream, std::move(node));
    else
      node.work(machine, machine.beginWork(stream));
  };
  return int(enter(__func__, issue, CallKind::Extension));
}
