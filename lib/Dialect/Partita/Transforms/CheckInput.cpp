//===- CheckInput.cpp - Refuses what cannot be compiled -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_CHECKINPUTPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

static LogicalResult checkSymbols(Operation *op, SymbolsAttr declared) {
  std::string unknown;
  walkExprs(op, [&](const Expr &expr) {
    expr.walk([&](const Expr::Atom &atom) {
      if (atom.kind == Expr::Atom::Kind::Variable)
        unknown = Expr::variable(atom.position).str();
      else if (atom.isLeaf() &&
               !llvm::is_contained(declared.getNames(), StringRef(atom.name)))
        unknown = atom.name;
    });
  });
  if (unknown.empty())
    return success();
  return op->emitError() << "size symbol '" << unknown
                         << "' is not declared; give the function attributes "
                         << "{partita.symbols = #partita.symbols<" << unknown
                         << ">}";
}

static LogicalResult checkSignature(func::FuncOp func) {
  FunctionType signature = func.getFunctionType();
  for (Type type : llvm::concat<const Type>(signature.getInputs(),
                                            signature.getResults())) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || !isElementType(tensor.getElementType()))
      return func.emitOpError()
             << "has " << type << " in its signature, which takes only ranked "
             << "tensors of f16, bf16, f32, f64, f8E4M3FN, f8E5M2, i1, ui8, "
                "i8, "
             << "i16, i32 or i64";
    if (failed(verifyTensorType(tensor, [&] { return func.emitOpError(); })))
      return failure();
    if (place::OnAttr on = place::getPlacement(type);
        on && (on.getOffloaded() || on.isPartial()))
      return func.emitOpError()
             << "has " << type << " in its signature, which takes no tensor "
             << "that is partial or in the host's memory";
  }
  return checkSymbols(func, getDeclaredSymbols(func));
}

static bool isCompilable(Operation *op) {
  return op->hasTrait<TensorOp>()
             ? isa<ShardingRuleOpInterface>(op)
             : isa<WeightOp, UpdateOp, RequireOp, place::TransferOp,
                   func::ReturnOp>(op) ||
                   place::spansProcesses(op);
}

static LogicalResult checkFunction(func::FuncOp func,
                                   const SymbolTable &symbols,
                                   bool isLaterPhase) {
  if (!func.getBody().hasOneBlock())
    return func.emitOpError("must have a body of one block");
  if (isLaterPhase)
    for (Operation &op : func.getOps())
      if (!isCompilable(&op))
        return op.emitOpError(
            "is not supported here; run --partita-graph-pipeline first");
  if (failed(checkSignature(func)))
    return failure();

  SymbolsAttr declared = getDeclaredSymbols(func);
  DenseMap<StringAttr, WeightOp> weights;
  bool isValid = true;
  for (Operation &op : func.getOps()) {
    if (!isCompilable(&op)) {
      op.emitOpError(
          isa<func::CallOp>(op)
              ? "is recursive, or calls a function with no body"
              : "is not supported; a function may hold 'partita' "
                "and 'place' ops, ops with Partita's interfaces, and calls");
      isValid = false;
      continue;
    }
    for (Type type : op.getResultTypes())
      if (failed(verifyTensorType(cast<RankedTensorType>(type),
                                  [&] { return op.emitOpError(); })))
        return failure();
    if (failed(checkSymbols(&op, declared)))
      return failure();
    auto weight = dyn_cast<WeightOp>(op);
    if (!weight)
      continue;
    if (auto global = symbols.lookup<GlobalOp>(weight.getNameAttr()))
      return (weight.emitError() << "weight " << weight.getNameAttr()
                                 << " has the name of a global")
                 .attachNote(global.getLoc())
             << "which 'partita.read' gives";
    WeightOp first =
        weights.try_emplace(weight.getNameAttr(), weight).first->second;
    if (first.getType() != weight.getType())
      return (weight.emitError() << "weight " << weight.getNameAttr()
                                 << " has type " << weight.getType())
                 .attachNote(first.getLoc())
             << "but here it has " << first.getType();
  }
  return success(isValid);
}

namespace {
struct CheckInput final : partita::impl::CheckInputPassBase<CheckInput> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    for (Operation &op : module.getOps()) {
      if (auto func = dyn_cast<func::FuncOp>(op)) {
        if (failed(checkFunction(func, symbols, isLaterPhase)))
          signalPassFailure();
      } else if (!isa<GlobalOp, place::DeviceMapOp>(op)) {
        op.emitOpError("is not supported; a module may hold functions, globals "
                       "and a device map");
        return signalPassFailure();
      }
    }
    if (module.getOps<func::FuncOp>().empty()) {
      emitError(module.getLoc(), "there is no public function to compile");
      signalPassFailure();
    }
    markAllAnalysesPreserved();
  }
};
} // namespace
