//===- StepBuilder.cpp - Builds the ops of a step -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/StepBuilder.h"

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

Value StepBuilder::writeToPages(Value rows) {
  Value &written = cache.written[rows];
  if (written)
    return written;
  SmallVector<Expr> sizes = getSizes(rows);
  Value pages = declare(cache.pages, "pages", StepCache::kPageCount,
                        {sizes[1], cache.pageTokens, sizes[2]},
                        getElementTypeOrSelf(rows));
  written = create<ScatterOp>(
      pages.getType(), rows, pages,
      ValueRange{broadcast(cache.page, 0, sizes),
                 broadcast(cache.offset, 0, sizes)},
      ArrayRef<int64_t>{ScatterOp::kIndexed, 1, ScatterOp::kIndexed, 2},
      /*accumulate=*/false, /*ordered=*/false, /*indices_checked=*/true);
  update(pages, written);
  return written;
}
