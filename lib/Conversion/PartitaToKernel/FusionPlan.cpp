//===- FusionPlan.cpp - Decides what each kernel computes -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

//
// Going backward through a function, each op learns from its users which
// kernels read it, and at which indices. It then either joins them, and passes
// the reads on to its operands, or becomes the root of a kernel of its own.

#include "Conversion/PartitaToKernel/FusionPlan.h"

#include "Conversion/PartitaToKernel/Epilogue.h"
#include "Conversion/PartitaToKernel/IndexSpace.h"
#include "Conversion/PartitaToKernel/Picking.h"
#include "Dialect/Partita/IR/Verification.h"
#include "Dialect/Schedule/IR/Schedule.h"

#include <deque>

using namespace mlir;
using namespace mlir::partita;

/// Bounds the size of a kernel, its buffers, and the emitter's recursion.
constexpr size_t kMaxOpsInKernel = 256;
/// How often one kernel may compute an op, at different indices.
constexpr size_t kMaxRecomputations = 4;
/// How many reads the vector products that share a row may make of one op.
constexpr size_t kMaxVectorReads = 16;
/// Each transpose between reshapes may double the divisions in an index.
constexpr size_t kMaxDivisionsInIndex = 32;
/// Past this, a row is too much work for one thread or block to finish alone.
constexpr int64_t kMaxFusedRow = 1 << 18;

bool partita::isGiven(Value value) {
  Operation *op = value.getDefiningOp();
  return !op ||
         isa<WeightOp, ReadOp, ConstantOp, MaterializeOp, place::TransferOp,
             place::CollectiveOp, schedule::FrozenOp, schedule::DispatchOp>(op);
}

namespace {
struct Kernel {
  Operation *root;
  IndexSpace space;
  bool allowsRows;
  size_t size = 0;
};

struct Read {
  Kernel *kernel;
  Index index;
  /// Under a mask, the index may be out of range.
  bool isMasked = false;
  /// Whether an element is read many times, or where a kernel cannot store.
  bool isRepeated = false;
  /// Whether the read is on the way to the row of a vector product.
  bool isForVector = false;
};

class Planner {
public:
  explicit Planner(func::FuncOp func)
      : func(func), symbols(getSymbolBounds(func)) {}

  FusionPlan run() &&;

private:
  void classify(Operation *op);
  void visit(Operation *op);
  bool tryJoin(Operation *op, MutableArrayRef<Read> own);
  bool tryJoinRows(Operation *op, MutableArrayRef<Read> own);
  bool tryJoinVectors(Operation *op, ArrayRef<Read> own);
  void makeRoot(Operation *op);
  void passOn(Operation *op, const Read &read);
  void addRead(Value value, Read read);

  func::FuncOp func;
  Bounds symbols;
  FusionPlan plan;
  std::deque<Kernel> kernels;
  DenseMap<Value, SmallVector<Read>> reads;
  /// Values that something other than a kernel needs in memory.
  DenseSet<Value> stored;
  DenseSet<Operation *> inEpilogues;
  /// Values that are cheap arithmetic on indices, such as masks.
  DenseSet<Value> dataFree;
  /// Reductions, and what is computed from them without repeating them.
  DenseSet<Value> statistics;
};
} // namespace

static bool keepsElementCount(Operation *op) {
  return product(getSizes(op->getOperand(0))) ==
         product(getSizes(op->getResult(0)));
}

/// Whether `value` shows quantised codes, and so must never be written out.
static bool isDecoded(Value value) {
  while (isa_and_present<ReshapeOp, TransposeOp, BroadcastOp, SliceOp, CastOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<DequantizeOp>() != nullptr;
}

/// Whether reading through `op` costs no more than reading its result would.
static bool isView(Operation *op) {
  if (auto cast = dyn_cast<CastOp>(op))
    return cast.getType().getElementTypeBitWidth() >=
           cast.getInput().getType().getElementTypeBitWidth();
  if (auto structured = dyn_cast<StructuredOp>(op))
    return !structured.getCombiner() && structured.getInputs().size() == 1 &&
           llvm::hasSingleElement(structured.getBody().front());
  return isa<ReshapeOp, TransposeOp, BroadcastOp, SliceOp, PadOp>(op);
}

/// Whether a gather reads at most one element of each row of its source, as a
/// cross-entropy does. Only those elements need then be computed.
static bool picksFromRows(Operation *op) {
  auto gather = cast<GatherOp>(op);
  Expr rows = 1;
  for (auto [size, followed] :
       llvm::zip(getSizes(gather.getSource()), gather.getFollows()))
    if (followed != GatherOp::kIndexed)
      rows = rows * size;
  return gather.getFollows().size() > gather.getIndices().size() &&
         gather.getFollows().back() == GatherOp::kIndexed &&
         rows == product(getSizes(gather));
}

static size_t countDivisions(const Index &index) {
  size_t most = 0;
  for (const Expr &at : index) {
    size_t count = 0;
    at.walk([&](const Expr::Atom &atom) {
      count += atom.kind == Expr::Atom::Kind::FloorDiv;
    });
    most = std::max(most, count);
  }
  return most;
}

void Planner::classify(Operation *op) {
  Value result = op->getResult(0);
  bool isElementwise = op->hasTrait<Pointwise>();
  bool isCheap = isView(op) ||
                 isa<FullOp, IotaOp, SizeOp, SelectOp, CastOp, MulOp>(op) ||
                 (isElementwise && !isa<DivOp, RemOp, AssertOp>(op) &&
                  getElementTypeOrSelf(result).isInteger());
  if (isCheap && llvm::all_of(op->getOperands(), [&](Value operand) {
        return dataFree.contains(operand);
      }))
    dataFree.insert(result);

  bool keepsStatistics = isElementwise || (isa<ReshapeOp, BroadcastOp>(op) &&
                                           keepsElementCount(op));
  if (getReductionExtents(op) ||
      (keepsStatistics && llvm::any_of(op->getOperands(), [&](Value operand) {
         return statistics.contains(operand);
       })))
    statistics.insert(result);
}

void Planner::addRead(Value value, Read read) {
  if (isGiven(value))
    return;
  for (Read &known : reads[value]) {
    if (known.kernel == read.kernel && known.index == read.index) {
      known.isMasked |= read.isMasked;
      known.isRepeated |= read.isRepeated;
      known.isForVector &= read.isForVector;
      return;
    }
  }
  reads[value].push_back(std::move(read));
}

void Planner::passOn(Operation *op, const Read &read) {
  IndexSpace &space = read.kernel->space;
  ++read.kernel->size;
  Index reduction =
      space.addLoops(getReductionExtents(op).value_or(SmallVector<Expr>()));
  // Ops that loop in their own way read at indices that no other op shares.
  auto getAnyIndex = [&](Value tensor) {
    return space.addLoops(getSizes(tensor));
  };
  Index shared;
  if (isa<ScanOp, ScatterOp>(op))
    shared = getAnyIndex(op->getOperand(0));

  for (OpOperand &operand : op->getOpOperands()) {
    Read next = read;
    bool isSource = isa<GatherOp>(op) && operand.getOperandNumber() == 0;
    auto dequantize = dyn_cast<DequantizeOp>(op);
    if (dequantize && (&operand == &dequantize.getCodesMutable() ||
                       &operand == &dequantize.getCodebookMutable())) {
      stored.insert(operand.get());
      continue;
    }
    if (isProduct(op) || isSource || dequantize) {
      next.index = getAnyIndex(operand.get());
      next.isRepeated = !isSource || read.isRepeated || !picksFromRows(op);
      next.isMasked |= isSource;
      next.isForVector = operand.getOperandNumber() == 0 && isVectorProduct(op);
    } else if (auto scatter = dyn_cast<ScatterOp>(op);
               scatter && &operand == &scatter.getDestinationMutable()) {
      stored.insert(operand.get());
      continue;
    } else if (isa<ScanOp, ScatterOp>(op)) {
      next.index = shared;
    } else if (isa<ReduceOp, StructuredOp>(op)) {
      next.index = getInputIndex(operand, read.index, reduction);
      if (auto structured = dyn_cast<StructuredOp>(op))
        next.isRepeated |= product(structured.getLoopSizes()) !=
                           product(getSizes(operand.get()));
    } else {
      OperandIndex access = space.getOperandIndex(operand, read.index);
      next.index = std::move(access.index);
      next.isMasked |= !access.conditions.empty();
      next.isRepeated |= (isa<BroadcastOp>(op) && !keepsElementCount(op)) ||
                         (isa<PadOp>(op) && operand.getOperandNumber() == 1);
    }
    addRead(operand.get(), std::move(next));
  }
}

/// Joins `op` to its kernel as a value with one element for each row.
bool Planner::tryJoinRows(Operation *op, MutableArrayRef<Read> own) {
  Kernel &kernel = *own.front().kernel;
  KernelPlan &known = plan[kernel.root];
  SmallVector<Expr> sizes = getSizes(kernel.root->getResult(0));
  Expr count = product(getSizes(op->getResult(0)));
  auto matches = [&](unsigned rank) {
    return product(ArrayRef(sizes).take_front(rank)) == count;
  };
  unsigned rank = known.rowRank.value_or(sizes.size());
  while (!known.rowRank && rank > 0 && !matches(rank))
    --rank;
  Expr length = product(ArrayRef(sizes).drop_front(rank));
  if (!kernel.allowsRows || !matches(rank) ||
      symbols.getTypicalValue(length) >= kMaxFusedRow)
    return false;

  // The root's dimensions are the kernel's first variables.
  bool usesOnlyRows = true;
  for (const Read &read : own) {
    usesOnlyRows &= !read.isMasked;
    for (const Expr &at : read.index)
      at.walk([&](const Expr::Atom &atom) {
        usesOnlyRows &=
            atom.kind != Expr::Atom::Kind::Variable || atom.position < rank;
      });
  }
  if (!usesOnlyRows)
    return false;
  known.rowRank = rank;
  known.rowOps.insert(op);
  for (Read &read : own)
    read.isRepeated = false;
  return true;
}

/// Joins `op` to each of the vector products that read it. A norm then needs no
/// kernel of its own.
bool Planner::tryJoinVectors(Operation *op, ArrayRef<Read> own) {
  if (own.size() > kMaxVectorReads ||
      !llvm::all_of(own, std::mem_fn(&Read::isForVector)))
    return false;
  auto countFloats = [](Value tensor) {
    auto type = cast<ShapedType>(tensor.getType());
    return type.hasStaticShape() && isa<FloatType>(type.getElementType())
               ? type.getNumElements()
               : INT64_MAX;
  };
  Value result = op->getResult(0);
  if (!statistics.contains(result) || countFloats(result) != 1)
    return isCheapArithmetic(op) && !statistics.contains(result);
  if (!(op->hasTrait<Pointwise>() || isa<ReduceOp>(op)) ||
      llvm::any_of(op->getOperands(), [&](Value operand) {
        return countFloats(operand) > kLongestVector;
      }))
    return false;
  for (const Read &read : own)
    plan[read.kernel->root].uniformOps.insert(op);
  return true;
}

bool Planner::tryJoin(Operation *op, MutableArrayRef<Read> own) {
  Value result = op->getResult(0);
  if ((op->getNumOperands() == 0 && !isa<StructuredOp>(op)) ||
      isDecoded(result))
    return true;
  if (llvm::any_of(own, [](const Read &read) {
        return read.kernel->size >= kMaxOpsInKernel ||
               countDivisions(read.index) > kMaxDivisionsInIndex;
      }))
    return false;
  bool hasOneReader =
      llvm::all_equal(llvm::map_range(own, std::mem_fn(&Read::kernel)));
  // An element that stands for its row, as a mean's pivot does, is read once.
  if (isa<PadOp, SliceOp>(op) && hasOneReader &&
      plan[own.front().kernel->root].rowRank && tryJoinRows(op, own))
    return true;
  if (isView(op) || picksMatrices(op) || dataFree.contains(result) ||
      tryJoinVectors(op, own))
    return true;

  if (isa<ScanOp, ScatterOp>(op) || own.size() > kMaxRecomputations ||
      !hasOneReader)
    return false;
  if (!getReductionExtents(op) &&
      llvm::none_of(own, std::mem_fn(&Read::isRepeated)))
    return true;
  return statistics.contains(result) && tryJoinRows(op, own);
}

void Planner::makeRoot(Operation *op) {
  bool allowsRows = plan[op].epilogue.empty() && !isa<ScanOp, ScatterOp>(op);
  Kernel &kernel =
      kernels.emplace_back(Kernel{op, IndexSpace(symbols), allowsRows});
  Read read{&kernel, kernel.space.addLoops(getSizes(op->getResult(0)))};
  if (getReductionExtents(op)) {
    plan[op].rowRank = read.index.size();
    plan[op].rowOps.insert(op);
  }
  passOn(op, read);
}

void Planner::visit(Operation *op) {
  if (op->getNumResults() == 0 || isGiven(op->getResult(0)))
    return stored.insert_range(op->getOperands());

  Value result = op->getResult(0);
  SmallVector<Read> own = std::move(reads[result]);
  bool isStored = stored.contains(result) || plan.contains(op);
  if (!isStored && own.empty())
    return;
  bool joins = !isStored && (inEpilogues.contains(op) || tryJoin(op, own));
  if (!joins && !isa<ReshapeOp>(op))
    return makeRoot(op);
  // A reshape of a tensor in memory is that same memory.
  if (!joins)
    stored.insert(op->getOperand(0));
  for (const Read &read : own)
    passOn(op, read);
}

FusionPlan Planner::run() && {
  for (Operation &op : func.getOps())
    if (op.getNumResults() == 1)
      classify(&op);
  for (Operation &op : llvm::reverse(func.front())) {
    if (!isProduct(&op) || op.use_empty())
      continue;
    SmallVector<Operation *> epilogue = findEpilogue(&op, inEpilogues);
    inEpilogues.insert_range(epilogue);
    plan[epilogue.back()].epilogue = epilogue;
  }
  for (Operation &op : llvm::reverse(func.front()))
    visit(&op);
  return std::move(plan);
}

FusionPlan partita::planFusion(func::FuncOp func) {
  return Planner(func).run();
}
