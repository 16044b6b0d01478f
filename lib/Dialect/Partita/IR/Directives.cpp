//===- Directives.cpp - Syntax that several ops share ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Directives.h"

using namespace mlir;
using namespace mlir::partita;

ParseResult partita::parseExpr(AsmParser &parser, ExprAttr &value) {
  Expr expr;
  if (parseExpr(parser, expr))
    return failure();
  value = ExprAttr::get(parser.getContext(), expr);
  return success();
}

void partita::printExpr(AsmPrinter &printer, Operation *, ExprAttr value) {
  printer << value.getValue();
}

ParseResult partita::parseExprs(AsmParser &parser, SizesAttr &values) {
  SmallVector<Expr> exprs;
  if (parseExprs(parser, AsmParser::Delimiter::Square, exprs))
    return failure();
  values = SizesAttr::get(parser.getContext(), exprs);
  return success();
}

void partita::printExprs(AsmPrinter &printer, Operation *, SizesAttr values) {
  printer << formatExprs(values.getValues());
}

static ParseResult parseOperandAndResultTypes(AsmParser &parser,
                                              ArrayRef<Type *> operands,
                                              Type &result) {
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseType(result))
    return failure();
  auto function = dyn_cast<FunctionType>(result);
  if (function && (function.getNumInputs() != operands.size() ||
                   function.getNumResults() != 1))
    return parser.emitError(start, "expected ")
           << operands.size() << " operand types and 1 result type";
  for (auto [index, operand] : llvm::enumerate(operands))
    *operand = function ? function.getInput(index) : result;
  if (function)
    result = function.getResult(0);
  return success();
}

ParseResult partita::parseUniformTypes(AsmParser &parser, Type &input,
                                       Type &result) {
  return parseOperandAndResultTypes(parser, {&input}, result);
}

ParseResult partita::parseUniformTypes(AsmParser &parser, Type &lhs, Type &rhs,
                                       Type &result) {
  return parseOperandAndResultTypes(parser, {&lhs, &rhs}, result);
}

void partita::printUniformTypes(AsmPrinter &printer, Operation *op, Type input,
                                Type result) {
  printUniformTypes(printer, op, input, input, result);
}

void partita::printUniformTypes(AsmPrinter &printer, Operation *op, Type lhs,
                                Type rhs, Type result) {
  if (lhs == result && rhs == result)
    printer << result;
  else
    printer.printFunctionalType(op->getOperandTypes(), op->getResultTypes());
}
