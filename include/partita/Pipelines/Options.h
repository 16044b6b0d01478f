//===- Options.h - What a compilation is told -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_PIPELINES_OPTIONS_H
#define PARTITA_PIPELINES_OPTIONS_H

#include <cstdint>
#include <map>
#include <string>

namespace mlir::partita {

enum class Target { Host, Cuda };

struct PipelineOptions {
  Target target = Target::Host;
  /// An LLVM CPU name or "native"; or a GPU's chip, from sm_80 on. If
  /// empty, "native" or sm_80.
  std::string chip;
  /// Whether weights never change, and so may be repacked.
  bool freeze = false;

  /// A map in JSON, which replaces the module's own; or one of "auto",
  /// "balanced", "balanced_low_0" and "sequential", to plan one.
  std::string deviceMap;
  /// How many devices to plan for. If 0, those that `maxMemory` lists, or one.
  int64_t devices = 0;
  /// The bytes that a plan may use on each device.
  std::map<int64_t, int64_t> maxMemory;
  /// The values of size symbols to plan for, in place of their upper bounds.
  std::map<std::string, int64_t> sizes;
  /// The same for one function, by its name. These take precedence.
  std::map<std::string, std::map<std::string, int64_t>> functionSizes;
  /// A map in JSON. A plan leaves the weights that it covers where it says.
  std::string placed;
  /// The weights that are trained, which a plan never offloads. It leaves room
  /// for this many more tensors like each: its gradient and optimiser's state.
  std::map<std::string, int64_t> trained;

  /// If not empty, `@forward` becomes the engine's steps. The keys are the
  /// options of `--partita-make-steps`, with underscores.
  std::map<std::string, int64_t> steps;

  int64_t microbatches = 1;
  /// Each device of the map stands for this many, which split its weights.
  int64_t tensorParallel = 1;
  /// A bucket of all-reduces among processes is sent once it is this large.
  int64_t bucketBytes = 25 << 20;

  /// For the C API: a regular expression for the categories of remarks to make.
  std::string remarks;
};

} // namespace mlir::partita

#endif // PARTITA_PIPELINES_OPTIONS_H
