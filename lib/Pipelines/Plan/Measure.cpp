//===- Measure.cpp - The memory that a module needs -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Plan/Measure.h"

#include "Dialect/Schedule/IR/Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace mlir::partita;

int64_t partita::evaluateSize(const Expr &size, Operation *scope,
                              const PipelineOptions &options) {
  if (std::optional<int64_t> constant = size.getConstant())
    return *constant;
  while (!isa<func::FuncOp, schedule::FuncOp>(scope))
    scope = scope->getParentOp();
  auto func = dyn_cast<schedule::FuncOp>(scope);
  SymbolsAttr symbols = func ? func.getSymbols() : getDeclaredSymbols(scope);
  std::map<std::string, int64_t> given;
  if (auto own =
          options.functionSizes.find(SymbolTable::getSymbolName(scope).str());
      own != options.functionSizes.end())
    given = own->second;
  given.insert(options.sizes.begin(), options.sizes.end());

  Expr value = size.substitute([&](const Expr::Atom &atom) -> Expr {
    size_t at = llvm::find(symbols.getNames(), StringRef(atom.name)) -
                symbols.getNames().begin();
    if (auto found = given.find(atom.name); found != given.end())
      return found->second;
    if (symbols.getUppers()[at] != INT64_MAX)
      return symbols.getUppers()[at];
    return std::max<int64_t>(symbols.getLowers()[at], 1);
  });
  return *value.getConstant();
}

/// What is equal for the buffers that functions share; null for any other.
static Attribute getSharedName(Operation *op) {
  if (auto persistent = dyn_cast<schedule::PersistentOp>(op))
    return persistent.getKeyAttr();
  auto weight = dyn_cast<schedule::WeightOp>(op);
  if (!weight)
    return {};
  return ArrayAttr::get(op->getContext(),
                        {weight.getNameAttr(), weight.getTensorAttr()});
}

FailureOr<DenseMap<int64_t, int64_t>>
partita::measurePeaks(ModuleOp module, PipelineOptions options) {
  options.deviceMap.clear();
  OwningOpRef<ModuleOp> copy = module.clone();
  PassManager pm(module.getContext());
  pm.enableVerifier(false);
  buildPlacePipeline(pm, options);
  buildFusePipeline(pm, options);
  buildSchedulePipeline(pm, options);
  // Warnings will come once, from the real run.
  ScopedDiagnosticHandler quiet(
      module.getContext(), [](Diagnostic &diagnostic) {
        return success(diagnostic.getSeverity() != DiagnosticSeverity::Error);
      });
  if (failed(pm.run(*copy)))
    return failure();

  DenseMap<int64_t, int64_t> kept, peaks;
  DenseSet<Attribute> counted;
  for (auto func : copy->getOps<schedule::FuncOp>()) {
    DenseMap<int64_t, int64_t> passing;
    for (Operation &op : func.getOps()) {
      if (op.getNumResults() != 1 ||
          !isa<schedule::BufferType>(op.getResult(0).getType()))
        continue;
      // A device that is short of memory does without its libraries.
      if (auto temporary = dyn_cast<schedule::TemporaryOp>(op);
          temporary && temporary.getForLibrary())
        continue;
      int64_t device = schedule::getBufferDevice(op.getResult(0));
      int64_t bytes =
          evaluateSize(schedule::getBufferSize(op.getResult(0)), func, options);
      if (auto weight = dyn_cast<schedule::WeightOp>(op))
        if (auto copies = options.trained.find(weight.getName().str());
            copies != options.trained.end())
          bytes *= 1 + copies->second;
      if (isa<schedule::InputOp, schedule::OutputOp, schedule::TemporaryOp>(op))
        passing[device] += bytes;
      else if (Attribute identity = getSharedName(&op);
               !identity || counted.insert(identity).second)
        kept[device] += bytes;
    }
    for (auto [device, bytes] : passing)
      peaks[device] = std::max(peaks[device], bytes);
  }
  for (auto [device, bytes] : kept)
    peaks[device] += bytes;
  return peaks;
}
