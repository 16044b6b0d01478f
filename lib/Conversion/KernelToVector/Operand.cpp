//===- Operand.cpp - A scalar region seen as a matrix ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Operand.h"

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Cost.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

Expr host::getPaddedStride(const Expr &columns) {
  return roundUp(columns, 32) + 16;
}

Operand::Operand(KernelBuilder &b, Region &region, ArrayRef<Index> batch,
                 bool isTransposed)
    : b(b), region(region), batch(batch), isTransposed(isTransposed) {}

Operand Operand::getTransposed() const {
  Operand transposed = *this;
  transposed.isTransposed = !isTransposed;
  return transposed;
}

Operand Operand::getPaired(Axis axis) const {
  Operand paired = *this;
  paired.pairedPosition = getPosition(axis);
  return paired;
}

Operand Operand::getUnpaired() const {
  Operand unpaired = *this;
  unpaired.pairedPosition.reset();
  return unpaired;
}

unsigned Operand::getPosition(Axis axis) const {
  return batch.size() + ((axis == Axis::Columns) != isTransposed);
}

SmallVector<Index> Operand::getIndices(Index row, Index column) const {
  SmallVector<Index> indices = batch;
  indices.append({isTransposed ? column : row, isTransposed ? row : column});
  if (isPaired())
    indices[*pairedPosition] = indices[*pairedPosition] * 2;
  return indices;
}

Type Operand::getElementType() const {
  return getAccumulatorType(kernel::getYieldedValue(region).getType());
}

Expr Operand::getExtent(Axis axis) const {
  Expr extent = kernel::getIndexExtents(region)[getPosition(axis)];
  return pairedPosition == getPosition(axis) ? floorDiv(extent, 2) : extent;
}

Operand::Axis Operand::getFastAxis() const {
  return 1.25 * estimatePoint(b, region, getPosition(Axis::Rows)) <
                 estimatePoint(b, region, getPosition(Axis::Columns))
             ? Axis::Rows
             : Axis::Columns;
}

bool Operand::isScattered(Axis axis, int64_t width) const {
  return countScatteredAccesses(region, region.getArgument(getPosition(axis)),
                                width) > 0;
}

Value Operand::evaluatePairs(Index row, Index column, Axis axis,
                             Lanes lanes) const {
  SmallVector<Index> indices = getIndices(row, column);
  auto evaluateRun = [&](Lanes run) {
    return Evaluator(b)
        .along(region.getArgument(getPosition(axis)), run)
        .evaluate(region, indices);
  };
  auto interleave = [&](Value even, Value odd) -> Value {
    return even ? vector::InterleaveOp::create(b, even, odd) : Value();
  };
  Value halves;
  if (pairedPosition == getPosition(axis)) {
    halves = evaluateRun({2 * lanes.width, interleave(lanes.mask, lanes.mask)});
  } else {
    Value even = evaluateRun(lanes);
    indices[*pairedPosition] = indices[*pairedPosition] + 1;
    halves = interleave(even, evaluateRun(lanes));
  }
  return vector::BitCastOp::create(
      b, VectorType::get(lanes.width, b.getF32Type()), halves);
}

Value Operand::evaluate(Index row, Index column, Axis axis, Lanes lanes,
                        Value value) const {
  if (isPaired())
    return evaluatePairs(row, column, axis, lanes);
  Value result = Evaluator(b)
                     .along(region.getArgument(getPosition(axis)), lanes)
                     .evaluate(region, getIndices(row, column), value);
  return result ? b.convert(result, getElementType()) : result;
}

void Operand::consume(Span rows, Span columns, const Matrix &values) const {
  int64_t width = getLoopWidth(b, getExtent(Axis::Columns));
  bool isMultiple = isMultipleOf(getExtent(Axis::Columns), width);
  b.loop(rows, 1, [&](Index row) {
    b.vectorLoop(columns, width, isMultiple, [&](Index column, Lanes lanes) {
      Index offset = values.getOffset(row - rows.begin, column - columns.begin);
      evaluate(row, column, Axis::Columns, lanes,
               b.load(values.buffer, offset, {width, {}}));
    });
  });
}

//===----------------------------------------------------------------------===//
// Operands in memory
//===----------------------------------------------------------------------===//

std::optional<Expr> Operand::getStride(kernel::LoadOp load, Axis axis) const {
  std::optional<Expr> stride =
      kernel::analyzeRun(load, region.getArgument(getPosition(axis)), 0).stride;
  return stride && stride->usesVariables() ? std::nullopt : stride;
}

Evaluator Operand::at(Index row, Index column) const {
  Evaluator evaluator(b);
  evaluator.bind(region, getIndices(row, column));
  return evaluator;
}

std::optional<kernel::QuantizedOperand> Operand::matchQuantized() const {
  return kernel::QuantizedOperand::match(
      region, region.getArgument(getPosition(Axis::Rows)));
}

/// An index may itself be loaded, as that of an expert is.
static Index emitOffset(Evaluator evaluator, kernel::LoadOp load) {
  for (Operation &op :
       llvm::make_range(load->getBlock()->begin(), load->getIterator()))
    evaluator.emit(op);
  return evaluator.getOffset(load);
}

std::pair<Value, Index> Operand::getAddress(Index row, Index column) const {
  kernel::LoadOp load = kernel::matchPlainLoad(region);
  return {b.getBuffers().lookup(load.getBuffer()),
          emitOffset(at(row, column), load)};
}

bool Operand::isInPlace() const {
  kernel::LoadOp load = kernel::matchPlainLoad(region);
  return load && load.getType() == getElementType() &&
         getStride(load, Axis::Columns) == Expr(1) &&
         getStride(load, Axis::Rows);
}

std::optional<Expr> Operand::getColumnStride() const {
  kernel::LoadOp load = kernel::matchPlainLoad(region);
  if (!load || getStride(load, Axis::Rows) != Expr(1))
    return std::nullopt;
  return getStride(load, Axis::Columns);
}

std::optional<int64_t> Operand::getRunLength() const {
  kernel::LoadOp load = kernel::matchPlainLoad(region);
  std::optional<int64_t> length = getExtent(Axis::Columns).getConstant();
  if (!load || load.getType() != getElementType() || length.value_or(0) == 0 ||
      !llvm::all_of(load.getIndices(), llvm::IsaPred<BlockArgument>))
    return std::nullopt;

  auto getVariable = [&](Axis axis) -> unsigned {
    return llvm::find(load.getIndices(),
                      region.getArgument(getPosition(axis))) -
           load.getIndices().begin();
  };
  unsigned row = getVariable(Axis::Rows), column = getVariable(Axis::Columns);
  Expr offset = load.getExpr();
  if (llvm::any_of(offset.getTerms(), [&](const Expr::Term &term) {
        return Expr(term).usesVariable(row) && Expr(term).usesVariable(column);
      }))
    return std::nullopt;
  offset.walk([&](const Expr::Atom &atom) {
    if (atom.kind == Expr::Atom::Kind::FloorDiv &&
        atom.lhs.usesVariable(column))
      length = std::gcd(*length, atom.rhs.getKnownDivisor());
  });
  Value index = region.getArgument(getPosition(Axis::Columns));
  if (!kernel::analyzeRun(load, index, *length).isContiguous())
    return std::nullopt;
  return length;
}

Value Operand::tabulateRows(Span rows, int64_t rowCapacity) const {
  Value table = b.allocate(b.getI64Type(), 1, rowCapacity).buffer;
  Index first = getAddress(rows.begin, b.index(0)).second;
  b.loop(rows, 1, [&](Index row) {
    Index distance = getAddress(row, b.index(0)).second - first;
    b.store(arith::IndexCastOp::create(b, b.getI64Type(), distance), table,
            row - rows.begin);
  });
  return table;
}

std::optional<Prefetch> Operand::getPrefetch(Index row, Index column) const {
  if (std::optional<kernel::QuantizedOperand> quantized = matchQuantized()) {
    // A step moves by a byte, so a stream runs on into the panel's next block.
    // Interleaved codes are no such streams.
    if (!quantized->columnStride)
      return std::nullopt;
    Evaluator evaluator = at(row, column);
    for (Operation *op :
         kernel::getOpsFor(region, quantized->decode.getIndices()))
      evaluator.emit(*op);
    int64_t perByte = quantized->encoding.getCodesPerByte();
    return Prefetch{b.getBuffers().lookup(quantized->decode.getBuffer()),
                    evaluator.getOffset(quantized->decode) / perByte,
                    b.size(*quantized->columnStride) / perByte, b.index(1)};
  }
  for (auto load : region.getOps<kernel::LoadOp>()) {
    std::optional<Expr> down = getStride(load, Axis::Rows);
    std::optional<Expr> across = getStride(load, Axis::Columns);
    if (!down || !across || *down == 0 || *across == 0)
      continue;
    if (isPaired())
      down = *down * 2;
    return Prefetch{b.getBuffers().lookup(load.getBuffer()),
                    emitOffset(at(row, column), load),
                    b.size(*across == 1 ? *down : *across), b.size(*down)};
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

Matrix Operand::materialize(Span rows, Span columns, const Expr &rowCapacity,
                            const Expr &columnCapacity) const {
  if (isInPlace()) {
    auto [buffer, offset] = getAddress(rows.begin, columns.begin);
    return {buffer, offset,
            b.size(*getStride(kernel::matchPlainLoad(region), Axis::Rows))};
  }
  Matrix target = b.allocate(getElementType(), roundUp(rowCapacity, 4),
                             getPaddedStride(columnCapacity));
  pack(rows, columns, rowCapacity, target);
  return target;
}

void Operand::packAlongColumns(Span rows, Span columns,
                               const Matrix &target) const {
  auto packVector = [&](Index row, Index column, Lanes lanes) {
    Value value = evaluate(row, column, Axis::Columns, lanes);
    b.store(maskWithIdentity(b, Combiner::Sum, value, lanes), target.buffer,
            target.getOffset(row - rows.begin, column - columns.begin),
            {lanes.width, {}});
  };
  Expr extent = getExtent(Axis::Columns);
  int64_t width = b.unit.getLanes(getElementType());
  int64_t panelWidth = b.unit.getPanelWidth(getElementType());
  if (target.stride.getConstant() != panelWidth) {
    b.loop(rows, 1, [&](Index row) {
      b.vectorLoop(
          columns, width, isMultipleOf(extent, width),
          [&](Index column, Lanes lanes) { packVector(row, column, lanes); });
    });
    return;
  }

  // Going down a panel leaves what depends on the column, such as the position
  // in a convolution's image, out of the inner loop.
  if (!isScattered(Axis::Columns, panelWidth))
    width = panelWidth;
  b.vectorLoop(columns, width, isMultipleOf(extent, width),
               [&](Index column, Lanes lanes) {
                 b.loop(rows, 1,
                        [&](Index row) { packVector(row, column, lanes); });
               });
}

void Operand::pack(Span rows, Span columns, const Expr &rowCapacity,
                   const Matrix &target) const {
  if (getFastAxis() == Axis::Columns)
    return packAlongColumns(rows, columns, target);

  int64_t lanes = b.unit.getLanes(getElementType());
  Operand transposed = getTransposed();
  b.loop(columns, lanes, [&](Index first) {
    Span strip = columns.slice(first, lanes);
    Matrix source = transposed.materialize(strip, rows, lanes, rowCapacity);
    transpose(b, source, strip.size(), rows.size(),
              target.from(b.index(0), first - columns.begin));
  });
}
