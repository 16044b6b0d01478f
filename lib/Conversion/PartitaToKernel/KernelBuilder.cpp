//===- KernelBuilder.cpp - Builds the kernel of a root --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/KernelBuilder.h"

#include "Conversion/PartitaToKernel/Passes.h"
#include "Conversion/PartitaToKernel/RootBuilder.h"
#include "Conversion/PartitaToKernel/RootInterface.h"
#include "Dialect/Kernel/IR/Symbols.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "partita/Dialect/Partita/IR/PagedOps.h"
#include "partita/Dialect/Partita/IR/ScalarBuilder.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

#include "Conversion/PartitaToKernel/RootInterface.cpp.inc"

static Index join(ArrayRef<Expr> first, ArrayRef<Expr> second) {
  return llvm::to_vector(llvm::concat<const Expr>(first, second));
}

//===----------------------------------------------------------------------===//
// Kernels without a product
//===----------------------------------------------------------------------===//

/// Every load comes ahead of the stores, so a result may overwrite an input.
void RootBuilder::storeResults(Scope &scope, ArrayRef<Expr> index) {
  SmallVector<Expr> sizes = getSizes(root->getResult(0));
  auto locate = [&](Value result) {
    SmallVector<Expr> own = getSizes(result);
    return own == sizes ? Index(index) : space.reshape(index, sizes, own);
  };
  auto elements = llvm::map_to_vector(plan.results, [&](Value result) {
    return emitter.emit(scope, result, locate(result));
  });
  for (auto [result, element] : llvm::zip_equal(plan.results, elements))
    emitter.store(scope, result, element, locate(result));
}

/// Loops over the root's dimensions after those that `outer` indexes.
void RootBuilder::buildMap(OpBuilder &parent, ArrayRef<Expr> outer) {
  SmallVector<Expr> sizes = getSizes(root->getResult(0));
  ArrayRef<Expr> extents = ArrayRef(sizes).drop_front(outer.size());
  auto map = kernel::MapOp::create(parent, loc, atLeastOneLoop(extents));
  OpBuilder::InsertionGuard guard(parent);
  parent.setInsertionPoint(map);
  Scope body = emitter.open(map.getRegion());
  Index index = join(outer, ArrayRef(body.index).take_front(extents.size()));
  storeResults(body, index);
  close(body);
}

void RootBuilder::buildRows(unsigned rank) {
  SmallVector<Expr> sizes = getSizes(root->getResult(0));
  auto rows = kernel::RowsOp::create(
      builder, loc, atLeastOneLoop(ArrayRef(sizes).take_front(rank)));
  Scope row = emitter.open(rows.getRegion());
  emitter.setRowScope(row);
  ArrayRef<Expr> index = ArrayRef(row.index).take_front(rank);
  if (rank == sizes.size())
    storeResults(row, index);
  else
    buildMap(row.builder, index);
  close(row);
}

void RootBuilder::build(ScanOp op) {
  SmallVector<Expr> sizes = getSizes(op);
  int64_t dim = op.getDimAttr().getInt();
  Expr length = sizes[dim];
  sizes[dim] = 1;
  Scope row =
      emitter.open(kernel::RowsOp::create(builder, loc, sizes).getRegion());
  auto scan = kernel::ScanOp::create(row.builder, loc, op.getCombiner(),
                                     ArrayRef(length));
  close(row);

  Type element = op.getType().getElementType();
  Type wide = getAccumulatorType(element);
  Index index = row.index;
  Scope before = emitter.open(scan.getElement());
  index[dim] = before.index[0];
  close(before,
        ScalarBuilder(before.builder, loc)
            .cast(emitter.emit(before, op.getInput(), index), element, wide));

  Scope after = emitter.open(scan.getEpilogue(), wide);
  index[dim] = after.index[0];
  Value prefix = scan.getEpilogue().getArguments().back();
  emitter.store(after, op,
                ScalarBuilder(after.builder, loc).cast(prefix, wide, element),
                index);
  close(after);
}

void RootBuilder::build(ScatterOp op) {
  SmallVector<Expr> sizes = getSizes(op.getUpdates());
  auto map = kernel::MapOp::create(builder, loc, atLeastOneLoop(sizes),
                                   op.getOrdered());
  initial = op.getDestination();
  Scope body = emitter.open(map.getRegion());
  ArrayRef<Expr> index = ArrayRef(body.index).take_front(sizes.size());
  Value isValid;
  Index place =
      emitter.emitSubscripts(body, op, op, op.getIndices(), op.getFollows(),
                             op.getIndicesChecked(), index, isValid);
  emitter.store(body, op, emitter.emit(body, op.getUpdates(), index), place,
                isValid, op.getAccumulate());
  close(body);
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

void RootBuilder::buildOperand(Region &region, Value tensor, Locator locate) {
  Scope scope = emitter.open(region);
  ScalarBuilder scalars(scope.builder, loc);
  Type element = getElementTypeOrSelf(tensor);
  OperandIndex access = locate(scope.index);
  Value zero;
  if (!access.conditions.empty())
    zero = scalars.constant(builder.getZeroAttr(element));
  Value value = emitter.emit(scope, tensor, access, zero);
  if (element.isInteger())
    value = scalars.cast(value, element, getAccumulatorType(element));
  close(scope, value);
}

void RootBuilder::buildEpilogue(Region &region, Locator locate) {
  Value product = plan.epilogue.front()->getResult(0);
  Type element = getElementTypeOrSelf(product);
  Type wide = getAccumulatorType(element);
  Scope scope = emitter.open(region, wide);
  emitter.bind(product, ScalarBuilder(scope.builder, loc)
                            .cast(region.getArguments().back(), wide, element));

  Index index = locate(scope.index).index;
  for (Operation *op : plan.epilogue) {
    if (auto transpose = dyn_cast<TransposeOp>(op))
      index = applyPermutation(index, transpose.getPermutation());
    else if (auto reshape = dyn_cast<ReshapeOp>(op))
      index =
          space.reshape(index, getSizes(reshape.getInput()), getSizes(reshape));
  }
  Value result = root->getResult(0);
  emitter.store(scope, result, emitter.emit(scope, result, index), index);
  close(scope);
}

void RootBuilder::build(MatmulOp op) {
  SmallVector<Expr> lhs = getSizes(op.getLhs());
  ArrayRef<Expr> batch = ArrayRef(lhs).drop_back(2);
  SmallVector<Expr> extents = {product(batch), lhs[batch.size()],
                               getSizes(op).back(), lhs.back()};
  auto matmul =
      kernel::MatmulOp::create(builder, loc, extents, op.getRhsPanelAttr());
  auto locate = [&](ArrayRef<Expr> loops) {
    return OperandIndex{
        join(space.delinearize(loops[0], batch), loops.drop_front()), {}};
  };
  buildOperand(matmul.getLhs(), op.getLhs(), locate);
  buildOperand(matmul.getRhs(), op.getRhs(), locate);
  buildEpilogue(matmul.getEpilogue(), locate);
}

/// For each group, the product of features by taps and taps by pixels, so that
/// a row of the result is contiguous.
void RootBuilder::build(ConvolutionOp op) {
  SmallVector<Expr> input = getSizes(op.getInput());
  SmallVector<Expr> filter = getSizes(op.getFilter());
  SmallVector<Expr> pixels = getSizes(op);
  pixels.erase(pixels.begin() + 1);
  ArrayRef<Expr> taps = ArrayRef(filter).drop_front();
  int64_t groups = op.getGroupsAttr().getInt();
  Expr features = floorDiv(filter[0], groups);
  auto matmul = kernel::MatmulOp::create(
      builder, loc,
      SmallVector<Expr>{groups, features, product(pixels), product(taps)},
      nullptr);

  buildOperand(matmul.getLhs(), op.getFilter(), [&](ArrayRef<Expr> loops) {
    return OperandIndex{
        join(loops[0] * features + loops[1], space.delinearize(loops[2], taps)),
        {}};
  });
  buildOperand(matmul.getRhs(), op.getInput(), [&](ArrayRef<Expr> loops) {
    Index tap = space.delinearize(loops[1], taps);
    Index pixel = space.delinearize(loops[2], pixels);
    OperandIndex access{{pixel[0], loops[0] * taps[0] + tap[0]}, {}};
    for (auto [dim, stride, padding, dilation] :
         llvm::enumerate(op.getStrides(), op.getPadding(), op.getDilations())) {
      Expr at = pixel[dim + 1] * stride + tap[dim + 1] * dilation - padding;
      access.index.push_back(at);
      if (padding > 0)
        access.conditions.append({at, input[dim + 2] - 1 - at});
    }
    return access;
  });
  buildEpilogue(matmul.getEpilogue(), [&](ArrayRef<Expr> loops) {
    Index index = space.delinearize(loops[2], pixels);
    index.insert(index.begin() + 1, loops[0] * features + loops[1]);
    return OperandIndex{index, {}};
  });
}

Operation *RootBuilder::build() {
  Operation *main = plan.epilogue.empty() ? root : plan.epilogue.front();
  if (auto own = dyn_cast<RootOpInterface>(main))
    own.buildKernel(*this);
  else if (plan.rowRank)
    buildRows(*plan.rowRank);
  else
    buildMap(builder, {});
  return main;
}

namespace {
template <typename OpTy>
struct RootModel final : RootOpInterface::ExternalModel<RootModel<OpTy>, OpTy> {
  void buildKernel(Operation *op, RootBuilder &builder) const {
    builder.build(cast<OpTy>(op));
  }
};
} // namespace

template <typename... OpTys>
static void attachModels(MLIRContext *context) {
  (OpTys::template attachInterface<RootModel<OpTys>>(*context), ...);
}

void partita::registerKernelModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, PartitaDialect *) {
    attachModels<ArgsortOp, AttentionGradientOp, AttentionLogSumExpOp,
                 AttentionOp, ConvolutionOp, MatmulOp, PagedAttentionPartsOp,
                 ScanOp, ScatterOp, SlotRecurrenceOp, TriangularSolveOp>(
        context);
  });
}

static kernel::FuncOp createKernel(Operation *root) {
  OpBuilder builder(root->getContext());
  auto func = kernel::FuncOp::create(builder, root->getLoc(), "",
                                     getDeclaredSymbols(root));
  func.getRegion().emplaceBlock();
  return func;
}

static void insertKernel(kernel::FuncOp func, StringRef kind, Operation *root,
                         SymbolTable &symbols) {
  kernel::dropUnusedSymbols(func);
  func.setSymName(kind.str() + "_kernel");
  symbols.insert(func, root->getParentOp()->getIterator());
}

schedule::DispatchOp partita::buildKernel(Operation *root,
                                          const FusionPlan &plan,
                                          SymbolTable &symbols) {
  kernel::FuncOp func = createKernel(root);
  RootBuilder kernel(root, plan, func);
  Operation *main = kernel.build();
  const KernelPlan &own = plan.kernels.at(root);
  insertKernel(func, own.rowRank ? "reduce" : main->getName().stripDialect(),
               root, symbols);

  OpBuilder builder(root);
  Value initial = kernel.getInitial();
  ArrayRef<Attribute> checks = kernel.getEmitter().getChecks();
  return schedule::DispatchOp::create(
      builder, main->getLoc(), ValueRange(own.results).getTypes(),
      FlatSymbolRefAttr::get(func), kernel.getEmitter().getInputs(),
      initial ? ValueRange(initial) : ValueRange(),
      checks.empty() ? nullptr : builder.getArrayAttr(checks));
}
