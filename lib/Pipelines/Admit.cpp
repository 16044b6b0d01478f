//===- Admit.cpp - The passes that come before all others -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Admit.h"

#include "Dialect/Place/IR/ShortForms.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;
using namespace mlir::partita;

constexpr int kMaxCallDepth = 256;
constexpr int64_t kMaxInlinedOps = 500'000;

namespace {
struct ExpandShortForms final : PassWrapper<ExpandShortForms, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandShortForms)
  StringRef getArgument() const override { return "place-expand-short-forms"; }
  void runOnOperation() override {
    place::expandShortForms(getOperation());
    getOperation()->walk([](ScatterOp scatter) {
      if (scatter->removeDiscardableAttr(kOrderedAttrName))
        scatter.setOrdered(true);
    });
  }
};

/// Counts what the inliner would copy. It inlines into every function, from the
/// innermost outward.
class CallCounter {
public:
  /// A function once its calls are inlined.
  struct Inlined {
    int64_t ops = 0;
    int depth = 0;
  };

  FailureOr<Inlined> measure(Operation *function);

private:
  LogicalResult add(CallOpInterface call, Inlined &caller);

  SymbolTableCollection symbols;
  DenseMap<Operation *, Inlined> measured;
  SmallPtrSet<Operation *, 8> callers;
  int64_t copied = 0;
};

struct CheckCalls final : PassWrapper<CheckCalls, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckCalls)
  StringRef getArgument() const override { return "partita-check-calls"; }
  void runOnOperation() override {
    CallCounter counter;
    WalkResult result = getOperation()->walk([&](CallableOpInterface function) {
      return WalkResult(LogicalResult(counter.measure(function)));
    });
    if (result.wasInterrupted())
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace

LogicalResult CallCounter::add(CallOpInterface call, Inlined &caller) {
  Operation *callee = call.resolveCallableInTable(&symbols);
  if (!callee)
    return success();
  if (callers.contains(callee))
    return call.emitOpError("is recursive");
  auto refuseDepth = [&]() -> LogicalResult {
    return call.emitOpError()
           << "is one of more than " << kMaxCallDepth << " nested calls";
  };
  if (callers.size() > kMaxCallDepth)
    return refuseDepth();
  FailureOr<Inlined> inlined = measure(callee);
  if (failed(inlined))
    return failure();
  caller.ops += inlined->ops;
  caller.depth = std::max(caller.depth, inlined->depth + 1);
  if (caller.depth > kMaxCallDepth)
    return refuseDepth();
  if ((copied += inlined->ops) > kMaxInlinedOps)
    return call.emitOpError()
           << "makes inlining copy more than " << kMaxInlinedOps << " ops";
  return success();
}

FailureOr<CallCounter::Inlined> CallCounter::measure(Operation *function) {
  if (auto known = measured.find(function); known != measured.end())
    return known->second;
  Inlined inlined;
  callers.insert(function);
  WalkResult result = function->walk([&](Operation *op) {
    ++inlined.ops;
    auto call = dyn_cast<CallOpInterface>(op);
    return WalkResult(call ? add(call, inlined) : success());
  });
  callers.erase(function);
  if (result.wasInterrupted())
    return failure();
  return measured[function] = inlined;
}

std::unique_ptr<Pass> partita::createExpandShortFormsPass() {
  return std::make_unique<ExpandShortForms>();
}

std::unique_ptr<Pass> partita::createCheckCallsPass() {
  return std::make_unique<CheckCalls>();
}
