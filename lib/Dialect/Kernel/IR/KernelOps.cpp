//===- KernelOps.cpp - The kernel dialect ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Kernel.h"

#include "Dialect/Kernel/IR/KernelSyntax.h"
#include "Dialect/Kernel/IR/PagedOps.h"
#include "Dialect/Kernel/IR/StateScan.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::kernel;

#include "Dialect/Kernel/IR/KernelDialect.cpp.inc"

#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/KernelOps.cpp.inc"
#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/PagedOps.cpp.inc"
#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/StateScan.cpp.inc"

void KernelDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "Dialect/Kernel/IR/KernelOps.cpp.inc"
      >();
  addOperations<PagedAttentionOp, StateScanOp>();
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

Value kernel::getYieldedValue(Region &region) {
  return cast<YieldOp>(region.front().back()).getValue();
}

/// The positions of a region's indices among the extents of a state scan.
static SmallVector<unsigned> getPositions(StateScanOp op, Region *region) {
  if (llvm::is_contained({&op.getStart(), &op.getEnd(), &op.getLimit()},
                         region))
    return {0};
  if (region == &op.getInitial() || region == &op.getFinal())
    return {0, 2, 3, 4};
  if (region == &op.getValue() || region == &op.getEpilogue())
    return {1, 2, 3};
  if (region == &op.getRate())
    return {1, 2};
  return {1, 2, 4};
}

static bool isStatistics(Region &region) {
  return TypeSwitch<Operation *, bool>(region.getParentOp())
      .Case<AttentionOp, PagedAttentionOp>(
          [&](auto op) { return &region == &op.getStatistics(); })
      .Default(false);
}

SmallVector<Expr> kernel::getIndexExtents(Region &region) {
  Operation *op = region.getParentOp();
  ArrayRef<Expr> extents = op->getAttrOfType<SizesAttr>("extents").getValues();
  auto pick = [&](ArrayRef<unsigned> positions) {
    return llvm::map_to_vector(positions,
                               [&](unsigned at) { return extents[at]; });
  };
  static constexpr unsigned matmul[][3] = {{0, 1, 3}, {0, 3, 2}, {0, 1, 2}};
  static constexpr unsigned attention[][4] = {
      {0, 1, 2, 4}, {0, 1, 3, 4}, {0, 1, 3, 5}, {0, 1, 2, 3}, {0, 1, 2, 5}};
  static constexpr unsigned chain[][4] = {
      {0, 1, 2, 4}, {0, 1, 3, 4}, {0, 1, 2, 3}, {0, 1, 3, 5},
      {0, 1, 2, 5}, {0, 1, 2, 6}, {0, 1, 3, 6}, {0, 1, 2, 3}};
  bool isFirst = region.getRegionNumber() == 0;
  if (isa<SortOp>(op))
    return {extents[0], extents[isFirst ? 1 : 2]};
  if (isa<RecurrenceOp>(op) && isFirst)
    return pick({0, 1, 2, 2});
  if (auto scan = dyn_cast<StateScanOp>(op))
    return pick(getPositions(scan, &region));
  if (isa<MatmulOp>(op))
    return pick(matmul[region.getRegionNumber()]);
  if (auto paged = dyn_cast<PagedAttentionOp>(op);
      paged && &region == &paged.getCount())
    return {extents[0]};
  if (isa<AttentionOp, PagedAttentionOp>(op))
    return region.getRegionNumber() < std::size(attention)
               ? pick(attention[region.getRegionNumber()])
               : pick({0, 1, 2});
  if (isa<ChainOp>(op))
    return pick(chain[region.getRegionNumber()]);
  return SmallVector<Expr>(extents);
}

static SmallVector<Type> getArgumentTypes(Region &region, Type value) {
  SmallVector<Type> types(getIndexExtents(region).size(),
                          IndexType::get(region.getContext()));
  if (value)
    types.append(isStatistics(region) ? 2 : 1, value);
  return types;
}

Block *kernel::addScalarBlock(Region &region, Type value) {
  Block &block = region.emplaceBlock();
  for (Type type : getArgumentTypes(region, value))
    block.addArgument(type, region.getLoc());
  return &block;
}

/// Checks that `region` takes its indices and `argument`, and yields `result`.
/// Either may be null for none.
static LogicalResult verifyRegion(Region &region, StringRef name, Type argument,
                                  Type result) {
  Operation *op = region.getParentOp();
  if (getIndexExtents(region).empty())
    return op->emitOpError("needs at least one index");
  SmallVector<Type> types = getArgumentTypes(region, argument);
  if (!llvm::equal(region.getArgumentTypes(), types))
    return op->emitOpError() << name << " must take (" << types << ")";
  Value yielded = getYieldedValue(region);
  if (!result && yielded)
    return op->emitOpError() << name << " must yield nothing";
  if (result && (!yielded || yielded.getType() != result))
    return op->emitOpError() << name << " must yield " << result;
  if (result && !region.getOps<StoreOp>().empty() &&
      isa<MatmulOp, AttentionOp, PagedAttentionOp, ChainOp, StateScanOp>(op))
    return op->emitOpError() << name << " may not store";
  return success();
}

/// Checks the extents' count, and gives the type that the first region yields.
static FailureOr<Type> verifyOperandType(Operation *op, ArrayRef<Expr> extents,
                                         size_t count) {
  if (extents.size() != count)
    return op->emitOpError()
           << "needs " << count << " extents, but has " << extents.size();
  Value yielded = getYieldedValue(op->getRegion(0));
  if (!yielded || !yielded.getType().isIntOrFloat())
    return op->emitOpError("needs a number from its first region");
  return yielded.getType();
}

//===----------------------------------------------------------------------===//
// Verifiers
//===----------------------------------------------------------------------===//

/// Checks that `block` is uniform ops and then one root other than a group.
static LogicalResult verifyMember(Block &block) {
  if (block.empty() ||
      !isa<MapOp, RowsOp, MatmulOp, AttentionOp, PagedAttentionOp, ChainOp,
           SortOp, RecurrenceOp, StateScanOp>(block.back()) ||
      !llvm::all_of(llvm::drop_end(block), llvm::IsaPred<UniformOp>))
    return block.getParentOp()->emitOpError(
        "must hold one map, rows, matmul, attention, chain, sort, recurrence "
        "or state_scan op");
  return success();
}

SmallVector<Block *> FuncOp::getMembers() {
  auto group = dyn_cast<GroupOp>(getRoot());
  if (!group)
    return {getBody()};
  return llvm::map_to_vector(group.getMembers(),
                             [](Region &member) { return &member.front(); });
}

LogicalResult FuncOp::verify() {
  for (BlockArgument buffer : getBuffers())
    if (!isa<MemRefType>(buffer.getType()))
      return emitOpError() << "takes only buffers, but has "
                           << buffer.getType();
  if (llvm::hasSingleElement(*getBody()) && isa<GroupOp>(getRoot()))
    return success();
  return verifyMember(*getBody());
}

LogicalResult GroupOp::verifyRegions() {
  if (getMembers().size() < 2)
    return emitOpError("needs two or more members");
  for (Region &member : getMembers()) {
    if (failed(verifyMember(member.front())))
      return failure();
    auto matmul = dyn_cast<MatmulOp>(member.front().back());
    if (matmul && !matmul.getM().getConstant())
      return emitOpError("needs products with a constant number of rows");
  }
  WalkResult result = (*this)->walk([&](StoreOp store) -> WalkResult {
    Region *member = store->getParentRegion();
    while (member->getParentOp() != *this)
      member = member->getParentRegion();
    for (Operation *user : store.getBuffer().getUsers())
      if (!member->isAncestor(user->getParentRegion()))
        return emitOpError("has a member that touches what another writes");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult UniformOp::verifyRegions() {
  Value yielded = getYieldedValue(getRegion());
  if (!yielded || yielded.getType() != getType())
    return emitOpError() << "must yield " << getType();
  if (getRegion()
          .walk([](StoreOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    return emitOpError("may not store");
  return success();
}

LogicalResult MapOp::verifyRegions() {
  return verifyRegion(getRegion(), "body", {}, {});
}

LogicalResult RowsOp::verifyRegions() {
  return verifyRegion(getRegion(), "body", {}, {});
}

LogicalResult ReduceOp::verifyRegions() {
  return verifyRegion(getRegion(), "body", {}, getType());
}

LogicalResult ScanOp::verifyRegions() {
  FailureOr<Type> type = verifyOperandType(*this, getExtents(), 1);
  return failure(failed(type) ||
                 failed(verifyRegion(getElement(), "element", {}, *type)) ||
                 failed(verifyRegion(getEpilogue(), "epilogue", *type, {})));
}

LogicalResult MatmulOp::verifyRegions() {
  FailureOr<Type> type = verifyOperandType(*this, getExtents(), 4);
  return failure(failed(type) ||
                 failed(verifyRegion(getLhs(), "lhs", {}, *type)) ||
                 failed(verifyRegion(getRhs(), "rhs", {}, *type)) ||
                 failed(verifyRegion(getEpilogue(), "epilogue",
                                     getAccumulatorType(*type), {})));
}

template <typename OpTy>
static LogicalResult verifyAttention(OpTy op) {
  ArrayRef<Expr> extents = op.getExtents();
  FailureOr<Type> type = verifyOperandType(op, extents, 6);
  if (failed(type))
    return failure();
  if (!extents[4].getConstant() || !extents[5].getConstant())
    return op.emitOpError("needs a constant head size and value size");
  bool hasValues = !op.getValue().empty();
  if (!hasValues && op.getValueSize() != 1)
    return op.emitOpError("needs a value size of 1 if it has no values");
  Type wide = getAccumulatorType(*type);
  return failure(
      failed(verifyRegion(op.getQuery(), "query", {}, *type)) ||
      failed(verifyRegion(op.getKey(), "key", {}, *type)) ||
      (hasValues && failed(verifyRegion(op.getValue(), "value", {}, *type))) ||
      failed(verifyRegion(op.getScore(), "score", wide, wide)) ||
      failed(verifyRegion(op.getEpilogue(), "epilogue", wide, {})) ||
      (!op.getStatistics().empty() &&
       failed(verifyRegion(op.getStatistics(), "statistics", wide, {}))));
}

LogicalResult AttentionOp::verifyRegions() { return verifyAttention(*this); }

LogicalResult PagedAttentionOp::verifyRegions() {
  Type index = IndexType::get(getContext());
  if (failed(verifyAttention(*this)) ||
      failed(verifyRegion(getCount(), "count", {}, index)) ||
      failed(verifyRegion(getFirst(), "first", {}, index)) ||
      failed(verifyRegion(getEnd(), "end", {}, index)))
    return failure();
  if (!getScore().getOps<LoadOp>().empty())
    return emitOpError("score may not load");
  return success();
}

LogicalResult ChainOp::verifyRegions() {
  FailureOr<Type> type = verifyOperandType(*this, getExtents(), 7);
  if (failed(type))
    return failure();
  if (!llvm::all_of(getExtents().take_back(3), std::mem_fn(&Expr::getConstant)))
    return emitOpError("needs constant depths and a constant width");
  if (getGateLhs().empty() == isGated() || getGateRhs().empty() == isGated())
    return emitOpError("needs all three regions of a gate, or none");
  Type wide = getAccumulatorType(*type);
  if (isGated() && (failed(verifyRegion(getGateLhs(), "gate_lhs", {}, *type)) ||
                    failed(verifyRegion(getGateRhs(), "gate_rhs", {}, *type)) ||
                    failed(verifyRegion(getGate(), "gate", wide, wide))))
    return failure();
  return failure(failed(verifyRegion(getLhs(), "lhs", {}, *type)) ||
                 failed(verifyRegion(getRhs(), "rhs", {}, *type)) ||
                 failed(verifyRegion(getWeight(), "weight", wide, wide)) ||
                 failed(verifyRegion(getValue(), "value", {}, *type)) ||
                 failed(verifyRegion(getEpilogue(), "epilogue", wide, {})));
}

LogicalResult SortOp::verifyRegions() {
  FailureOr<Type> type = verifyOperandType(*this, getExtents(), 3);
  if (failed(type))
    return failure();
  if (!type->isInteger(32) && !type->isInteger(64))
    return emitOpError("needs keys of i32 or i64");
  return failure(failed(verifyRegion(getKey(), "key", {}, *type)) ||
                 failed(verifyRegion(getEpilogue(), "epilogue",
                                     IntegerType::get(getContext(), 64), {})));
}

LogicalResult RecurrenceOp::verifyRegions() {
  FailureOr<Type> type = verifyOperandType(*this, getExtents(), 3);
  if (failed(type))
    return failure();
  if (!type->isF32() && !type->isF64())
    return emitOpError("needs terms of f32 or f64");
  return failure(failed(verifyRegion(getTerm(), "term", {}, *type)) ||
                 failed(verifyRegion(getEpilogue(), "epilogue", *type, {})));
}

LogicalResult StateScanOp::verifyRegions() {
  if (failed(verifyOperandType(*this, getExtents(), 5)))
    return failure();
  if (!llvm::all_of(getExtents().take_back(3), [](const Expr &extent) {
        return extent.getConstant().value_or(0) > 0;
      }))
    return emitOpError("needs positive constants for heads, width and depth");
  Type i32 = IntegerType::get(getContext(), 32);
  Type f32 = Float32Type::get(getContext());
  return failure(
      failed(verifyRegion(getStart(), "start", {}, i32)) ||
      failed(verifyRegion(getEnd(), "end", {}, i32)) ||
      failed(verifyRegion(getLimit(), "limit", {}, i32)) ||
      failed(verifyRegion(getInitial(), "initial", {}, f32)) ||
      failed(verifyRegion(getQuery(), "query", {}, f32)) ||
      failed(verifyRegion(getKey(), "key", {}, f32)) ||
      failed(verifyRegion(getValue(), "value", {}, f32)) ||
      failed(verifyRegion(getDecay(), "decay", {}, f32)) ||
      (hasRate() && failed(verifyRegion(getRate(), "rate", {}, f32))) ||
      failed(verifyRegion(getEpilogue(), "epilogue", f32, {})) ||
      failed(verifyRegion(getFinal(), "final", f32, {})));
}

/// Checks that `symbols` and `variables` operands cover all that `expr` uses.
static LogicalResult verifyExpr(Operation *op, const Expr &expr,
                                SymbolsAttr symbols, size_t variables) {
  std::string unknown;
  expr.walk([&](const Expr::Atom &atom) {
    if (atom.kind == Expr::Atom::Kind::Variable && atom.position >= variables)
      unknown = Expr::variable(atom.position).str();
    if (atom.kind == Expr::Atom::Kind::Symbol &&
        !llvm::is_contained(symbols.getNames(), StringRef(atom.name)))
      unknown = atom.name;
  });
  if (!unknown.empty())
    return op->emitOpError() << "uses " << unknown << ", which is not declared";
  return success();
}

template <typename OpTy>
static LogicalResult verifyIndexed(OpTy op) {
  auto func = op->template getParentOfType<FuncOp>();
  if (!func)
    return op.emitOpError("must be in a 'kernel.func'");
  return verifyExpr(op, op.getExpr(), func.getSymbols(),
                    op.getIndices().size());
}

LogicalResult IndexOp::verify() { return verifyIndexed(*this); }

LogicalResult LoadOp::verify() { return verifyIndexed(*this); }

LogicalResult DecodeOp::verify() {
  return failure(failed(verifyCodes(*this, getCodes())) ||
                 failed(verifyIndexed(*this)));
}

Expr DecodeOp::getHighExpr() {
  Encoding encoding = getEncoding();
  int64_t perByte = encoding.getCodesPerByte();
  int64_t served = encoding.getWordsPerHighWord();
  int64_t perTurn =
      encoding.getCodesPerWord() * (getInterleave() ? kInterleavedRows : 1);
  Expr at = getExpr(), turn = floorDiv(at, perTurn);
  return floorDiv(turn, served) * (served * perTurn) +
         floorDiv(mod(at, perTurn), perByte) * (served * perByte) +
         mod(turn, served) * perByte + mod(at, perByte);
}

LogicalResult StoreOp::verify() {
  if (getAccumulate() && getValue().getType().getIntOrFloatBitWidth() < 32)
    return emitOpError("accumulates only elements of 32 or 64 bits");
  return verifyIndexed(*this);
}

void EntryOp::build(OpBuilder &builder, OperationState &state, FuncOp source) {
  build(builder, state, source.getSymName(), source.getSymbols());
  state.regions.front()->emplaceBlock();
}

LogicalResult EntryOp::verify() {
  if (getBody()->empty() || !llvm::all_of(*getBody(), llvm::IsaPred<VariantOp>))
    return emitOpError("must hold one or more variants, and nothing else");
  return success();
}

LogicalResult VariantOp::verify() {
  if (getGrid().size() != 3 || getBlock().size() != 3)
    return emitOpError("needs a grid and a block of three dimensions");
  SmallVector<Expr> exprs(getGrid());
  exprs.append({getGuard(), getScratch()});
  return success(llvm::all_of(exprs, [&](const Expr &expr) {
    return succeeded(verifyExpr(*this, expr, getParentOp().getSymbols(), 0));
  }));
}
