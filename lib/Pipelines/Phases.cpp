//===- Phases.cpp - Tells how far a module has come -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Phases.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Schedule/IR/Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;
using namespace mlir::partita;

constexpr StringLiteral kPlacedAttrName = "place.done";

static std::string getFlag(Phase phase) {
  constexpr StringLiteral names[] = {"graph", "place", "fuse", "schedule",
                                     "codegen"};
  return ("--partita-" + names[llvm::to_underlying(phase)] + "-pipeline").str();
}

static Phase getNext(Phase phase) {
  return static_cast<Phase>(llvm::to_underlying(phase) + 1);
}

template <typename Op>
static bool holds(ModuleOp module) {
  return !module.getOps<Op>().empty();
}

static bool isPlaced(TypeRange types) {
  return llvm::all_of(
      types, [](Type type) { return place::getPlacement(type) != nullptr; });
}

namespace {
/// The earliest phase that has work left, and an op that shows it.
struct Progress {
  Phase next;
  Operation *witness;
};
} // namespace

static Progress findProgress(ModuleOp module) {
  bool hasKernels = holds<kernel::FuncOp>(module);
  if (!holds<func::FuncOp>(module)) {
    if (holds<kernel::BinaryOp>(module) && !hasKernels)
      return {Phase::Done, module};
    bool isScheduled = hasKernels || holds<schedule::FuncOp>(module);
    return {isScheduled ? Phase::Codegen : Phase::Graph, module};
  }
  Progress progress = {hasKernels ? Phase::Schedule : Phase::Fuse, module};
  auto note = [&](Phase phase, Operation *op) {
    if (phase < progress.next)
      progress = {phase, op};
  };
  for (auto func : module.getOps<func::FuncOp>()) {
    if (!isPlaced(func.getArgumentTypes()))
      note(Phase::Place, func);
    for (Operation &op : func.getOps()) {
      // Dialects from outside may have ops for any phase, but upstream's not.
      if (isa<func::CallOp>(op) ||
          llvm::is_contained(
              {"arith", "cf", "linalg", "math", "scf", "tensor", "tosa"},
              op.getName().getDialectNamespace()))
        note(Phase::Graph, &op);
      else if (!isPlaced(op.getResultTypes()))
        note(Phase::Place, func);
    }
  }
  return progress;
}

Phase partita::findNextPhase(ModuleOp module) {
  Phase next = findProgress(module).next;
  bool isPastPlacement =
      next > Phase::Fuse ||
      (next == Phase::Fuse && module->hasAttr(kPlacedAttrName));
  return isPastPlacement ? next : Phase::Graph;
}

void partita::buildPipelineFrom(Phase first, OpPassManager &pm,
                                const PipelineOptions &options) {
  constexpr std::array builders = {buildGraphPipeline, buildPlacePipeline,
                                   buildFusePipeline, buildSchedulePipeline,
                                   buildCodegenPipeline};
  for (auto *build : llvm::drop_begin(builders, llvm::to_underlying(first)))
    build(pm, options);
}

static bool hasShards(ModuleOp module) {
  auto isShard = [](Operation &op) {
    return op.hasAttr(place::kShardAttrName) ||
           (isa<place::CollectiveOp>(op) && !place::spansProcesses(&op));
  };
  return llvm::any_of(module.getOps<func::FuncOp>(), [&](func::FuncOp func) {
    return llvm::any_of(func.getOps(), isShard);
  });
}

static LogicalResult checkPhase(ModuleOp module, Phase phase) {
  auto [next, witness] = findProgress(module);
  // IR that is placed may still be a source, unless it is cut into shards.
  if (next == phase ||
      (phase < next && next <= Phase::Fuse &&
       !(module->hasAttr(kPlacedAttrName) && hasShards(module))))
    return success();
  // Fusion may find nothing to compute. Bufferizing names any op that it left.
  if (next == Phase::Fuse && phase == Phase::Schedule)
    return success();
  InFlightDiagnostic error = emitError(witness->getLoc());
  if (phase < next) {
    error << "the module has been through " << getFlag(phase) << " already; ";
    if (next == Phase::Done)
      return error << "give it to partita-run or partita-compile";
    return error << "go on with " << getFlag(next);
  }
  error << "the module is not ready for " << getFlag(phase) << "; run ";
  for (Phase missing = next; missing < phase; missing = getNext(missing))
    error << (missing == next ? "" : " ") << getFlag(missing);
  return error << " first";
}

namespace {
struct CheckPhase final : PassWrapper<CheckPhase, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckPhase)

  explicit CheckPhase(Phase checked) { phase = checked; }
  CheckPhase(const CheckPhase &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "partita-check-phase"; }
  StringRef getDescription() const override {
    return "Checks that a module is ready for a phase";
  }
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (failed(checkPhase(getOperation(), phase)))
      return signalPassFailure();
    getOperation()->removeAttr(kPlacedAttrName);
  }

  Option<Phase> phase{
      *this, "phase", llvm::cl::desc("The phase that follows"),
      llvm::cl::values(clEnumValN(Phase::Graph, "graph", ""),
                       clEnumValN(Phase::Place, "place", ""),
                       clEnumValN(Phase::Fuse, "fuse", ""),
                       clEnumValN(Phase::Schedule, "schedule", ""),
                       clEnumValN(Phase::Codegen, "codegen", ""))};
};

struct MarkPlaced final : PassWrapper<MarkPlaced, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MarkPlaced)

  StringRef getArgument() const override { return "place-mark-done"; }
  StringRef getDescription() const override {
    return "Notes that a module has been through the place phase";
  }
  void runOnOperation() override {
    getOperation()->setAttr(kPlacedAttrName, UnitAttr::get(&getContext()));
    markAllAnalysesPreserved();
  }
};
} // namespace

std::unique_ptr<Pass> partita::createCheckPhasePass(Phase phase) {
  return std::make_unique<CheckPhase>(phase);
}

std::unique_ptr<Pass> partita::createMarkPlacedPass() {
  return std::make_unique<MarkPlaced>();
}
