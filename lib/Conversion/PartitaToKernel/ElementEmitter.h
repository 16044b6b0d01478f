//===- ElementEmitter.h - Computes one element of a tensor ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ELEMENTEMITTER_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ELEMENTEMITTER_H

#include "Conversion/PartitaToKernel/FusionPlan.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"

namespace mlir::partita {

/// A scalar region that is being filled.
struct Scope {
  explicit Scope(OpBuilder builder) : builder(builder) {}

  OpBuilder builder;
  /// The region's own indices.
  Index index;
  /// The elements that are already here, by tensor, index and mask.
  DenseMap<std::tuple<Value, Attribute, Value>, Value> elements;
};

/// Writes the scalar code of one kernel, by following a tensor's ops backward
/// from an index to the loads that it needs.
class ElementEmitter {
public:
  /// `func` is empty, and gets its buffers as they are needed.
  ElementEmitter(Operation *root, const FusionPlan &plan, kernel::FuncOp func);

  IndexSpace &getSpace() { return space; }
  /// The tensors and the checks that are the kernel's buffers, before and after
  /// its results.
  ArrayRef<Value> getInputs() const { return inputs.getArrayRef(); }
  ArrayRef<Attribute> getChecks() const { return checks.getArrayRef(); }

  /// Starts an empty region of a kernel op. With `value`, the block has a last
  /// argument of that type.
  Scope open(Region &region, Type value = {});
  /// Names the region of `kernel.rows`, in which statistics are computed.
  void setRowScope(Scope &scope) { rowScope = &scope; }
  /// Says that the element of `tensor` is `element`, at any index.
  void bind(Value tensor, Value element) { bound[tensor] = element; }

  /// Under a false `mask`, the index may be invalid and the element is junk.
  Value emit(Scope &scope, Value tensor, ArrayRef<Expr> index, Value mask = {});
  /// Emits an element that is `otherwise` where the conditions do not hold.
  Value emit(Scope &scope, Value tensor, const OperandIndex &access,
             Value otherwise, Value mask = {});
  /// The value of an expression, as an `index`.
  Value emit(Scope &scope, const Expr &expr, Value mask = {});

  /// Gives a variable that stands for an element of a tensor of integers.
  Expr emitVariable(Scope &scope, Value tensor, ArrayRef<Expr> index);

  /// Evaluates the subscripts of a gather or a scatter into `indexed`, reports
  /// any that is out of range unless `isChecked`, and narrows `mask` to those
  /// that are not.
  Index emitSubscripts(Scope &scope, Operation *op, Value indexed,
                       ValueRange indices, ArrayRef<int64_t> follows,
                       bool isChecked, ArrayRef<Expr> index, Value &mask);

  /// Stores an element of one of the kernel's results.
  void store(Scope &scope, Value result, Value element, ArrayRef<Expr> index,
             Value mask = {}, bool accumulate = false);

  /// Reads a float that a result starts as, or that the kernel has stored.
  Value loadResult(Scope &scope, Value result, ArrayRef<Expr> index,
                   Value mask = {});

  /// A variable for an integer that is data, for use in indices.
  Expr addIndex(Scope &scope, Value integer);

private:
  class Builder;

  Value compute(Scope &scope, Operation *op, ArrayRef<Expr> index, Value mask);
  Value load(Scope &scope, Value tensor, ArrayRef<Expr> index, Value mask);
  Value getBuffer(Value tensor);
  Value getResultBuffer(Value result);
  Value emitReduction(Operation *op, const Reduction &reduction,
                      ArrayRef<Expr> index);
  Value emitUniform(Scope &user, Value tensor);
  void reportIf(Scope &scope, Operation *op, Value condition, Value mask,
                const Twine &problem);
  Value addBuffer(unsigned position, Type element);
  std::pair<Expr, SmallVector<Value>> bindVariables(const Expr &expr,
                                                    bool isMasked) const;

  Operation *root;
  const FusionPlan &plan;
  const KernelPlan &own;
  kernel::FuncOp func;
  IndexSpace space;
  /// The value of each of the space's variables.
  SmallVector<Value> variables;
  SetVector<Value> inputs;
  SetVector<Attribute> checks;
  DenseMap<Value, Value> bound, uniforms;
  Scope *rowScope = nullptr;
};

/// Loops need at least one index, so this turns no extents into a single 1.
SmallVector<Expr> atLeastOneLoop(ArrayRef<Expr> extents);

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ELEMENTEMITTER_H
