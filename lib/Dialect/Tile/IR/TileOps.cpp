//===- TileOps.cpp - Verifiers and folders of tile ops --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Tile/IR/Distribution.h"
#include "Dialect/Tile/IR/SharedAccess.h"
#include "Dialect/Tile/IR/Tile.h"

using namespace mlir;
using namespace mlir::partita::tile;

#define GET_OP_CLASSES
#include "Dialect/Tile/IR/TileOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (!isa_and_present<IntegerAttr, FloatAttr>(adaptor.getScalar()))
    return {};
  return DenseElementsAttr::get(getType(), adaptor.getScalar());
}

LogicalResult UnsplatOp::verify() {
  if (getInput().getType().getNumElements() != 1)
    return emitOpError("needs a tile of one element");
  return success();
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(adaptor.getInput()))
    return splat.resizeSplat(getType());
  return {};
}

LogicalResult BroadcastOp::verify() {
  RankedTensorType input = getInput().getType();
  if (getLayout(input) != getLayout(getType()))
    return emitOpError() << "cannot change the layout";
  for (auto [from, to] : llvm::zip(input.getShape(), getType().getShape()))
    if (from != 1 && from != to)
      return emitOpError() << "cannot stretch a side of " << from << " to "
                           << to;
  return success();
}

OpFoldResult ConvertLayoutOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

LogicalResult ConvertLayoutOp::verify() {
  int64_t from = getLayout(getInput().getType()).getNumThreads();
  int64_t to = getLayout(getType()).getNumThreads();
  if (from != to)
    return emitOpError() << "moves a tile from " << from << " threads to "
                         << to;
  return success();
}

static LogicalResult verifyKind(Operation *op, arith::AtomicRMWKind kind,
                                Type element) {
  using Kind = arith::AtomicRMWKind;
  static constexpr Kind floatKinds[] = {Kind::addf, Kind::mulf, Kind::maximumf,
                                        Kind::minimumf};
  static constexpr Kind integerKinds[] = {Kind::addi, Kind::muli, Kind::maxs,
                                          Kind::mins, Kind::maxu, Kind::minu};
  if (isa<FloatType>(element) ? llvm::is_contained(floatKinds, kind)
                              : llvm::is_contained(integerKinds, kind))
    return success();
  return op->emitOpError() << "cannot combine " << element << " with "
                           << arith::stringifyAtomicRMWKind(kind);
}

static bool crossesWarps(Type tile, unsigned axis) {
  return Distribution(tile).getThreadBitsAlong(axis) >= kNumLanes;
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  Type input = adaptor.getInput().getType();
  unsigned axis = adaptor.getAxis();
  if (!isTile(input) || axis > kColumnAxis)
    return emitOptionalError(loc, "expected a tile, and axis 0 or 1");
  Coord shape = Coord::along(axis, 1, getShape(input)[otherAxis(axis)]);
  types.push_back(
      getTileType(shape, getElementTypeOrSelf(input), getLayout(input)));
  return success();
}

LogicalResult ReduceOp::verify() {
  return verifyKind(*this, getKind(), getType().getElementType());
}

int64_t ReduceOp::getScratchBytes() {
  if (!crossesWarps(getInput().getType(), getAxis()))
    return 0;
  return Distribution(getType()).getNumRegisters() *
         getLayout(getType()).getNumThreads() * getElementBytes(getType());
}

LogicalResult ScanOp::verify() {
  if (crossesWarps(getType(), getAxis()))
    return emitOpError() << "cannot scan across warps";
  return verifyKind(*this, getKind(), getType().getElementType());
}

RankedTensorType DotOp::getOperandType(RankedTensorType accumulator,
                                       unsigned axis, int64_t depth,
                                       Type element, int64_t parts,
                                       int64_t run) {
  Coord part = getShape(accumulator);
  part.row /= parts;
  SmallVector<Coord> steps = getLayout(accumulator).getThreadSteps();
  for (Coord &step : steps)
    step = parts > 1 && step.row >= part.row
               ? Coord::along(axis, 0, step.row / part.row * (depth / parts))
               : Coord::along(axis, step[axis]);
  // In an operand, the lanes of an accumulator's columns step through the
  // depth.
  if (usesTensorCores(element))
    for (auto [step, lane] : llvm::zip(steps, kMmaLanes))
      step = Coord::along(axis, lane.row, lane.column / 2 * run);
  return getTileType(Coord::along(axis, part[axis], depth), element,
                     LayoutAttr::get(element.getContext(), steps));
}

LogicalResult DotOp::verify() {
  Type element = getLhs().getType().getElementType();
  int64_t depth = getLhs().getType().getDimSize(kColumnAxis);
  bool onTensorCores = usesTensorCores(element);
  Type sum = onTensorCores ? Float32Type::get(getContext()) : element;
  if (getType().getElementType() != sum)
    return emitOpError() << "accumulates " << element << " in " << sum
                         << ", not in " << getType().getElementType();
  Distribution result(getType());
  int64_t parts = getParts(), run = getRun(), rows = getShape(getType()).row;
  if (parts > std::min(rows, depth) ||
      result.getRegister({rows - rows / parts, 0}))
    return emitOpError() << "needs each of its " << parts
                         << " parts in threads of its own";
  if (onTensorCores) {
    if (!result.getThreadSteps().take_front(kLaneBits).equals(kMmaLanes) ||
        !result.getRegister({8, 0}) || !result.getRegister({0, 1}) ||
        rows / parts < kMmaShape[0] || run < 2 ||
        depth / parts < std::max(kMmaShape[2], 4 * run))
      return emitOpError() << "needs whole 16x8x16 products in each warp, with "
                              "lanes [c2, c4, r1, r2, r4]";
  }
  for (unsigned axis : {kRowAxis, kColumnAxis}) {
    Type expected = getOperandType(getType(), axis, depth, element, parts, run);
    if (getOperand(axis).getType() != expected)
      return emitOpError() << "operand #" << axis << " must be " << expected;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

template <typename AccessOp>
static LogicalResult verifyRun(AccessOp op) {
  Coord run = Coord::from(op.getRun());
  int64_t length = std::max(run.row, run.column);
  int64_t longest = kMaxAccessBytes / getElementBytes(op.getBuffer().getType());
  if constexpr (std::is_same_v<AccessOp, DecodeOp>)
    longest = DecodeOp::getLongestRun(op.getCodes());
  if (std::min(run.row, run.column) != 1 || !llvm::isPowerOf2_64(length) ||
      length > longest)
    return op.emitOpError()
           << "needs a run along one axis, of a power of two up to "
           << kMaxAccessBytes << " bytes";
  int64_t held = Distribution(op.getOffsets().getType())
                     .getRunLength(run.row > 1 ? kRowAxis : kColumnAxis);
  if (length > held)
    return op.emitOpError() << "has runs of " << length
                            << ", but a thread holds runs of " << held;
  return success();
}

LogicalResult LoadOp::inferReturnTypes(MLIRContext *,
                                       std::optional<Location> loc,
                                       Adaptor adaptor,
                                       SmallVectorImpl<Type> &types) {
  auto offsets = dyn_cast<RankedTensorType>(adaptor.getOffsets().getType());
  if (!offsets)
    return emitOptionalError(loc, "expected a tile of offsets");
  types.push_back(offsets.clone(getElementTypeOrSelf(adaptor.getBuffer())));
  return success();
}

LogicalResult LoadOp::verify() { return verifyRun(*this); }

LogicalResult DecodeOp::verify() {
  if (failed(partita::verifyCodes(*this, getCodes())) ||
      failed(verifyRun(*this)))
    return failure();
  Type element = getType().getElementType();
  if (getType() != getOffsets().getType().clone(element))
    return emitOpError("needs a result that is laid out as the offsets are");
  for (Value term : {getZero(), getScale(), getShift()})
    if (term && term.getType() != getType())
      return emitOpError("needs a zero, scale and shift of the result's type");
  if (!element.isF32() &&
      !canDecodePairs(getEncoding(), Coord::from(getRun()).getArea()))
    return emitOpError("gives 16-bit floats only for whole words of integers");
  return success();
}

LogicalResult StoreOp::verify() {
  Type expected =
      getOffsets().getType().clone(getElementTypeOrSelf(getBuffer()));
  if (getValue().getType() != expected)
    return emitOpError() << "needs a value of type " << expected;
  if (failed(verifyRun(*this)))
    return failure();
  if (getAtomicAdd() && Coord::from(getRun()).getArea() != 1)
    return emitOpError() << "adds one element at a time";
  return success();
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

LogicalResult AllocOp::verify() {
  int64_t side = getType().getLineElements();
  for (int64_t mask : getSwizzle())
    if (mask < 0 || mask >= side)
      return emitOpError() << "swizzle " << mask << " leaves a line of " << side
                           << " elements";
  return success();
}

int64_t AllocOp::getPanelWidth() {
  int64_t side = getType().getShape()[getAxis()];
  return getInPanels() ? std::min(side, getType().getLineElements()) : side;
}

bool AllocOp::isReadByWarpgroups() {
  return llvm::any_of((*this)->getUsers(), llvm::IsaPred<WarpgroupDotOp>);
}

LogicalResult FreeOp::verify() {
  for (Value shared : getShared()) {
    auto alloc = shared.getDefiningOp<AllocOp>();
    if (!alloc || alloc->getBlock() != (*this)->getBlock())
      return emitOpError() << "must be in the block of its tile.alloc";
  }
  return success();
}

/// Checks an access of `shape` and `element`, which is to part of a stage only
/// if it reads.
static LogicalResult verifySharedAccess(Operation *op, Value shared,
                                        Coord shape, Type element) {
  auto alloc = shared.getDefiningOp<AllocOp>();
  if (!alloc)
    return op->emitOpError() << "needs the result of a tile.alloc";
  Coord stage = alloc.getType().getShape();
  bool fits = isa<ReadOp>(op)
                  ? shape.row <= stage.row && shape.column <= stage.column
                  : shape == stage;
  if (!fits || element != alloc.getType().getElementType())
    return op->emitOpError()
           << "cannot access " << alloc.getType() << " with " << shape.row
           << "x" << shape.column << " elements of " << element;
  int64_t runLength = SharedAccess::get(op, alloc).runLength;
  for (int64_t mask : alloc.getSwizzle())
    if (mask % runLength)
      return op->emitOpError() << "has runs of " << runLength
                               << ", which swizzle " << mask << " would split";
  return success();
}

LogicalResult ReadOp::verify() {
  return verifySharedAccess(*this, getShared(), getShape(getType()),
                            getType().getElementType());
}

LogicalResult WriteOp::verify() {
  return verifySharedAccess(*this, getShared(), getShape(getValue().getType()),
                            getElementTypeOrSelf(getValue()));
}

LogicalResult AsyncCopyOp::verify() {
  Type element = getElementTypeOrSelf(getBuffer());
  if (failed(verifyRun(*this)) ||
      failed(verifySharedAccess(*this, getShared(),
                                getShape(getOffsets().getType()), element)))
    return failure();
  unsigned axis = getShared().getDefiningOp<AllocOp>().getAxis();
  if (getRun()[axis] * getElementBytes(element) < 4 ||
      getRun()[otherAxis(axis)] != 1)
    return emitOpError() << "needs runs of 4, 8 or 16 bytes along axis "
                         << axis;
  return success();
}

//===----------------------------------------------------------------------===//
// Warpgroups
//===----------------------------------------------------------------------===//

bool WarpgroupDotOp::canAccumulate(Type tile) {
  constexpr int64_t kFewestColumns = 16, kMostColumns = 256;
  auto [rows, columns] = getShape(tile);
  auto steps = llvm::to_vector(DotOp::kMmaLanes);
  for (int64_t row = DotOp::kMmaShape[0]; row < rows; row *= 2)
    steps.push_back({row, 0});
  // Any further warpgroups hold copies.
  Distribution distribution(tile);
  ArrayRef<Coord> actual = distribution.getThreadSteps();
  steps.resize(std::max(steps.size(), actual.size()));
  return rows >= kRows && columns >= kFewestColumns &&
         columns <= kMostColumns && actual.equals(steps);
}

SmallVector<int64_t> WarpgroupDotOp::getSwizzle(AllocOp alloc) {
  SmallVector<int64_t> swizzle;
  for (int64_t mask =
           kMaxAccessBytes / getElementBytes(alloc.getType().getElementType());
       mask < alloc.getPanelWidth(); mask *= 2)
    swizzle.push_back(mask);
  return swizzle;
}

LogicalResult WarpgroupDotOp::verify() {
  Type element = getRhs().getType().getElementType();
  int64_t depth = getDepth();
  if (!DotOp::usesTensorCores(element) || depth % kDepth)
    return emitOpError() << "multiplies 16-bit floats, " << kDepth
                         << " deep at a time";
  if (!canAccumulate(getType()))
    return emitOpError()
           << "needs 64 or more rows of 16 to 256 columns, with lanes "
              "[c2, c4, r1, r2, r4] and warps [r16, r32, ...]";
  bool isInRegisters = isTile(getLhs().getType());
  if (isInRegisters == static_cast<bool>(getLhsStage()))
    return emitOpError() << "needs a stage for shared memory, and only for it";
  if (isInRegisters) {
    Type expected = DotOp::getOperandType(getType(), kRowAxis, depth, element);
    if (getLhs().getType() != expected)
      return emitOpError() << "left operand must be " << expected;
  }
  for (unsigned axis : {kRowAxis, kColumnAxis}) {
    if (axis == kRowAxis && isInRegisters)
      continue;
    auto alloc = getOperand(axis).getDefiningOp<AllocOp>();
    if (!alloc)
      return emitOpError() << "needs the result of a tile.alloc";
    Coord stage = alloc.getType().getShape();
    Coord read = Coord::along(axis, getShape(getType())[axis], depth);
    if (stage[axis] != read[axis] || stage[otherAxis(axis)] < depth ||
        alloc.getType().getElementType() != element)
      return emitOpError() << "cannot access " << alloc.getType() << " with "
                           << read.row << "x" << read.column << " elements of "
                           << element;
  }
  return success();
}
