//===- ShortForms.cpp - Ops that stand for others -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/IR/ShortForms.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::partita::place;

static void buildSum(OperationState &state, Type type, ValueRange input) {
  OpBuilder builder(state.getContext());
  state.name =
      OperationName(CollectiveOp::getOperationName(), state.getContext());
  CollectiveOp::build(builder, state, type, CollectiveKind::AllReduce, "dp",
                      /*spans_processes=*/true, input);
}

/// Parses the short form of a sum over processes.
static ParseResult parseAllReduce(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand input;
  RankedTensorType inputType, resultType;
  SmallVector<Value> inputs;
  if (parser.parseOperand(input) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(inputType) || parser.parseKeyword("to") ||
      parser.parseType(resultType) ||
      parser.resolveOperand(input, inputType, inputs))
    return failure();
  buildSum(state, resultType, inputs);
  return success();
}

std::optional<Dialect::ParseOpHook>
PlaceDialect::getParseOperationHook(StringRef opName) const {
  if (opName == AllReduceOp::getOperationName())
    return ParseOpHook(parseAllReduce);
  return std::nullopt;
}

void partita::place::expandShortForms(Operation *root) {
  root->walk([](AllReduceOp op) {
    OperationState state(op.getLoc(), op->getName());
    state.addAttributes(op->getAttrs());
    buildSum(state, op.getType(), op.getInput());
    IRRewriter rewriter(op);
    rewriter.replaceOp(op, rewriter.create(state));
  });
}

#define GET_OP_CLASSES
#include "Dialect/Place/IR/ShortForms.cpp.inc"
