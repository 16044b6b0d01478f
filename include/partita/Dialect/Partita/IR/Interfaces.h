//===- Interfaces.h - How an op describes itself --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_INTERFACES_H
#define PARTITA_DIALECT_PARTITA_IR_INTERFACES_H

#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "partita/Dialect/Partita/IR/PartitaAttrs.h"

namespace mlir::partita {

class ElementBuilder;
class IndexSpace;
class TensorBuilder;

//===----------------------------------------------------------------------===//
// Types and sizes
//===----------------------------------------------------------------------===//

/// Compares results with their inferred types, placements aside. With a
/// location, it reports the first difference.
LogicalResult checkResults(std::optional<Location> location, StringRef opName,
                           TypeRange inferred, TypeRange actual, bool mayWiden);

/// Something that an op's sizes must satisfy: `slack >= 0`.
struct SizeCondition {
  Expr slack;
  std::string message;
};

LogicalResult verifySizeConditions(Operation *op);

//===----------------------------------------------------------------------===//
// Placement
//===----------------------------------------------------------------------===//

/// A loop of an op, as in an einsum. Cutting the dimensions that it runs along
/// into blocks, in the same proportions, cuts the op into independent parts.
struct Factor {
  static constexpr int64_t kNone = -1;

  bool isPartial() const { return resultDims.front() == kNone; }

  /// For each operand, its dimension; kNone if each part needs all of it.
  SmallVector<int64_t> operandDims;
  /// For each result, its dimension. An op with one result may give kNone: each
  /// part then gives a whole result, in its accumulator type, and `combiner`
  /// joins those.
  SmallVector<int64_t> resultDims;
  Combiner combiner = Combiner::Sum;
};

/// The factors of an op whose tensors all have one rank, and can be cut alike
/// along any dimension but those in `whole`.
SmallVector<Factor> getFactorsExcept(Operation *op,
                                     ArrayRef<int64_t> whole = {});

/// The factor that cuts the first operand and every result, and leaves the
/// other operands whole.
Factor getFactorOfFirst(Operation *op, int64_t operandDim, int64_t resultDim);

/// The work of any op with results, by its `CostOpInterface` or by default.
Expr countOperations(Operation *op);

//===----------------------------------------------------------------------===//
// Lowering
//===----------------------------------------------------------------------===//

/// Whether a target has an attention kernel for these elements and sizes.
using AttentionPredicate = bool (*)(Type element, int64_t headSize,
                                    int64_t valueSize);

/// The limits of a target's kernels. The default has none.
struct TargetKernels {
  AttentionPredicate hasAttention = nullptr;
  bool hasSort = true;
};

/// A position in a tensor, as expressions over a kernel's variables.
using Index = SmallVector<Expr>;

/// An element of an operand, which exists only where no condition is negative.
struct OperandIndex {
  Index index;
  SmallVector<Expr> conditions;
};

/// How an op reads one operand.
struct Access : OperandIndex {
  static Access at(ArrayRef<Expr> index, bool isRepeated = false) {
    return {{Index(index), {}}, isRepeated};
  }
  /// For an operand that the op needs in memory, and not element by element.
  static Access inMemory() {
    Access access = at({});
    access.needsMemory = true;
    return access;
  }

  /// Whether several points of the loops read one element.
  bool isRepeated = false;
  /// Whether data decides if the element exists.
  bool isMasked = false;
  bool needsMemory = false;
};

struct Reduction {
  Combiner combiner;
  SmallVector<Expr> extents;
};

/// The reduction of any op; none if it combines no elements.
std::optional<Reduction> getReduction(Operation *op);

enum class ElementCost : uint8_t {
  /// Reading through the op costs no more than reading its result would.
  Free,
  /// It takes about as long as a load, and cannot fail the call.
  Cheap,
  Costly
};

/// The cost of any op; one that builds no elements is costly.
ElementCost getElementCost(Operation *op);

/// The permutation of a tensor's dimensions that moves `dim` to the end.
SmallVector<int64_t> getOrderWithDimLast(Value tensor, int64_t dim);
RankedTensorType getTypeWithDimLast(Value tensor, int64_t dim);

/// A copy of `op` whose result, and operands of the same rank, have `dim` last.
Operation *cloneWithDimLast(OpBuilder &builder, Operation *op, int64_t dim,
                            function_ref<Value(Value)> moved);

//===----------------------------------------------------------------------===//
// Traits, which Interfaces.td describes
//===----------------------------------------------------------------------===//

LogicalResult verifyTensorOp(Operation *op);
LogicalResult verifyPointwise(Operation *op);

template <typename ConcreteType>
struct TensorOp : OpTrait::TraitBase<ConcreteType, TensorOp> {
  static LogicalResult verifyTrait(Operation *op) { return verifyTensorOp(op); }
};

template <typename ConcreteType>
struct Pointwise : OpTrait::TraitBase<ConcreteType, Pointwise> {
  static LogicalResult verifyTrait(Operation *op) {
    return verifyPointwise(op);
  }
  SmallVector<Factor> getFactors() {
    return getFactorsExcept(this->getOperation());
  }
};

template <typename ConcreteType>
struct ChecksResults : OpTrait::TraitBase<ConcreteType, ChecksResults> {};
template <typename ConcreteType>
struct Unshardable : OpTrait::TraitBase<ConcreteType, Unshardable> {};
template <typename ConcreteType>
struct InMemory : OpTrait::TraitBase<ConcreteType, InMemory> {};
template <typename ConcreteType>
struct MovesElements : OpTrait::TraitBase<ConcreteType, MovesElements> {};
template <typename ConcreteType>
struct IsView : OpTrait::TraitBase<ConcreteType, IsView> {};
template <typename ConcreteType>
struct IsProduct : OpTrait::TraitBase<ConcreteType, IsProduct> {};

} // namespace mlir::partita

#include "partita/Dialect/Partita/IR/Interfaces.h.inc"

#endif // PARTITA_DIALECT_PARTITA_IR_INTERFACES_H
