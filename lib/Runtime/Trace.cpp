//===- Trace.cpp - Timelines for Perfetto ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Trace.h"

#include "Runtime/Units.h"

#include <algorithm>

namespace partita::runtime {

static std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (char character : text) {
    if (character == '"' || character == '\\')
      quoted += '\\';
    quoted += static_cast<unsigned char>(character) < ' ' ? ' ' : character;
  }
  return quoted + '"';
}

static std::vector<Interval> layOutInOrder(const Function &function) {
  std::vector<Interval> times(function.steps.size());
  std::vector<double> lanes(function.lanes.size()), events(function.eventCount);
  for (uint32_t index = function.main.begin; index < function.main.end;
       ++index) {
    const format::ActionUnion &action = function.steps[index].format->action;
    double &now = lanes[function.steps[index].lane];
    if (const format::RecordT *record = action.AsRecord()) {
      events[record->event] = now;
    } else if (const format::WaitT *wait = action.AsWait()) {
      now = std::max(now, events[wait->event]);
    } else if (!action.AsCollective() || function.spansProcesses(action)) {
      times[index] = {now, now + 1};
      ++now;
    }
  }
  return times;
}

static std::string describe(const Function &function,
                            const format::ActionUnion &action) {
  if (const format::LaunchT *launch = findLaunch(action))
    return function.format.kernels[launch->kernel]->name;
  if (const format::CollectiveT *collective = action.AsCollective())
    return concat(format::EnumNameCollectiveKind(collective->kind),
                  function.spansProcesses(action) ? " among processes" : "");
  const format::CopyT &copy = *action.AsCopy();
  int32_t source = function.buffers[copy.source].device;
  int32_t destination = function.buffers[copy.destination].device;
  if (source == PARTITA_OFFLOADED)
    return "load " + function.getExternal(copy.source)->tensor->name;
  return source == destination
             ? "copy"
             : concat("transfer ", source, " to ", destination);
}

std::string printTrace(const Function &function,
                       std::span<const Interval> times) {
  std::vector<Interval> order;
  if (times.empty())
    times = order = layOutInOrder(function);

  std::string events;
  // Perfetto reserves id 0, and takes thread ids to be unique across processes.
  auto addEvent = [&](uint32_t lane, const std::string &fields) {
    events += concat(events.empty() ? "" : ",\n", R"({"pid":)",
                     function.lanes[lane].device + 1, R"(,"tid":)", lane + 1,
                     ",", fields, "}");
  };
  auto addName = [&](uint32_t lane, std::string_view kind,
                     const std::string &name) {
    addEvent(lane, concat(R"("ph":"M","name":")", kind,
                          R"(_name","args":{"name":)", quote(name), "}"));
  };
  for (uint32_t lane = 0; lane < function.lanes.size(); ++lane) {
    auto [device, stream] = function.lanes[lane];
    if (stream == 0)
      addName(lane, "process",
              concat("device ", device,
                     order.empty() ? "" : " (order only, not times)"));
    addName(lane, "thread", concat("stream ", stream));
  }

  for (uint32_t index = function.main.begin; index < function.main.end;
       ++index) {
    const format::StepT &step = *function.steps[index].format;
    auto [start, end] = times[index];
    if (end <= start)
      continue;
    std::string what = describe(function, step.action);
    addEvent(function.steps[index].lane,
             concat(R"("ph":"X","cat":")",
                    step.action.AsCopy()      ? "copy"
                    : findLaunch(step.action) ? "kernel"
                                              : "collective",
                    R"(","name":)",
                    quote(step.label.empty() ? what : step.label), R"(,"ts":)",
                    printFixed(start, 3), R"(,"dur":)",
                    printFixed(end - start, 3), R"(,"args":{"step":)",
                    quote(what), "}"));
  }
  return concat("{\"traceEvents\":[\n", events, "\n]}\n");
}

} // namespace partita::runtime
