//===- Drawing.cpp - Draws a plan as SVG ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Drawing.h"

#include "Runtime/Units.h"

#include <algorithm>

namespace partita::runtime {
namespace {

/// The launches of one device between two exchanges with others.
struct Stage {
  uint32_t device;
  /// After every stage that it depends on.
  int column;
  int kernelCount = 0;
  std::string_view firstModule, lastModule;
  /// The collective that it waits for, if any.
  std::string_view collective;
};

struct Arrow {
  auto operator<=>(const Arrow &) const = default;
  size_t from, to;
};

/// Cuts a call's steps into stages.
class Stages {
public:
  explicit Stages(const Function &function);

  std::vector<Stage> stages;
  std::vector<Arrow> arrows;
  int columnCount = 1;

private:
  static constexpr size_t none = SIZE_MAX;
  struct Device {
    size_t last = none;
    bool isOpen = false;
    /// What its next stage waits for.
    int column = 0;
    std::vector<size_t> senders;
    std::string_view collective;
  };

  Stage &open(uint32_t device);
  void addTransfer(uint32_t source, uint32_t destination);
  void addCollective(const Function &function,
                     const format::CollectiveT &collective);

  std::vector<Device> devices;
};

constexpr int margin = 16, labelWidth = 76, stageWidth = 204, stageGap = 40,
              stageHeight = 62, rowHeight = 86, barWidth = 200, lineHeight = 16,
              headerHeight = 40;

} // namespace

Stage &Stages::open(uint32_t index) {
  Device &device = devices[index];
  if (!device.isOpen) {
    for (size_t sender : device.senders)
      arrows.push_back({sender, stages.size()});
    stages.push_back({.device = index,
                      .column = device.column,
                      .collective = device.collective});
    device = {
        .last = stages.size() - 1, .isOpen = true, .column = device.column + 1};
    columnCount = std::max(columnCount, device.column);
  }
  return stages[device.last];
}

void Stages::addTransfer(uint32_t source, uint32_t destination) {
  Device &from = devices[source], &to = devices[destination];
  if (from.last == none || !from.senders.empty())
    open(source);
  from.isOpen = to.isOpen = false;
  to.column = std::max(to.column, stages[from.last].column + 1);
  if (!std::ranges::count(to.senders, from.last))
    to.senders.push_back(from.last);
}

void Stages::addCollective(const Function &function,
                           const format::CollectiveT &collective) {
  int column = 0;
  for (uint32_t input : collective.inputs)
    column = std::max(column, devices[function.buffers[input].device].column);
  for (uint32_t input : collective.inputs) {
    Device &device = devices[function.buffers[input].device];
    device.isOpen = false;
    device.column = column;
    device.collective = format::EnumNameCollectiveKind(collective.kind);
  }
}

Stages::Stages(const Function &function) : devices(function.getDeviceCount()) {
  for (const auto &step : function.format.steps) {
    if (findLaunch(step->action)) {
      Stage &stage = open(step->device);
      ++stage.kernelCount;
      if (!step->label.empty())
        (stage.firstModule.empty() ? stage.firstModule : stage.lastModule) =
            step->label;
    } else if (const format::CopyT *copy = step->action.AsCopy()) {
      int32_t source = function.buffers[copy->source].device;
      int32_t destination = function.buffers[copy->destination].device;
      if (source != destination && source != PARTITA_OFFLOADED)
        addTransfer(source, destination);
    } else if (const format::CollectiveT *collective =
                   step->action.AsCollective()) {
      if (!function.spansProcesses(step->action))
        addCollective(function, *collective);
    }
  }
  for (uint32_t device = 0; device < devices.size(); ++device)
    if (!devices[device].senders.empty() || !devices[device].collective.empty())
      open(device);
}

static std::string escape(std::string_view text) {
  std::string escaped;
  for (char character : text) {
    if (character == '<' || character == '>' || character == '&')
      escaped += concat("&#", static_cast<int>(character), ";");
    else
      escaped += static_cast<unsigned char>(character) < ' ' ? ' ' : character;
  }
  return escaped;
}

/// Keeps the start and the end of a name that would overflow its stage.
static std::string shorten(std::string_view name) {
  constexpr size_t headSize = 20, tailSize = 10;
  if (name.size() <= headSize + tailSize + 1)
    return std::string(name);
  auto toCharacter = [&](size_t byte) {
    while (byte > 0 && (name[byte] & 0xc0) == 0x80)
      --byte;
    return byte;
  };
  return concat(name.substr(0, toCharacter(headSize)), "…",
                name.substr(toCharacter(name.size() - tailSize)));
}

static std::string drawText(int x, int y, std::string_view text,
                            std::string_view style = "") {
  return concat(R"(<text x=")", x, R"(" y=")", y, R"(" class=")", style,
                R"(">)", escape(text), "</text>\n");
}

static std::string drawBox(int x, int y, int width, int height,
                           std::string_view style) {
  return concat(R"(<rect x=")", x, R"(" y=")", y, R"(" width=")", width,
                R"(" height=")", height, R"(" class=")", style, "\"/>\n");
}

static int getTop(uint32_t device) {
  return headerHeight + static_cast<int>(device) * rowHeight;
}

static int getLeft(int column) {
  return margin + labelWidth + barWidth + stageGap +
         column * (stageWidth + stageGap);
}

static std::string drawStage(const Stage &stage) {
  int x = getLeft(stage.column), y = getTop(stage.device);
  std::string summary = concat(stage.kernelCount,
                               stage.kernelCount == 1 ? " kernel" : " kernels");
  if (!stage.collective.empty())
    summary = concat(stage.collective, ", ", summary);
  std::string modules(stage.firstModule);
  std::string svg =
      drawBox(x, y, stageWidth, stageHeight, "stage") +
      drawText(x + 8, y + lineHeight + 2, summary, "bold") +
      drawText(x + 8, y + 2 * lineHeight + 3, shorten(stage.firstModule));
  if (!stage.lastModule.empty() && stage.lastModule != stage.firstModule) {
    svg += drawText(x + 8, y + 3 * lineHeight + 3,
                    shorten(concat("to ", stage.lastModule)));
    modules += concat(" to ", stage.lastModule);
  }
  return concat("<g><title>", escape(modules), "</title>\n", svg, "</g>\n");
}

static std::string drawArrow(const Stage &from, const Stage &to) {
  int x1 = getLeft(from.column) + stageWidth,
      y1 = getTop(from.device) + stageHeight / 2;
  int x2 = getLeft(to.column), y2 = getTop(to.device) + stageHeight / 2;
  return concat(R"(<path class="transfer" d="M)", x1, " ", y1, "h",
                stageGap / 2, "V", y2, "H", x2, "m-7 -4l7 4l-7 4\"/>\n");
}

/// The bar's full width stands for `scale` bytes.
static std::string
drawMemory(uint32_t device, const DeviceStatistics &statistics, int64_t scale) {
  int x = margin + labelWidth, y = getTop(device);
  auto getWidth = [&](PartitaStatistic statistic) {
    return static_cast<int>(statistics[statistic] * barWidth / scale);
  };
  auto print = [&](PartitaStatistic statistic) {
    return printBytes(statistics[statistic]);
  };
  std::string traffic =
      concat("receives ", print(PartitaStatisticTransferBytes));
  if (statistics[PartitaStatisticOffloadBytes])
    traffic += concat(", loads ", print(PartitaStatisticOffloadBytes));
  return drawText(margin, y + 13, concat("device ", device), "bold") +
         drawBox(x, y, getWidth(PartitaStatisticPeakBytes), lineHeight,
                 "other") +
         drawBox(x, y, getWidth(PartitaStatisticWeightBytes), lineHeight,
                 "weights") +
         drawText(x, y + 2 * lineHeight + 3,
                  concat("peak ", print(PartitaStatisticPeakBytes),
                         ", weights ", print(PartitaStatisticWeightBytes))) +
         drawText(x, y + 3 * lineHeight + 3, traffic);
}

std::string drawPlan(const Function &function,
                     std::span<const DeviceStatistics> statistics) {
  Stages stages(function);
  int width = getLeft(stages.columnCount) - stageGap + margin;
  int height = getTop(function.getDeviceCount());
  std::string svg = concat(R"(<svg xmlns="http://www.w3.org/2000/svg" width=")",
                           width, R"(" height=")", height,
                           R"(" font-family="sans-serif" font-size="11">
<style>
.page { fill: white }
.bold { font-weight: bold }
.stage { fill: #e8f0fb; stroke: #3b6bb0 }
.weights { fill: #3b6bb0 }
.other { fill: #e8a33d }
.transfer { fill: none; stroke: #444; stroke-width: 1.5 }
</style>
)");
  svg += drawBox(0, 0, width, height, "page");
  int x = margin + labelWidth, y = margin + 8;
  svg += drawBox(x, y - 9, 10, 10, "weights") + drawText(x + 14, y, "weights") +
         drawBox(x + 72, y - 9, 10, 10, "other") +
         drawText(x + 86, y, "other memory") +
         drawText(getLeft(0), y, "stages in order; arrows are transfers");

  int64_t scale = 1;
  for (const DeviceStatistics &device : statistics)
    scale = std::max(scale, device[PartitaStatisticPeakBytes]);
  for (uint32_t device = 0; device < statistics.size(); ++device)
    svg += drawMemory(device, statistics[device], scale);
  for (const Arrow &arrow : stages.arrows)
    svg += drawArrow(stages.stages[arrow.from], stages.stages[arrow.to]);
  for (const Stage &stage : stages.stages)
    svg += drawStage(stage);
  return svg + "</svg>\n";
}

} // namespace partita::runtime
