//===- Causality.cpp - The keys that a query may see ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Causality.h"

using namespace mlir;
using namespace mlir::partita;

Causality Causality::get(Attribute causal) {
  auto sizes = dyn_cast<SizesAttr>(causal);
  if (!sizes)
    return {};
  ArrayRef<Expr> values = sizes.getValues();
  return {values[0],
          values.size() > 1 ? std::optional(values[1]) : std::nullopt};
}

Attribute Causality::getAttr(MLIRContext *context) const {
  if (window)
    return SizesAttr::get(context, ArrayRef<Expr>{offset, *window});
  if (offset != 0)
    return SizesAttr::get(context, ArrayRef<Expr>(offset));
  return UnitAttr::get(context);
}

SmallVector<Expr> Causality::getSlacks(Attribute causal, const Expr &distance) {
  if (!causal)
    return {};
  auto [offset, window] = get(causal);
  SmallVector<Expr> slacks = {offset - distance};
  if (window)
    slacks.push_back(*window - 1 - slacks.front());
  return slacks;
}

ParseResult partita::parseCausality(AsmParser &parser, Attribute &causal) {
  auto parseBracketed = [&](Expr &value) {
    return failure(parser.parseLSquare() || parseExpr(parser, value) ||
                   parser.parseRSquare());
  };
  Causality band;
  if (succeeded(parser.parseOptionalKeyword("offset")) &&
      failed(parseBracketed(band.offset)))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("window")) &&
      failed(parseBracketed(band.window.emplace())))
    return failure();
  causal = band.getAttr(parser.getContext());
  return success();
}

void partita::printCausality(AsmPrinter &printer, Operation *,
                             Attribute causal) {
  auto [offset, window] = Causality::get(causal);
  if (offset != 0)
    printer << " offset [" << offset << ']';
  if (window)
    printer << " window [" << *window << ']';
}
