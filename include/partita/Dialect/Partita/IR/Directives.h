//===- Directives.h - Syntax that several ops share -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_DIRECTIVES_H
#define PARTITA_DIALECT_PARTITA_IR_DIRECTIVES_H

#include "partita/Dialect/Partita/IR/PartitaAttrs.h"

namespace mlir::partita {

/// `2 * batch`
ParseResult parseExpr(AsmParser &parser, ExprAttr &value);
void printExpr(AsmPrinter &printer, Operation *, ExprAttr value);

/// `[batch, 4]`
ParseResult parseExprs(AsmParser &parser, SizesAttr &values);
void printExprs(AsmPrinter &printer, Operation *, SizesAttr values);

/// One type if operands and result all have it, and a function type otherwise.
ParseResult parseUniformTypes(AsmParser &parser, Type &input, Type &result);
ParseResult parseUniformTypes(AsmParser &parser, Type &lhs, Type &rhs,
                              Type &result);
void printUniformTypes(AsmPrinter &printer, Operation *op, Type input,
                       Type result);
void printUniformTypes(AsmPrinter &printer, Operation *op, Type lhs, Type rhs,
                       Type result);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_DIRECTIVES_H
