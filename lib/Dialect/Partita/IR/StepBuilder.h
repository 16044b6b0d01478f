//===- StepBuilder.h - Builds the ops of a step ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_IR_STEPBUILDER_H
#define PARTITA_LIB_DIALECT_PARTITA_IR_STEPBUILDER_H

#include "Base/Step.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

namespace mlir::partita {

namespace step = partita_base::step;

/// Keys or values, as `partita.paged_attention` takes them.
struct Pages {
  /// The scales are null unless the rows are 8-bit.
  Value rows, scales;
};

/// What the sequence ops of one function keep from step to step.
struct StepCache {
  /// These stand for the numbers of pages and of slots, which are chosen once
  /// the size of one is known.
  static constexpr StringLiteral kPageCount = "page_count";
  static constexpr StringLiteral kSlotCount = "slot_count";

  int64_t pageTokens = 0;
  /// Whether pages hold 8-bit integers and scales.
  bool isQuantized = false;
  /// Their globals do not exist yet.
  SmallVector<ReadOp> pages, slots;
  /// For each tensor of keys or values, the pages that it has been written to.
  DenseMap<Value, Pages> written;
  /// For each token, its page and its offset in that.
  Value page, offset;
};

/// What a sequence op gets to page itself.
class StepBuilder : public TensorBuilder {
public:
  StepBuilder(OpBuilder &builder, Location loc, StepCache &cache)
      : TensorBuilder(builder, loc), cache(cache) {}

  Value getInput(step::Input input) {
    return getBuilder().getBlock()->getArgument(input);
  }
  static Expr getLongest() { return Expr::symbol(step::kLongestSymbol); }

  /// Takes `[tokens, heads, size]`, and gives `[pages, heads, page tokens,
  /// size]` with those tokens in their places. Ops that write one tensor share
  /// pages.
  Pages writeToPages(Value rows);

  /// The slots as the step finds them, each of these sizes.
  Value declareSlots(ArrayRef<Expr> sizes, Type element);
  void update(Value declared, Value updated) {
    UpdateOp::create(getBuilder(), getLoc(), declared, updated);
  }

private:
  Value scatterToPages(Value rows);
  Value declare(SmallVectorImpl<ReadOp> &reads, StringRef kind, StringRef count,
                ArrayRef<Expr> sizes, Type element);

  StepCache &cache;
};

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_IR_STEPBUILDER_H
