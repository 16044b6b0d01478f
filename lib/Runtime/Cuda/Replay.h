//===- Replay.h - A call's steps as CUDA graphs ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_REPLAY_H
#define PARTITA_LIB_RUNTIME_CUDA_REPLAY_H

#include "Runtime/Cuda/StepWork.h"

#include <deque>

namespace partita::runtime::cuda {

/// The graphs for calls that differ only in where their inputs and outputs are.
///
/// If it can, one graph holds all the steps, on however many GPUs. Otherwise
/// each run of a lane's steps between its events is a graph, and streams order
/// those as they would the steps, so that no overlap is lost. No graph crosses
/// the gate, where the host waits for the checks.
class Replay {
public:
  /// Some steps, which are launched together in place of the first.
  struct Part {
    Graph graph;
    uint32_t firstStep;
    /// Whether it holds all the steps on its side of the gate.
    bool isWhole = false;
    /// Once the driver has refused to launch it.
    bool isRefused = false;
  };

  struct Options {
    /// Makes one graph if every step can be in it.
    bool triesWhole;
    /// Leaves out the library calls on inputs and outputs.
    bool omitsMovingRoutines;
  };

  Replay(const Invocation &invocation, CurrentGpu &current, StepWork &work,
         Options options);

  /// Points the graphs at the inputs and outputs of this call. Returns false if
  /// it is better served by new graphs, made with `getOptions`.
  bool update(const Invocation &invocation, CurrentGpu &current);
  Options getOptions() const { return options; }

  /// Whether one graph runs the steps from `first` to the gate or the end.
  bool isWhole(uint32_t first) const {
    const Part *part = partsBySteps[first];
    return part && part->isWhole && !part->isRefused;
  }
  /// Launches the graph that starts with a step, if any. Returns false if the
  /// step has to be issued by itself.
  bool launchPart(uint32_t step, CurrentGpu &current, const Stream &stream);

private:
  /// A node that uses an input or an output.
  struct Patch {
    Graph &graph;
    NodeHandle node;
    uint32_t step;
    StepWork::Piece piece;
    std::vector<uint32_t> blocks;
  };

  bool fitsInGraph(const Invocation &invocation, uint32_t index) const;
  std::vector<std::vector<uint32_t>>
  findRuns(const Invocation &invocation, uint32_t begin, uint32_t end) const;
  void addParts(const Invocation &invocation, CurrentGpu &current,
                uint32_t begin, uint32_t end);
  /// Does nothing, and returns false, if there is too little work to gain.
  bool addPart(const Invocation &invocation, CurrentGpu &current,
               const Gpu &gpu, std::span<const uint32_t> steps);
  /// Returns the last of the step's nodes.
  NodeHandle addStep(const Invocation &invocation, CurrentGpu &current,
                     Graph &graph, Graph::Nodes after, uint32_t index);
  bool launch(Part &part, CurrentGpu &current, const Stream &stream);

  StepWork &work;
  const CudaDriver &driver;
  const Function &function;
  Options options;
  /// The calls in a row that had to capture a library call again.
  unsigned recaptures = 0;
  std::deque<Part> parts;
  std::vector<Part *> partsBySteps;
  std::vector<Patch> patches;
  /// Where the graphs expect each input and output.
  std::vector<char *> addresses;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_REPLAY_H
