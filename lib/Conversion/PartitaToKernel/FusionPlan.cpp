//===- FusionPlan.cpp - Decides what each kernel computes -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

//
// Going backward through a function, each op learns from its users which
// kernels read it, and at which indices. It then either joins them, and passes
// the reads on to its operands, or is written to memory: by the first of those
// kernels, as one more result, or else as the root of a kernel of its own.

#include "Conversion/PartitaToKernel/FusionPlan.h"

#include "Conversion/PartitaToKernel/Epilogue.h"
#include "Conversion/PartitaToKernel/RootInterface.h"
#include "Dialect/Schedule/IR/Schedule.h"
#include "Transforms/IndexChecks.h"
#include "partita/Dialect/Partita/IR/DecodeOps.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Support/Remarks.h"

#include <deque>

using namespace mlir;
using namespace mlir::partita;

/// Bounds the size of a kernel, its buffers, and the emitter's recursion.
constexpr size_t kMaxOpsInKernel = 256;
/// Bounds the values that one point of a kernel holds until it stores them.
constexpr size_t kMaxResults = 8;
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
  return !op || op->hasTrait<InMemory>() ||
         isa<place::PlaceDialect>(op->getDialect());
}

namespace {
struct Kernel {
  Operation *root;
  IndexSpace space;
  /// The index of the root.
  Index index;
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
  bool isEasyToShare(Operation *op, bool isRecomputed) const;
  bool tryShare(Operation *op, ArrayRef<Read> own);
  void makeRoot(Operation *op);
  void needInMemory(Value value, Operation *user);
  void passOn(Operation *op, const Read &read);
  void addRead(Value value, Read read);

  func::FuncOp func;
  Bounds symbols;
  FusionPlan plan;
  std::deque<Kernel> kernels;
  DenseMap<Value, SmallVector<Read>> reads;
  /// The values that are needed in memory and not element by element, each with
  /// the first op that needs it so.
  DenseMap<Value, Operation *> stored;
  /// The ops that run once, ahead of all calls.
  DenseSet<Operation *> prepared;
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
  if (getElementCost(op) != ElementCost::Costly &&
      llvm::all_of(op->getOperands(),
                   [&](Value operand) { return dataFree.contains(operand); }))
    dataFree.insert(result);

  bool keepsStatistics =
      op->hasTrait<Pointwise>() ||
      (isa<ReshapeOp, BroadcastOp>(op) && keepsElementCount(op));
  if (getReduction(op) ||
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

void Planner::needInMemory(Value value, Operation *user) {
  Operation *&first = stored[value];
  if (!first || user->isBeforeInBlock(first))
    first = user;
}

void Planner::passOn(Operation *op, const Read &read) {
  IndexSpace &space = read.kernel->space;
  ++read.kernel->size;
  Index loops = read.index;
  if (std::optional<Reduction> reduction = getReduction(op))
    loops.append(space.addLoops(reduction->extents));

  auto indexing = dyn_cast<IndexingOpInterface>(op);
  for (OpOperand &operand : op->getOpOperands()) {
    Access access =
        indexing ? indexing.getAccess(operand, loops, space)
                 : space.accessAnywhere(operand.get(), /*isRepeated=*/true);
    if (access.needsMemory) {
      needInMemory(operand.get(), op);
      continue;
    }
    Read next = read;
    next.index = std::move(access.index);
    next.isMasked |= access.isMasked || !access.conditions.empty();
    next.isRepeated |= access.isRepeated;
    next.isForVector = isVectorProduct(op)
                           ? operand.getOperandNumber() == 0
                           : read.isForVector && !access.isMasked;
    addRead(operand.get(), std::move(next));
  }
}

/// Joins `op` to its kernel as a value with one element for each row.
bool Planner::tryJoinRows(Operation *op, MutableArrayRef<Read> own) {
  Kernel &kernel = *own.front().kernel;
  KernelPlan &known = plan.kernels[kernel.root];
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
    plan.kernels[read.kernel->root].uniformOps.insert(op);
  return true;
}

static bool decline(Operation *op, const Twine &reason) {
  remarkDeclined(op, kFusionRemarks,
                 "its result is written to memory, as " + reason);
  return false;
}

bool Planner::tryJoin(Operation *op, MutableArrayRef<Read> own) {
  Value result = op->getResult(0);
  ElementCost cost = getElementCost(op);
  if ((op->getNumOperands() == 0 && cost != ElementCost::Costly) ||
      findDecoding(result))
    return true;
  for (const Read &read : own) {
    if (read.kernel->size >= kMaxOpsInKernel)
      return decline(op, "the kernel that reads it has too many ops");
    if (countDivisions(read.index) > kMaxDivisionsInIndex)
      return decline(op, "its index would take too many divisions");
  }
  bool hasOneReader =
      llvm::all_equal(llvm::map_range(own, std::mem_fn(&Read::kernel)));
  // An element that stands for its row, as a mean's pivot does, is read once.
  if (isa<PadOp, SliceOp>(op) && hasOneReader &&
      plan.kernels[own.front().kernel->root].rowRank && tryJoinRows(op, own))
    return true;
  if (cost == ElementCost::Free || picksMatrices(op) ||
      dataFree.contains(result) || tryJoinVectors(op, own))
    return true;

  if (!hasOneReader)
    return decline(op, "several kernels read it");
  if (own.size() > kMaxRecomputations)
    return decline(op,
                   "a kernel reads it at " + Twine(own.size()) + " indices");
  if (!getReduction(op) && llvm::none_of(own, std::mem_fn(&Read::isRepeated)))
    return true;
  if (!statistics.contains(result))
    return decline(op, "a kernel reads each element many times");
  return tryJoinRows(op, own) ||
         decline(op, "the kernel that reads it cannot work row by row on it");
}

/// Whether `op` gains by moving, with the ops that only it uses, into another
/// kernel. A reduction among those would lose the rows that a kernel of its own
/// gives it.
bool Planner::isEasyToShare(Operation *op, bool isRecomputed) const {
  SmallVector<Operation *> tree = {op};
  for (size_t next = 0; next < tree.size(); ++next) {
    Operation *member = tree[next];
    if (next == kMaxOpsInKernel / 4 || getReduction(member) ||
        (isRecomputed && getElementCost(member) == ElementCost::Costly))
      return false;
    for (Value operand : member->getOperands())
      if (llvm::all_equal(operand.getUsers()) &&
          !plan.writers.contains(operand) &&
          isa_and_present<ElementOpInterface>(operand.getDefiningOp()) &&
          !llvm::is_contained(tree, operand.getDefiningOp()))
        tree.push_back(operand.getDefiningOp());
  }
  return true;
}

/// Makes `op` one more result of the first kernel that needs it, if that reads
/// each element at the point where it stores its own. A norm then writes the
/// sum before it, and an optimiser's update its moments.
bool Planner::tryShare(Operation *op, ArrayRef<Read> own) {
  if (own.empty() || !op->hasTrait<Pointwise>() || prepared.contains(op))
    return false;
  Kernel &kernel =
      *llvm::min_element(own, [](const Read &lhs, const Read &rhs) {
         return lhs.kernel != rhs.kernel &&
                lhs.kernel->root->isBeforeInBlock(rhs.kernel->root);
       })->kernel;
  KernelPlan &known = plan.kernels[kernel.root];
  Value result = op->getResult(0);
  Operation *user = stored.lookup(result);
  if (!known.epilogue.empty() || isa<RootOpInterface>(kernel.root) ||
      kernel.size >= kMaxOpsInKernel || known.results.size() == kMaxResults ||
      (user && !kernel.root->isBeforeInBlock(user)))
    return false;

  SmallVector<Expr> sizes = getSizes(result);
  SmallVector<Expr> rootSizes = getSizes(kernel.root->getResult(0));
  auto isAtStore = [&](const Read &read) {
    const IndexSpace &space = kernel.space;
    return !read.isMasked && space.getBounds().simplify(
                                 space.linearize(read.index, sizes) -
                                 space.linearize(kernel.index, rootSizes)) == 0;
  };
  SmallVector<Read> shared = llvm::filter_to_vector(
      own, [&](const Read &read) { return read.kernel == &kernel; });
  if (product(sizes) != product(rootSizes) ||
      llvm::none_of(shared, isAtStore) ||
      llvm::any_of(shared, std::mem_fn(&Read::isRepeated)) ||
      shared.size() > (known.rowRank ? kMaxRecomputations : 1) ||
      !isEasyToShare(op, /*isRecomputed=*/shared.size() > 1))
    return false;

  // Only a map can update its results in place.
  kernel.allowsRows = known.rowRank.has_value();
  plan.addResult(kernel.root, result);
  for (const Read &read : shared)
    passOn(op, read);
  return true;
}

void Planner::makeRoot(Operation *op) {
  for (Value result : op->getResults())
    plan.addResult(op, result);
  KernelPlan &known = plan.kernels[op];
  IndexSpace space(symbols);
  Index index = space.addLoops(getSizes(op->getResult(0)));
  bool allowsRows = known.epilogue.empty() && !isa<RootOpInterface>(op);
  Kernel &kernel =
      kernels.emplace_back(Kernel{op, std::move(space), index, allowsRows});
  if (getReduction(op)) {
    known.rowRank = index.size();
    known.rowOps.insert(op);
  }
  passOn(op, {&kernel, index});
}

void Planner::visit(Operation *op) {
  if (isa<schedule::FrozenOp>(op) || prepared.contains(op))
    for (Value operand : op->getOperands())
      prepared.insert(operand.getDefiningOp());
  if (op->getNumResults() == 0 || isGiven(op->getResult(0))) {
    // An update takes effect when the call ends, wherever it stands.
    Operation *user = isa<UpdateOp>(op) ? func.front().getTerminator() : op;
    for (Value operand : op->getOperands())
      needInMemory(operand, user);
    return;
  }
  if (plan.kernels.contains(op) ||
      (isa<RootOpInterface>(op) && !inEpilogues.contains(op)))
    return makeRoot(op);

  Value result = op->getResult(0);
  SmallVector<Read> own = std::move(reads[result]);
  Operation *user = stored.lookup(result);
  if (!user && own.empty())
    return;
  bool joins = !user && (inEpilogues.contains(op) || tryJoin(op, own));
  if (!joins && !isa<ReshapeOp>(op)) {
    if (!tryShare(op, own))
      makeRoot(op);
    return;
  }
  // A reshape of a tensor in memory is that same memory.
  if (!joins)
    needInMemory(op->getOperand(0), user ? user : op);
  for (const Read &read : own)
    passOn(op, read);
}

FusionPlan Planner::run() && {
  for (Operation &op : func.getOps())
    if (op.getNumResults() == 1)
      classify(&op);
  for (Operation &op : llvm::reverse(func.front())) {
    if (!op.hasTrait<IsProduct>() || op.use_empty())
      continue;
    SmallVector<Operation *> epilogue = findEpilogue(&op, inEpilogues);
    inEpilogues.insert_range(epilogue);
    Operation *root = epilogue.back();
    plan.kernels[root].epilogue = epilogue;
    plan.addResult(root, root->getResult(0));
    for (Value other : op.getResults().drop_front())
      plan.addResult(root, other);
  }
  for (Operation &op : llvm::reverse(func.front()))
    visit(&op);
  return std::move(plan);
}

FusionPlan partita::planFusion(func::FuncOp func) {
  return Planner(func).run();
}
