//===- Scalars.cpp - Scalar code on vectors or tiles ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/Scalars.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::lowering;

void ScalarEvaluator::dispatch(ImplicitLocOpBuilder &builder, Operation &op) {
  Location outer = builder.getLoc();
  builder.setLoc(op.getLoc());
  llvm::TypeSwitch<Operation *>(&op)
      .Case([&](kernel::IndexOp index) { emitIndex(index); })
      .Case([&](kernel::LoadOp load) { emitLoad(load); })
      .Case([&](kernel::DecodeOp decode) { emitDecode(decode); })
      .Case([&](kernel::StoreOp store) { emitStore(store); })
      .Default([&](Operation *) { emitElementwise(op); });
  builder.setLoc(outer);
}

bool ScalarEvaluator::dividesIntegers(Operation &op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
             arith::FloorDivSIOp, arith::CeilDivSIOp, arith::CeilDivUIOp>(op);
}

ResultRange ScalarEvaluator::cloneOnto(OpBuilder &builder, Operation &op,
                                       ValueRange operands, Type indexType) {
  Operation *clone = builder.insert(op.clone());
  if (operands.empty())
    return clone->getResults();
  clone->setOperands(operands);
  auto shaped = dyn_cast<ShapedType>(operands.front().getType());
  for (Value result : clone->getResults()) {
    Type element = result.getType().isIndex() ? indexType : result.getType();
    result.setType(shaped ? Type(shaped.clone(element)) : element);
  }
  return clone->getResults();
}

arith::AtomicRMWKind lowering::getReductionKind(Combiner combiner,
                                                Type element) {
  using Kind = arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(element);
  switch (combiner) {
  case Combiner::Sum:
    return isFloat ? Kind::addf : Kind::addi;
  case Combiner::Prod:
    return isFloat ? Kind::mulf : Kind::muli;
  case Combiner::Max:
    return isFloat ? Kind::maximumf : Kind::maxs;
  case Combiner::Min:
    return isFloat ? Kind::minimumf : Kind::mins;
  }
  llvm_unreachable("unknown combiner");
}

Value lowering::getIdentity(ImplicitLocOpBuilder &builder, Combiner combiner,
                            Type element) {
  return arith::getIdentityValue(getReductionKind(combiner, element), element,
                                 builder, builder.getLoc());
}
