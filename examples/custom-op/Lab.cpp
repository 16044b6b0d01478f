// A dialect plugin for partita-opt. It has no pass: the ops say what they read,
// what they compute and how they can be cut, and the pipelines do the rest.

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

#include "LabDialect.h.inc"

#include "LabDialect.cpp.inc"
#define GET_OP_CLASSES
#include "LabOps.h.inc"
#define GET_OP_CLASSES
#include "LabOps.cpp.inc"

using namespace mlir;
using namespace mlir::partita;
using namespace lab;

// lab.roll is fused, as it only reads its input at another index.

SmallVector<SizeCondition> RollOp::getSizeConditions() {
  return {{getSizes(getInput())[1] - 1, "needs at least one column"}};
}

SmallVector<Factor> RollOp::getFactors() { return getFactorsExcept(*this, 1); }

Access RollOp::getAccess(OpOperand &, ArrayRef<Expr> loops, IndexSpace &) {
  Expr columns = getSizes(getInput())[1];
  return Access::at({loops[0], mod(loops[1] + columns - 1, columns)});
}

Value RollOp::buildElement(ElementBuilder &b) {
  return b.read(getInputMutable());
}

// lab.ramp is fused too, but each device of a mesh runs all of it.

Value RampOp::buildElement(ElementBuilder &b) {
  Type i64 = b.getBuilder().getI64Type();
  Expr position = b.getSpace().linearize(b.getIndex(), getSizes(getInput()));
  Value count = b.make<arith::IndexCastOp>(i64, b.evaluate(position));
  Value element = b.widen(b.read(getInputMutable()));
  Value sum =
      b.make<arith::AddFOp>(element, b.cast(count, i64, element.getType()));
  return b.narrow(sum, getType().getElementType());
}

// lab.range has two results. It is sharded whole, and then decomposed.

LogicalResult RangeOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                        Adaptor adaptor,
                                        SmallVectorImpl<Type> &types) {
  Value input = adaptor.getInput();
  types.append(2, withSizes(input.getType(), getSizes(input)[0]));
  return success();
}

SmallVector<Factor> RangeOp::getFactors() {
  return {getFactorOfFirst(*this, 0, 0)};
}

SmallVector<Value> RangeOp::decompose(TensorBuilder &b) {
  return {b.reduce(Combiner::Min, getInput(), 1),
          b.reduce(Combiner::Max, getInput(), 1)};
}

void LabDialect::initialize() { addOperations<RampOp, RangeOp, RollOp>(); }

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Lab", "1",
          [](DialectRegistry *registry) { registry->insert<LabDialect>(); }};
}
