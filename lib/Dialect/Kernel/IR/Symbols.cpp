//===- Symbols.cpp - The size symbols of a kernel -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Symbols.h"

#include "partita/Dialect/Partita/IR/Verification.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::partita;

void kernel::dropUnusedSymbols(FuncOp func) {
  llvm::StringSet<> used;
  func.walk([&](Operation *op) {
    walkExprs(op, [&](const Expr &expr) {
      expr.walk([&](const Expr::Atom &atom) { used.insert(atom.name); });
    });
  });
  func.setSymbolsAttr(filterSymbols(
      func.getSymbols(), [&](StringAttr name) { return used.contains(name); }));
}
