//===- KernelBuilder.cpp - Builds one function of a kernel ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/KernelBuilder.h"

#include "Conversion/KernelToVector/ExprEmitter.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

static constexpr int64_t cacheLineBytes = 64;
static constexpr int64_t leastCyclesPerTask = 8192;

static MemRefType getBufferType(Type element) {
  return MemRefType::get(ShapedType::kDynamic, element);
}

/// Leaves `b` in the new function, ahead of its return.
static func::FuncOp startFunction(LoopBuilder &b, ModuleOp module,
                                  StringRef name, TypeRange inputs) {
  b.setInsertionPointToEnd(module.getBody());
  auto function = func::FuncOp::create(b, name, b.getFunctionType(inputs, {}));
  b.setInsertionPointToStart(function.addEntryBlock());
  b.setInsertionPoint(func::ReturnOp::create(b));
  return function;
}

KernelBuilder::KernelBuilder(kernel::FuncOp source, StringRef name,
                             ModuleOp module, ModuleOp routines,
                             VectorUnit unit)
    : LoopBuilder(source.getLoc(), source.getContext()), unit(unit),
      bounds(kernel::getBounds(source)), source(source), routines(routines) {
  ArrayRef<StringAttr> names = source.getSymbols().getNames();
  SmallVector<Type> inputs;
  for (Value buffer : source.getBuffers())
    inputs.push_back(getBufferType(getElementTypeOrSelf(buffer)));
  inputs.append(names.size() + 2, getIndexType());
  inputs.push_back(getBufferType(getI8Type()));
  function = startFunction(*this, module, name, inputs);
  function->setAttr(kernelAttrName, getUnitAttr());

  const BlockArgument *argument = function.getArguments().begin();
  for (Value buffer : source.getBuffers())
    buffers.map(buffer, *argument++);
  for (StringAttr symbol : names)
    symbols[symbol] = *argument++;
  tasks = {index(argument[0]), index(argument[1])};
  scratch = argument[2];
}

Index KernelBuilder::size(const Expr &expr) {
  return ExprEmitter(*this, bounds).emitScalar(bounds.simplify(expr));
}

int64_t KernelBuilder::getUpperBound(const Expr &extent) const {
  return bounds.getInterval(extent).upper;
}

int64_t KernelBuilder::getCapacity(const Expr &extent, int64_t limit,
                                   int64_t multiple) const {
  return llvm::alignTo(std::clamp<int64_t>(getUpperBound(extent), 1, limit),
                       multiple);
}

Matrix KernelBuilder::allocate(Type element, const Expr &rows,
                               const Expr &columns) {
  Value view =
      memref::ViewOp::create(*this, getBufferType(element), scratch,
                             size(scratchBytes), Value(size(rows * columns)));
  Expr bytes = rows * columns * (element.getIntOrFloatBitWidth() / 8);
  scratchBytes = scratchBytes + roundUp(bytes, cacheLineBytes);
  return {view, index(0), size(columns)};
}

Expr KernelBuilder::getGrain(const Expr &cycles) {
  return ceilDiv(leastCyclesPerTask, max(cycles, 1));
}

Span KernelBuilder::distribute(const Expr &count, const Expr &grain) {
  // On one thread, sums need no atomics and do not vary from run to run.
  bool isSerial = false;
  source.walk([&](kernel::StoreOp op) {
    auto map = dyn_cast<kernel::MapOp>(op->getParentOp());
    isSerial |= op.getAccumulate() || (map && map.getOrdered());
  });
  taskCount = bounds.simplify(isSerial ? min(count, 1) : ceilDiv(count, grain));
  if (isSerial || bounds.isAtMost(taskCount, 1))
    return upTo(count);
  Index unitsPerTask = size(grain);
  return {tasks.begin * unitsPerTask,
          (tasks.end * unitsPerTask).min(size(count))};
}

void KernelBuilder::addMember(function_ref<void()> body) {
  Expr tasksBefore = taskCount, scratchBefore = std::exchange(scratchBytes, 0);
  Span all = tasks;
  // The member's last task is known only once it has been emitted.
  Operation *end = arith::MinSIOp::create(*this, all.end - size(tasksBefore),
                                          Value(all.end));
  tasks = {(all.begin - size(tasksBefore)).max(0), index(end->getResult(0))};
  when(tasks.begin.isLess(tasks.end), body);

  InsertionGuard guard(*this);
  setInsertionPoint(end);
  end->setOperand(1, size(taskCount));
  tasks = all;
  taskCount = tasksBefore + taskCount;
  scratchBytes = max(scratchBefore, scratchBytes);
}

SmallVector<Index> KernelBuilder::delinearize(Index linear,
                                              ArrayRef<Expr> extents) {
  SmallVector<Index> indices(extents.size(), index(0));
  for (size_t axis = extents.size(); axis-- > 0;) {
    if (getUpperBound(extents[axis]) <= 1)
      continue;
    if (getUpperBound(product(extents.take_front(axis))) <= 1) {
      indices[axis] = linear;
      break;
    }
    Index extent = size(extents[axis]);
    indices[axis] = linear % extent;
    linear = linear / extent;
  }
  return indices;
}

void KernelBuilder::forEachGroup(
    ArrayRef<Expr> extents, const Expr &grain, int64_t limit,
    function_ref<void(ArrayRef<Index>, Span)> body) {
  Span units = distribute(product(extents), grain);
  scf::WhileOp::create(
      *this, TypeRange(getIndexType()), Value(units.begin),
      [&](OpBuilder &, Location, ValueRange next) {
        scf::ConditionOp::create(*this, index(next[0]).isLess(units.end), next);
      },
      [&](OpBuilder &, Location, ValueRange next) {
        Index first = index(next[0]);
        SmallVector<Index> indices = delinearize(first, extents);
        Index begin = indices.pop_back_val();
        Index count =
            (units.end - first).min(size(extents.back()) - begin).min(limit);
        body(indices, {begin, begin + count});
        scf::YieldOp::create(*this, Value(first + count));
      });
}

void KernelBuilder::callRoutine(
    StringRef name, ValueRange operands,
    function_ref<void(LoopBuilder &, ValueRange)> define) {
  if (!routines.lookupSymbol(name)) {
    LoopBuilder b(getUnknownLoc(), getContext());
    define(
        b,
        startFunction(b, routines, name, operands.getTypes()).getArguments());
  }
  if (!function->getParentOfType<ModuleOp>().lookupSymbol(name)) {
    OpBuilder b(function);
    func::FuncOp::create(b, getLoc(), name,
                         getFunctionType(operands.getTypes(), {}))
        .setPrivate();
  }
  func::CallOp::create(*this, name, TypeRange(), operands);
}
