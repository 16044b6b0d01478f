//===- RootBuilder.h - Builds the root op of one kernel -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTBUILDER_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTBUILDER_H

#include "Conversion/PartitaToKernel/ElementEmitter.h"
#include "Dialect/Schedule/IR/Schedule.h"
#include "partita/Dialect/Partita/IR/SlotOps.h"

namespace mlir::partita {

class PagedAttentionPartsOp;

/// Has a method for each kind of kernel.
class RootBuilder {
public:
  RootBuilder(Operation *root, const FusionPlan &plan, kernel::FuncOp func)
      : root(root), plan(plan.kernels.at(root)), loc(root->getLoc()),
        builder(OpBuilder::atBlockEnd(func.getBody())),
        emitter(root, plan, func), space(emitter.getSpace()) {}

  /// Gives the op that names the kernel.
  Operation *build();
  const ElementEmitter &getEmitter() const { return emitter; }
  /// The tensor that the first result starts as; null if there is none.
  Value getInitial() const { return initial; }

  void build(ScanOp op);
  void build(ScatterOp op);
  void build(ArgsortOp op);
  void build(TriangularSolveOp op);
  void build(SlotRecurrenceOp op);
  void build(MatmulOp op);
  void build(ConvolutionOp op);
  void build(AttentionOp op);
  void build(AttentionLogSumExpOp op);
  void build(AttentionGradientOp op);
  void build(PagedAttentionPartsOp op);

private:
  void storeResults(Scope &scope, ArrayRef<Expr> index);
  void buildMap(OpBuilder &parent, ArrayRef<Expr> outer);
  void buildRows(unsigned rank);
  template <typename OpTy>
  kernel::AttentionOp buildAttention(OpTy op, const Expr &valueSize);
  template <typename OpTy>
  Value emitScore(OpTy op, Scope &scope, const OperandIndex &at, Value dot);
  void buildHeads(Region &region, Value tensor);
  void buildLogSumExp(Region &statistics, Value result);

  using Locator = function_ref<OperandIndex(ArrayRef<Expr> loops)>;
  void buildOperand(Region &region, Value tensor, Locator locate);
  void buildEpilogue(Region &region, Locator locate);
  void close(Scope &scope, Value value = {}) {
    kernel::YieldOp::create(scope.builder, loc, value);
  }

  Operation *root;
  const KernelPlan &plan;
  Location loc;
  OpBuilder builder;
  ElementEmitter emitter;
  IndexSpace &space;
  Value initial;
};

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTBUILDER_H
