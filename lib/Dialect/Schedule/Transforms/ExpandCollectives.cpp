//===- ExpandCollectives.cpp - Collectives as plain steps -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Symbols.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_EXPANDCOLLECTIVESPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// As a kernel's buffers hold it.
static Type getStoredType(Type element) {
  if (isa<FloatType>(element))
    return element;
  return IntegerType::get(element.getContext(),
                          std::max(element.getIntOrFloatBitWidth(), 8U));
}

/// Builds a kernel that takes each rank's part, and then their sum.
static kernel::FuncOp buildSum(CollectiveOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  auto func = kernel::FuncOp::create(
      b, "sum_kernel", op->getParentOfType<schedule::FuncOp>().getSymbols());
  Type element = getStoredType(op.getElement());
  Block *body = b.createBlock(&func.getRegion());
  for (size_t buffer = 0; buffer <= op.getInputs().size(); ++buffer)
    body->addArgument(MemRefType::get(ShapedType::kDynamic, element),
                      op.getLoc());

  auto map = kernel::MapOp::create(b, op.getCounts());
  Block *point = kernel::addScalarBlock(map.getRegion());
  b.setInsertionPointToStart(point);
  bool isFloat = isa<FloatType>(element);
  Type wide = isFloat ? getAccumulatorType(element) : element;
  Value sum;
  for (Value buffer : body->getArguments().drop_back()) {
    Value part =
        kernel::LoadOp::create(b, element, buffer, Expr::variable(0),
                               point->getArguments(), /*mask=*/Value());
    if (wide != element)
      part = arith::ExtFOp::create(b, wide, part);
    if (!sum)
      sum = part;
    else if (isFloat)
      sum = arith::AddFOp::create(b, sum, part);
    else if (op.getElement().isInteger(1))
      sum = arith::OrIOp::create(b, sum, part);
    else
      sum = arith::AddIOp::create(b, sum, part);
  }
  if (wide != element)
    sum = arith::TruncFOp::create(b, element, sum);
  kernel::StoreOp::create(b, sum, body->getArguments().back(),
                          Expr::variable(0), point->getArguments(),
                          /*mask=*/Value());
  kernel::YieldOp::create(b);
  kernel::dropUnusedSymbols(func);
  return func;
}

namespace {
class Expander {
public:
  explicit Expander(CollectiveOp op)
      : op(op), b(op.getLoc(), op.getContext()), devices(op.getDevices()),
        partBytes(
            op.getCounts().front() *
            (getStoredType(op.getElement()).getIntOrFloatBitWidth() / 8)) {
    b.createBlock(&op.getFallback());
  }

  /// Holds every rank until all have come this far.
  void addBarrier() {
    SmallVector<Value> events;
    for (uint64_t device : devices)
      events.push_back(RecordOp::create(b, device, op.getStream()));
    for (uint64_t device : devices)
      for (auto [peer, event] : llvm::zip_equal(devices, events))
        if (peer != device)
          WaitOp::create(b, device, op.getStream(), event);
  }

  void addGather(int64_t rank) {
    for (auto [peer, input] : llvm::enumerate(op.getInputs()))
      CopyOp::create(b, devices[rank], op.getStream(), input,
                     op.getWrites()[rank], partBytes, nullptr,
                     getOffset(static_cast<int64_t>(peer)));
  }

  void addSum(int64_t rank, StringRef kernel, bool sharesMemory,
              OpBuilder &declarations) {
    bool scatters = op.getKind() == place::CollectiveKind::ReduceScatter;
    ExprAttr offset = scatters ? getOffset(rank) : nullptr;
    SmallVector<Value> parts(op.getInputs());
    SizesAttr offsets;
    if (sharesMemory && offset)
      offsets = SizesAttr::get(
          op.getContext(), SmallVector<Expr>(parts.size(), offset.getValue()));
    for (Value &part : parts) {
      // Even the rank's own part is copied if it may not be aligned.
      if (sharesMemory || (part == op.getInputs()[rank] && !offset))
        continue;
      Value copy = TemporaryOp::create(declarations, op.getLoc(), devices[rank],
                                       partBytes, /*offset=*/nullptr);
      CopyOp::create(b, devices[rank], op.getStream(), part, copy, partBytes,
                     offset, nullptr);
      part = copy;
    }
    LaunchOp::create(b, devices[rank], op.getStream(), kernel, parts,
                     ValueRange(op.getWrites()[rank]), offsets);
  }

private:
  /// Null for the first part.
  ExprAttr getOffset(int64_t part) {
    return part == 0 ? nullptr
                     : ExprAttr::get(op.getContext(), partBytes * part);
  }

  CollectiveOp op;
  ImplicitLocOpBuilder b;
  SmallVector<uint64_t> devices;
  Expr partBytes;
};

struct ExpandCollectives final
    : schedule::impl::ExpandCollectivesPassBase<ExpandCollectives> {
  using Base::Base;

  void expand(CollectiveOp op, schedule::FuncOp func, SymbolTable &symbols) {
    StringAttr sum;
    if (op.getKind() != place::CollectiveKind::AllGather)
      sum = symbols.insert(buildSum(op), func->getIterator());
    OpBuilder declarations(
        func.getBody(),
        llvm::find_if(*func.getBody(), llvm::IsaPred<PrepareOp, StepOp>));

    Expander expander(op);
    expander.addBarrier();
    for (int64_t rank : llvm::seq<int64_t>(op.getInputs().size())) {
      if (sum)
        expander.addSum(rank, sum, sharesMemory, declarations);
      else
        expander.addGather(rank);
    }
    // No rank may overwrite its input while another still reads it.
    expander.addBarrier();
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto func : getOperation().getOps<schedule::FuncOp>())
      func.walk([&](CollectiveOp op) {
        if (!op.getSpansProcesses() && op.getFallback().empty())
          expand(op, func, symbols);
      });
  }
};
} // namespace
