//===- FindProducts.cpp - Offers large products to cuBLASLt ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Access.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "Dialect/Schedule/Transforms/ProductMatch.h"
#include "mlir/IR/IRMapping.h"
#include "partita/Support/Remarks.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_FINDPRODUCTSPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// Thinner products are bound by bandwidth, and smaller ones by their launch.
constexpr int64_t kLeastExtent = 64, kLeastMultiplications = 1 << 26;
/// With less depth, a second pass over the result costs as much as the product.
constexpr int64_t kLeastDepthToFinish = 512;

/// Returns an expression that is not negative where the library should win.
static Expr getSlack(kernel::MatmulOp matmul, bool needsFinish) {
  const Expr &m = matmul.getM(), &n = matmul.getN(), &k = matmul.getK();
  Expr leastResults = ceilDiv(kLeastMultiplications, max(k, 1));
  return min(min(min(m, n) - kLeastExtent,
                 k - (needsFinish ? kLeastDepthToFinish : kLeastExtent)),
             matmul.getBatch() * m * n - leastResults);
}

/// Returns the ops that the stores need if `given` is given, in order.
static SmallVector<Operation *> findRest(Block &epilogue, Value given) {
  SmallVector<Operation *> rest;
  DenseSet<Value> needed;
  for (Operation &op : llvm::reverse(epilogue)) {
    if (!isa<kernel::StoreOp>(op) &&
        llvm::none_of(op.getResults(), [&](Value result) {
          return result != given && needed.contains(result);
        }))
      continue;
    rest.push_back(&op);
    needed.insert_range(op.getOperands());
  }
  std::reverse(rest.begin(), rest.end());
  return rest;
}

/// Builds a kernel that reads `given` from its last buffer, and does the rest
/// of the epilogue. `buffers` receives the positions in `source` of the others.
static kernel::FuncOp buildFinish(kernel::FuncOp source, Value given,
                                  SmallVectorImpl<int64_t> &buffers) {
  auto matmul = cast<kernel::MatmulOp>(source.getRoot());
  Block &epilogue = matmul.getEpilogue().front();
  SmallVector<Operation *> rest = findRest(epilogue, given);

  OpBuilder builder(source.getContext());
  Location loc = source.getLoc();
  auto finish = kernel::FuncOp::create(builder, loc, "finish_kernel",
                                       source.getSymbols());
  Block *body = builder.createBlock(&finish.getRegion());
  IRMapping mapping;
  for (Operation *op : rest) {
    for (Value operand : op->getOperands()) {
      if (operand.getParentBlock() != source.getBody() ||
          mapping.contains(operand))
        continue;
      mapping.map(operand, body->addArgument(operand.getType(), loc));
      buffers.push_back(cast<BlockArgument>(operand).getArgNumber());
    }
  }
  Value partial = body->addArgument(
      MemRefType::get(ShapedType::kDynamic, given.getType()), loc);

  auto map =
      kernel::MapOp::create(builder, loc, matmul.getExtents().drop_back());
  Block *point = kernel::addScalarBlock(map.getRegion());
  builder.setInsertionPointToStart(point);
  mapping.map(epilogue.getArguments().drop_back(), point->getArguments());
  Expr row = Expr::variable(0) * matmul.getM() + Expr::variable(1);
  mapping.map(given,
              kernel::LoadOp::create(builder, loc, given.getType(), partial,
                                     row * matmul.getN() + Expr::variable(2),
                                     point->getArguments(), /*mask=*/Value()));
  for (Operation *op : rest)
    builder.clone(*op, mapping);
  kernel::MapOp::ensureTerminator(map.getRegion(), builder, loc);
  return finish;
}

namespace {
/// How the library stands in for any launch of one kernel.
struct Substitute {
  ProductMatch match;
  Expr guard;
  DictionaryAttr arguments;
  /// Null if the library does all. Otherwise it takes these buffers of the
  /// kernel, and then the library's dense result.
  FlatSymbolRefAttr finish;
  SmallVector<int64_t> finishBuffers;
  Expr resultBytes;
};
} // namespace

/// The runtime's Product.cpp reads these.
static DictionaryAttr getArguments(kernel::MatmulOp matmul,
                                   const ProductMatch &match,
                                   int64_t workspaceBytes) {
  MLIRContext *context = matmul.getContext();
  const Expr &m = matmul.getM(), &n = matmul.getN();
  SizesAttr dense = SizesAttr::get(context, SmallVector<Expr>{0, m * n, n, 1});
  Attribute flag = UnitAttr::get(context);
  std::pair<StringRef, Attribute> all[] = {
      {"extents", matmul.getExtentsAttr()},
      {"operand_type", TypeAttr::get(matmul.getOperandType())},
      {"result_type", TypeAttr::get(match.value.getType())},
      {"lhs", match.lhs.layout},
      {"rhs", match.rhs.layout},
      {"result", match.result ? match.result.layout : dense},
      {"workspace", SizesAttr::get(context, SmallVector<Expr>{workspaceBytes})},
      {"bias", match.bias.layout},
      {"addend", match.addend.layout},
      {"alpha", match.alpha},
      {"relu", match.relu ? flag : nullptr},
      {"gelu", match.gelu ? flag : nullptr}};
  NamedAttrList arguments;
  for (auto [name, value] : all)
    if (value)
      arguments.append(name, value);
  return arguments.getDictionary(context);
}

static std::optional<Substitute> findSubstitute(kernel::FuncOp func,
                                                int64_t workspaceBytes,
                                                SymbolTable &symbols) {
  auto matmul = dyn_cast<kernel::MatmulOp>(func.getRoot());
  if (!matmul || !llvm::hasSingleElement(*func.getBody()))
    return std::nullopt;
  Bounds bounds = kernel::getBounds(func);
  if (bounds.getInterval(getSlack(matmul, /*needsFinish=*/false)).upper < 0)
    return std::nullopt;
  auto decline = [&](StringRef reason) {
    remarkDeclined(matmul, kKernelRemarks, "cuBLASLt " + reason);
    return std::nullopt;
  };
  std::optional<ProductMatch> match = matchProduct(matmul);
  if (!match)
    return decline(
        "takes only strided matrices of floats, as they lie in memory");
  Expr slack = getSlack(matmul, !match->result);
  if (bounds.getInterval(slack).upper < 0)
    return decline("cannot do the epilogue, and the product is too shallow to "
                   "pay for a second kernel");

  Substitute substitute;
  substitute.match = *match;
  substitute.guard = bounds.simplify(min(max(slack + 1, 0), 1));
  substitute.arguments = getArguments(matmul, *match, workspaceBytes);
  if (match->result)
    return substitute;
  substitute.finish = FlatSymbolRefAttr::get(
      symbols.insert(buildFinish(func, match->value, substitute.finishBuffers),
                     func->getIterator()));
  substitute.resultBytes = product(matmul.getExtents().drop_back()) *
                           (match->value.getType().getIntOrFloatBitWidth() / 8);
  return substitute;
}

static void replaceByCall(LaunchOp launch, const Substitute &substitute,
                          Value workspace, Value partial) {
  const ProductMatch &match = substitute.match;
  SmallVector<Value> buffers = {
      launch.getOperand(match.lhs.buffer), launch.getOperand(match.rhs.buffer),
      partial ? partial : launch.getOperand(match.result.buffer), workspace};
  for (const Matrix &term : {match.bias, match.addend})
    if (term)
      buffers.push_back(launch.getOperand(term.buffer));

  SmallVector<Value> finishBuffers, scratch = {workspace};
  for (int64_t position : substitute.finishBuffers)
    finishBuffers.push_back(launch.getOperand(position));
  if (partial) {
    finishBuffers.push_back(partial);
    scratch.push_back(partial);
  }
  OpBuilder builder(launch);
  LibraryCallOp::create(
      builder, launch.getLoc(), launch.getDevice(), launch.getStream(),
      "cublaslt.matmul", substitute.arguments, substitute.guard,
      substitute.finish, launch.getKernel(), buffers, finishBuffers,
      launch.getReads(), launch.getWrites(), scratch);
  launch.erase();
}

namespace {
struct FindProducts final : schedule::impl::FindProductsPassBase<FindProducts> {
  using Base::Base;

  void convert(schedule::FuncOp func,
               const llvm::StringMap<Substitute> &substitutes) {
    // The library aligns its workspace to this, which an arena may not be.
    constexpr int64_t kAlignment = 256;
    DenseMap<uint64_t, Value> workspaces;
    OpBuilder declarations = OpBuilder::atBlockEnd(func.getBody());
    for (LaunchOp launch : llvm::to_vector(func.getOps<LaunchOp>())) {
      auto found = substitutes.find(launch.getKernel());
      if (found == substitutes.end() || launch.getOffsets())
        continue;
      auto reserve = [&](const Expr &bytes) -> Value {
        declarations.setInsertionPoint(launch);
        return TemporaryOp::create(declarations, launch.getLoc(),
                                   launch.getDevice(), bytes,
                                   /*offset=*/nullptr,
                                   /*for_library=*/true);
      };
      Value &workspace = workspaces[launch.getDevice()];
      if (!workspace)
        workspace = reserve(workspaceBytes + kAlignment);
      const Substitute &substitute = found->second;
      replaceByCall(launch, substitute, workspace,
                    substitute.finish ? reserve(substitute.resultBytes)
                                      : Value());
    }
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    llvm::StringMap<Substitute> substitutes;
    for (kernel::FuncOp func : llvm::to_vector(module.getOps<kernel::FuncOp>()))
      if (auto substitute = findSubstitute(func, workspaceBytes, symbols))
        substitutes.try_emplace(func.getSymName(), std::move(*substitute));
    for (auto func : module.getOps<schedule::FuncOp>())
      convert(func, substitutes);
  }
};
} // namespace
