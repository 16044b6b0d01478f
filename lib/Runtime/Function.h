//===- Function.h - A function, indexed for replay ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_FUNCTION_H
#define PARTITA_LIB_RUNTIME_FUNCTION_H

#include "Runtime/Container.h"
#include "partita-c/runtime.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace partita::runtime {

/// Returns a launch, the fallback of a library call, or null.
inline const format::LaunchT *findLaunch(const format::ActionUnion &action) {
  const format::LibraryCallT *call = action.AsLibraryCall();
  return call ? call->fallback.get() : action.AsLaunch();
}

/// What the runtime derives from a verified function once, whatever the sizes
/// and the target.
class Function {
public:
  static constexpr uint32_t none = UINT32_MAX;
  /// Status words are as far apart as kernels expect buffers to be aligned.
  static constexpr int64_t bufferAlignment = 16;

  /// A tensor that the caller owns. Inputs come first, then outputs, then
  /// weights.
  struct External {
    const format::TensorT *tensor;
    format::BufferKind kind;
    /// Its position among those of its kind.
    uint32_t index;
    /// Whether each call uses it, rather than only the `prepare` steps.
    bool usedByCalls = false;
    std::vector<int64_t> staticShape;
    std::vector<int32_t> users;

    bool isOffloaded() const { return tensor->device == PARTITA_OFFLOADED; }
    bool isWritten() const {
      return kind == format::BufferKind::Output || tensor->mutated;
    }
    const PartitaTensor &getArgument(const PartitaCall &call) const;
    /// Returns "input 0" or "weight 'name'".
    std::string getName() const;
  };

  /// A buffer lies at an offset in a block: an external, an arena, a device's
  /// status words, or memory of its own.
  struct Buffer {
    const format::BufferT *format;
    int32_t device;
    uint32_t block;
    int64_t statusOffset = 0;
  };

  /// One stream of one device. The first lanes are stream 0 of each used
  /// device.
  struct Lane {
    uint32_t device, stream;
  };

  struct Step {
    const format::StepT *format;
    uint32_t lane;
    /// The following step of the same lane and phase.
    uint32_t next = none;
    /// Where the sizes of a launch, or the counts of a collective, start among
    /// those of all steps. Those of a finishing kernel follow its fallback's.
    uint32_t firstSize = 0;
    /// Likewise for its buffers.
    uint32_t firstBuffer = 0;
    /// A collective is followed by the steps of its fallback. A runner takes
    /// one or the other.
    uint32_t fallbackSize = 0;
    /// The recipe that does a `prepare` step's work.
    uint32_t recipe = none;
    /// Whether it is its lane's last in a call that can set a status.
    bool isLastCheck = false;
  };

  /// The steps of each call, or a recipe: those `prepare` steps that are linked
  /// by the buffers that they write. A recipe runs by itself, and only when one
  /// of its results is missing. Its range holds the other recipes' steps too.
  struct Phase {
    uint32_t begin = 0, end = 0;
    /// For each lane.
    std::vector<uint32_t> firstSteps;
    /// The externals that its steps use.
    std::vector<uint32_t> externals;
    uint32_t recipe = none;
    /// A recipe's Persistent buffers.
    std::vector<uint32_t> results;
  };

  explicit Function(const format::FunctionT &format);
  Function(const Function &) = delete;

  uint32_t getDeviceCount() const { return format.device_count; }
  uint32_t getArenaBlock(uint32_t device) const {
    return externals.size() + device;
  }
  uint32_t getStatusBlock(uint32_t device) const {
    return getArenaBlock(getDeviceCount()) + device;
  }
  /// Returns the number of lanes if there is no such lane.
  uint32_t findLane(uint32_t device, uint32_t stream) const;
  const format::ChannelT &
  getChannel(const format::CollectiveT &collective) const {
    return *format.channels[collective.channel];
  }
  /// Whether `action` is a collective among processes.
  bool spansProcesses(const format::ActionUnion &action) const {
    const format::CollectiveT *collective = action.AsCollective();
    return collective && getChannel(*collective).spans_processes;
  }
  /// Returns null unless `buffer` is an input, output or weight.
  const External *getExternal(uint32_t buffer) const {
    uint32_t block = buffers[buffer].block;
    return block < externals.size() ? &externals[block] : nullptr;
  }
  std::span<const External> getInputs() const {
    return std::span(externals).first(format.inputs.size());
  }
  std::span<const External> getOutputs() const {
    return std::span(externals).subspan(format.inputs.size(),
                                        format.outputs.size());
  }
  std::span<const External> getWeights() const {
    return std::span(externals).last(format.weights.size());
  }

  const format::FunctionT &format;
  std::vector<External> externals;
  std::vector<Buffer> buffers;
  std::vector<uint32_t> statusBuffers;
  /// The size of each device's block of status words.
  std::vector<int64_t> statusBytes;
  /// The devices with a buffer or a step, ascending; never empty.
  std::vector<int32_t> usedDevices;
  std::vector<Lane> lanes;
  std::vector<Step> steps;
  std::vector<Phase> recipes;
  Phase main;
  /// The steps that sum over processes, all of the main phase.
  std::vector<uint32_t> processSums;
  /// The first step that changes state or, in a function that does, sums over
  /// processes; and the first from there on that follows every check. Both are
  /// the end of the main phase if it changes none.
  uint32_t commit = 0, gate = 0;
  /// The lanes that have a check.
  uint32_t checkedLaneCount = 0;
  uint32_t blockCount = 0, eventCount = 0, launchSizeCount = 0,
           launchBufferCount = 0;
  /// The most buffers and sizes that one launch passes.
  size_t maxArguments = 0;
  PartitaSignature signature;

private:
  void indexBuffers();
  void findUsedDevices();
  void addStep(const format::StepT &step, Phase &phase);
  Phase indexSteps(const std::vector<std::unique_ptr<format::StepT>> &list);
  void findRecipes(const Phase &prepare);
  void findCommit();
  void buildSignature();

  std::vector<PartitaTensorInfo> tensorInfos;
  std::vector<PartitaSymbolInfo> symbolInfos;
};

/// A verified program.
struct Program {
  explicit Program(std::string_view file);

  /// With no name, returns the only function, or else "main".
  const Function &getFunction(const char *name) const;

  std::unique_ptr<format::ProgramT> format;
  std::vector<std::unique_ptr<Function>> functions;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_FUNCTION_H
