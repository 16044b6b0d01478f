//===- StepBuilder.cpp - Builds the ops of a step -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/StepBuilder.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::partita;

Value StepBuilder::declare(SmallVectorImpl<ReadOp> &reads, StringRef kind,
                           StringRef count, ArrayRef<Expr> sizes,
                           Type element) {
  SmallVector<Expr> all = {Expr::symbol(count)};
  llvm::append_range(all, sizes);
  std::string name = ("step." + kind + "." + Twine(reads.size())).str();
  return reads.emplace_back(ReadOp::create(
      getBuilder(), getLoc(),
      withSizes(getInput(step::kIds).getType(), all, element), name));
}

Value StepBuilder::declareSlots(ArrayRef<Expr> sizes, Type element) {
  return declare(cache.slots, "slots", StepCache::kSlotCount, sizes, element);
}

Value StepBuilder::scatterToPages(Value rows) {
  SmallVector<Expr> sizes = getSizes(rows);
  Value pages = declare(cache.pages, "pages", StepCache::kPageCount,
                        {sizes[1], cache.pageTokens, sizes[2]},
                        getElementTypeOrSelf(rows));
  Value written = create<ScatterOp>(
      pages.getType(), rows, pages,
      ValueRange{broadcast(cache.page, 0, sizes),
                 broadcast(cache.offset, 0, sizes)},
      ArrayRef<int64_t>{ScatterOp::kIndexed, 1, ScatterOp::kIndexed, 2},
      /*accumulate=*/false, /*ordered=*/false, /*indices_checked=*/true);
  update(pages, written);
  return written;
}

/// Each group of columns is scaled so that its largest magnitude becomes 127.
/// Small groups keep a key's few large columns from drowning the others.
static Pages quantize(TensorBuilder &b, Value rows) {
  constexpr int64_t kGroup = 32;
  OpBuilder &builder = b.getBuilder();
  SmallVector<Expr> sizes = getSizes(rows);
  int64_t columns = *sizes[2].getConstant();
  int64_t group = columns % kGroup == 0         ? kGroup
                  : columns % (kGroup / 2) == 0 ? kGroup / 2
                                                : columns;
  Value groups = b.reshape(b.cast(rows, builder.getF32Type()),
                           {sizes[0], sizes[1], columns / group, group});
  Value largest = b.reduce(Combiner::Max, b.map<AbsOp>(groups), 3);
  Value scales = b.map<MaxOp>(b.map<DivOp>(largest, b.fullLike(largest, 127)),
                              b.fullLike(largest, FLT_MIN));
  Value codes =
      b.map<RoundOp>(b.map<DivOp>(groups, b.spread(scales, 3, groups)));
  return {b.reshape(b.cast(codes, builder.getI8Type()), sizes), scales};
}

Pages StepBuilder::writeToPages(Value rows) {
  Pages &written = cache.written[rows];
  if (!written.rows) {
    Pages own = cache.isQuantized ? quantize(*this, rows) : Pages{rows, {}};
    written.rows = scatterToPages(own.rows);
    written.scales = own.scales ? scatterToPages(own.scales) : Value();
  }
  return written;
}
