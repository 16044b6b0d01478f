//===- KernelToTile.cpp - Chooses a kernel's variants ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/Remarks.h"
#include "Conversion/KernelToTile/Passes.h"
#include "Conversion/KernelToTile/Roots.h"
#include "Dialect/Kernel/IR/Access.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Threading.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::partita::tile {
#define GEN_PASS_DEF_CONVERTKERNELTOTILEPASS
#include "Conversion/KernelToTile/Passes.h.inc"
} // namespace mlir::partita::tile

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

namespace {
/// A way to build a kernel, which is right wherever `guard` is not zero.
struct Strategy {
  Expr guard = 1;
  void (*buildProduct)(BlockBuilder &, kernel::MatmulOp) = buildMatmul;
  bool hasFewQueries = false;
  bool hasWarpgroups = false;
};

struct Variant {
  OwningOpRef<gpu::GPUFuncOp> function;
  Expr guard;
  Expr numBlocks;
  int64_t numThreads;
  int64_t totalRunLength;
};
} // namespace

template <unsigned FewAxis>
static void buildMatvecAlong(BlockBuilder &b, kernel::MatmulOp op) {
  buildMatvec(b, op, FewAxis);
}

static SmallVector<Strategy> getQuantizedStrategies(kernel::MatmulOp op,
                                                    Interval rows) {
  SmallVector<Strategy> strategies;
  int64_t served = -1;
  auto addUpTo = [&](int64_t most, decltype(Strategy::buildProduct) build) {
    if (most == 0)
      return;
    if (rows.lower <= most && rows.upper > served)
      strategies.push_back(
          {rows.upper <= most ? 1 : max(most + 1 - op.getM(), 0), build});
    served = most;
  };
  addUpTo(getMaxQuantizedVectors(op), buildQuantizedMatvec);
  if (DotOp::usesTensorCores(op.getOperandType())) {
    addUpTo(kMaxQuantizedFewRows, buildQuantizedFewRows);
    addUpTo(INT64_MAX, buildQuantizedMatmul);
  } else {
    addUpTo(INT64_MAX, buildMatmul);
  }
  return strategies;
}

/// A step that only decodes has few queries in each run.
static SmallVector<Strategy> getPagedStrategies(kernel::PagedAttentionOp op) {
  Interval queries = kernel::getBounds(op->getParentOfType<kernel::FuncOp>())
                         .getInterval(op.getQueries());
  if (queries.lower > kRowsPerWarp || queries.upper <= kRowsPerWarp)
    return {Strategy()};
  Strategy few = {max(kRowsPerWarp + 1 - op.getQueries(), 0)};
  few.hasFewQueries = true;
  return {few, Strategy()};
}

static SmallVector<Strategy> getStrategies(Operation *root) {
  if (auto paged = dyn_cast<kernel::PagedAttentionOp>(root))
    return getPagedStrategies(paged);
  auto matmul = dyn_cast<kernel::MatmulOp>(root);
  if (!matmul)
    return {Strategy()};
  Bounds bounds = kernel::getBounds(root->getParentOfType<kernel::FuncOp>());
  Interval rows = bounds.getInterval(matmul.getM());
  if (hasQuantizedRhs(matmul))
    return getQuantizedStrategies(matmul, rows);
  if (rows.upper <= kMaxVectors)
    return {{1, buildMatvecAlong<kRowAxis>}};
  if (bounds.isAtMost(matmul.getN(), kMaxVectors))
    return {{1, buildMatvecAlong<kColumnAxis>}};

  // With a smaller matrix, the gain is not worth the time to compile.
  constexpr int64_t kFewestElements = 1 << 18;
  if (rows.lower > kMaxVectors ||
      bounds.getInterval(matmul.getK() * matmul.getN()).lower < kFewestElements)
    return {Strategy()};
  Expr hasFewRows = max(kMaxVectors + 1 - matmul.getM(), 0);
  return {{hasFewRows, buildMatvecAlong<kRowAxis>}, Strategy()};
}

/// Returns `expr` with `replace(symbol, scale)` for each symbol.
static Expr mapSymbols(const Expr &expr, SymbolsAttr symbols,
                       ArrayRef<int64_t> scales,
                       Expr (*replace)(const Expr &, const Expr &)) {
  return expr.substitute([&](const Expr::Atom &atom) -> std::optional<Expr> {
    for (auto [name, scale] : llvm::zip_equal(symbols.getNames(), scales))
      if (atom.kind == Expr::Atom::Kind::Symbol && name == atom.name)
        return replace(Expr::symbol(atom.name), scale);
    return std::nullopt;
  });
}

/// Returns a copy of `source` whose symbols count in units of `scales`.
static OwningOpRef<kernel::FuncOp> scaleSymbols(kernel::FuncOp source,
                                                ArrayRef<int64_t> scales) {
  MLIRContext *context = source.getContext();
  SymbolsAttr symbols = source.getSymbols();
  auto scale = [&](const Expr &expr) {
    return mapSymbols(expr, symbols, scales, partita::operator*);
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](ExprAttr attribute) {
    return ExprAttr::get(context, scale(attribute.getValue()));
  });
  replacer.addReplacement([&](SizesAttr attribute) {
    return SizesAttr::get(context,
                          llvm::map_to_vector(attribute.getValues(), scale));
  });
  OwningOpRef<kernel::FuncOp> copy = source.clone();
  replacer.recursivelyReplaceElementsIn(*copy);

  SmallVector<int64_t> lowers(symbols.getLowers()), uppers(symbols.getUppers());
  for (auto [lower, upper, unit] : llvm::zip_equal(lowers, uppers, scales)) {
    if (upper != INT64_MAX)
      upper = llvm::divideFloorSigned(upper, unit);
    if (lower != -INT64_MAX)
      lower = std::min(llvm::divideCeilSigned(lower, unit), upper);
  }
  copy->setSymbolsAttr(
      SymbolsAttr::get(context, symbols.getNames(), lowers, uppers));
  return copy;
}

/// Buffers have a size of 0, as C's unsized arrays do in LLVM: only a static
/// shape can be passed as a bare pointer.
static gpu::GPUFuncOp createFunction(kernel::FuncOp source) {
  OpBuilder builder(source.getContext());
  SmallVector<Type> types;
  for (Value buffer : source.getBuffers())
    types.push_back(MemRefType::get(0, getElementTypeOrSelf(buffer)));
  types.append(source.getSymbols().getNames().size(), builder.getI64Type());
  auto function =
      gpu::GPUFuncOp::create(builder, source.getLoc(), source.getSymName(),
                             builder.getFunctionType(types, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
  for (BlockArgument buffer : source.getBuffers())
    function.setArgAttr(buffer.getArgNumber(),
                        LLVM::LLVMDialect::getNoAliasAttrName(),
                        builder.getUnitAttr());
  return function;
}

static void buildRoot(BlockBuilder &b, Operation *root,
                      const Strategy &strategy) {
  llvm::TypeSwitch<Operation *>(root)
      .Case([&](kernel::MapOp op) { buildMap(b, op); })
      .Case([&](kernel::StateScanOp op) { buildStateScan(b, op); })
      .Case([&](kernel::RecurrenceOp op) { buildRecurrence(b, op); })
      .Case([&](kernel::RowsOp op) { buildRows(b, op); })
      .Case([&](kernel::AttentionOp op) { buildAttention(b, op); })
      .Case([&](kernel::PagedAttentionOp op) {
        buildPagedAttention(b, op, strategy.hasFewQueries);
      })
      .Case([&](kernel::ChainOp op) { buildChain(b, op); })
      .Case([&](kernel::MatmulOp op) { strategy.buildProduct(b, op); });
}

/// Builds a variant for sizes that are multiples of `scales`.
static Variant buildVariant(kernel::FuncOp source, const Strategy &strategy,
                            ArrayRef<int64_t> scales) {
  OwningOpRef<kernel::FuncOp> scaled = scaleSymbols(source, scales);
  gpu::GPUFuncOp function = createFunction(source);
  BlockBuilder b(*scaled, function, scales, strategy.hasWarpgroups);
  Grid grid = buildMembers(b, *scaled, [&](Operation *root) {
    // The rows of a product in a group are constant, so it has one strategy.
    buildRoot(b, root,
              root == scaled->getRoot() ? strategy : getStrategies(root)[0]);
  });
  gpu::ReturnOp::create(b);
  function.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(grid.numThreads), 1, 1});

  Expr remainders;
  for (auto [name, scale] :
       llvm::zip_equal(source.getSymbols().getNames(), scales))
    remainders = remainders + mod(Expr::symbol(name), scale);
  return {function, strategy.guard * (1 - min(remainders, 1)),
          mapSymbols(grid.numBlocks, source.getSymbols(), scales, floorDiv),
          grid.numThreads, b.getTotalRunLength()};
}

/// Returns the variant with the widest accesses, if they are wider than in
/// `general`, under the weakest assumption about the sizes.
static std::optional<Variant> buildAligned(kernel::FuncOp source,
                                           const Strategy &strategy,
                                           const Variant &general) {
  // Attention's operands are aligned by their constant head size.
  size_t numSymbols = source.getSymbols().getNames().size();
  if (numSymbols == 0 ||
      isa<kernel::AttentionOp, kernel::PagedAttentionOp, kernel::ChainOp>(
          source.getRoot()))
    return std::nullopt;
  SmallVector<int64_t> scales =
      llvm::map_to_vector(source.getSymbols().getUppers(), [](int64_t upper) {
        return upper < kMaxAccessBytes ? 1 : kMaxAccessBytes;
      });
  Variant best = buildVariant(source, strategy, scales);
  if (best.totalRunLength <= general.totalRunLength)
    return std::nullopt;
  for (int64_t &scale : scales) {
    int64_t enough = scale;
    for (scale = 1; scale < enough; scale *= 2) {
      Variant weaker = buildVariant(source, strategy, scales);
      if (weaker.totalRunLength >= best.totalRunLength) {
        best = std::move(weaker);
        break;
      }
    }
  }
  return best;
}

static std::vector<Variant> buildVariants(kernel::FuncOp source,
                                          bool hasWarpgroups) {
  std::vector<Variant> variants;
  SmallVector<int64_t> ones(source.getSymbols().getNames().size(), 1);
  for (Strategy &strategy : getStrategies(source.getRoot())) {
    strategy.hasWarpgroups = hasWarpgroups;
    Variant general = buildVariant(source, strategy, ones);
    if (std::optional<Variant> aligned =
            buildAligned(source, strategy, general))
      variants.push_back(std::move(*aligned));
    variants.push_back(std::move(general));
  }
  return variants;
}

static void replaceByEntry(kernel::FuncOp source,
                           MutableArrayRef<Variant> variants,
                           SymbolTable &symbolTable) {
  OpBuilder builder(source);
  Location loc = source.getLoc();
  auto entry = kernel::EntryOp::create(builder, loc, source);
  // PTX takes fewer names than MLIR does.
  std::string stem = source.getSymName().str();
  std::replace_if(stem.begin(), stem.end(), std::not_fn(llvm::isAlnum), '_');
  if (stem.empty() || llvm::isDigit(stem[0]))
    stem.insert(0, "_");
  for (auto [number, variant] : llvm::enumerate(variants)) {
    std::string name = stem + "_v" + std::to_string(number);
    variant.function->setName(name);
    builder.setInsertionPoint(source);
    auto module = gpu::GPUModuleOp::create(builder, loc, name);
    module.getBody()->push_back(variant.function.release());
    StringAttr binary = symbolTable.insert(module);
    builder.setInsertionPointToEnd(entry.getBody());
    kernel::VariantOp::create(builder, loc, name, variant.guard,
                              ArrayRef<Expr>{variant.numBlocks, 1, 1},
                              ArrayRef<int64_t>{variant.numThreads, 1, 1},
                              /*scratch=*/Expr(0),
                              FlatSymbolRefAttr::get(binary));
  }
  source.erase();
}

static LogicalResult verifyBuildable(Block *member) {
  if (isa<kernel::SortOp>(member->back()))
    return member->back().emitOpError(
        "has no GPU code; run the fuse pipeline with target=cuda");
  if (auto chain = dyn_cast<kernel::ChainOp>(member->back());
      chain &&
      !canBuildAttention(chain.getOperandType(), 2 * chain.getDepth(),
                         2 * std::max(chain.getWidth(), chain.getGateDepth())))
    return chain.emitOpError() << "on " << chain.getOperandType()
                               << " does not fit in one GPU block";
  if (auto paged = dyn_cast<kernel::PagedAttentionOp>(member->back());
      paged && paged.getOperandType().isF64())
    return paged.emitOpError("has no GPU code for f64");
  auto attention = dyn_cast<kernel::AttentionOp>(member->back());
  if (!attention ||
      canBuildAttention(attention.getOperandType(), attention.getHeadSize(),
                        attention.getValueSize()))
    return success();
  return attention.emitOpError()
         << "on " << attention.getOperandType() << " with heads of "
         << attention.getHeadSize() << " and values of "
         << attention.getValueSize() << " does not fit in one GPU block";
}

namespace {
struct ConvertKernelToTile final
    : tile::impl::ConvertKernelToTilePassBase<ConvertKernelToTile> {
  using Base::Base;

  void runOnOperation() override {
    auto sources = llvm::to_vector(getOperation().getOps<kernel::FuncOp>());
    for (kernel::FuncOp source : sources)
      for (Block *member : source.getMembers())
        if (failed(verifyBuildable(member)))
          return signalPassFailure();
    llvm::for_each(sources, lowering::remarkSlowDecoding);

    std::vector<std::vector<Variant>> variants(sources.size());
    parallelFor(&getContext(), 0, sources.size(), [&](size_t at) {
      variants[at] = buildVariants(sources[at], hasWarpgroups);
    });
    SymbolTable symbolTable(getOperation());
    for (auto [source, built] : llvm::zip_equal(sources, variants))
      replaceByEntry(source, built, symbolTable);
  }
};
} // namespace
