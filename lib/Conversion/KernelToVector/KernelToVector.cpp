//===- KernelToVector.cpp - Kernels as loops over vectors -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/KernelToVector.h"

#include "Conversion/KernelCommon/Remarks.h"
#include "Conversion/KernelToVector/Roots.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::partita {
#define GEN_PASS_DEF_CONVERTKERNELTOVECTORPASS
#include "Conversion/KernelToVector/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// The verifier leaves the contents of scalar regions open.
static LogicalResult checkIsSupported(kernel::FuncOp source) {
  WalkResult result = source.getBody()->walk([&](Operation *op) -> WalkResult {
    bool isScalarMath =
        isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
        llvm::none_of(op->getResultTypes(), llvm::IsaPred<ShapedType>);
    if (isScalarMath || isa<kernel::KernelDialect>(op->getDialect()))
      return WalkResult::advance();
    return op->emitOpError("cannot be part of a host kernel");
  });
  return failure(result.wasInterrupted());
}

static void lowerMember(KernelBuilder &b, Block &member, bool hasFewRows) {
  for (auto uniform : member.getOps<kernel::UniformOp>())
    b.bindUniform(uniform, lowerUniform(b, uniform));
  llvm::TypeSwitch<Operation *>(&member.back())
      .Case([&](kernel::MapOp op) { lowerMap(b, op); })
      .Case([&](kernel::PagedAttentionOp op) { lowerPagedAttention(b, op); })
      .Case([&](kernel::ChainOp op) { lowerChain(b, op); })
      .Case([&](kernel::StateScanOp op) { lowerStateScan(b, op); })
      .Case([&](kernel::SortOp op) { lowerSort(b, op); })
      .Case([&](kernel::RecurrenceOp op) { lowerRecurrence(b, op); })
      .Case([&](kernel::RowsOp op) { lowerRows(b, op); })
      .Case([&](kernel::MatmulOp op) {
        if (!hasFewRows || !lowerQuantizedMatmul(b, op))
          lowerMatmul(b, op, hasFewRows);
      })
      .Case([&](kernel::AttentionOp op) { lowerAttention(b, op, hasFewRows); });
}

/// The extent that chooses between the two variants, if there can be two.
static std::optional<FewRows> getRowCount(Operation *root,
                                          const VectorUnit &unit) {
  if (auto matmul = dyn_cast<kernel::MatmulOp>(root)) {
    if (std::optional<FewRows> rows = getQuantizedRows(matmul, unit))
      return rows;
    if (std::optional<Expr> extent = getFewRowsExtent(matmul))
      return FewRows{*extent};
  }
  // Only a fixed length, as in decoding, is worth a variant for few queries.
  auto attention = dyn_cast<kernel::AttentionOp>(root);
  if (attention && attention.getQueries().getConstant())
    return FewRows{attention.getQueries()};
  return std::nullopt;
}

static void lowerGroup(KernelBuilder &b, ArrayRef<Block *> members) {
  for (Block *member : members) {
    std::optional<FewRows> rows = getRowCount(&member->back(), b.unit);
    b.addMember([&] {
      lowerMember(b, *member,
                  rows && b.getUpperBound(rows->extent) <= rows->most);
    });
  }
}

static void convertKernel(kernel::FuncOp source, ModuleOp routines,
                          VectorUnit unit) {
  ImplicitLocOpBuilder builder(source.getLoc(), source);
  auto entry = kernel::EntryOp::create(builder, source);
  auto module = ModuleOp::create(builder);
  builder.setInsertionPointToStart(entry.getBody());

  auto addVariant = [&](StringRef suffix, const Expr &guard, bool hasFewRows) {
    // The prefix keeps a kernel from taking the name of a function of libm.
    std::string name = ("kernel." + source.getSymName() + suffix).str();
    KernelBuilder b(source, name, module, routines, unit);
    if (isa<kernel::GroupOp>(source.getRoot()))
      lowerGroup(b, source.getMembers());
    else
      lowerMember(b, *source.getBody(), hasFewRows);
    kernel::VariantOp::create(builder, name, guard, {b.getTaskCount(), 1, 1},
                              ArrayRef<int64_t>{1, 1, 1},
                              b.bounds.simplify(b.getScratchBytes()),
                              /*binary=*/nullptr);
  };
  std::optional<FewRows> rows = getRowCount(source.getRoot(), unit);
  Interval range;
  if (rows)
    range = kernel::getBounds(source).getInterval(rows->extent);
  bool isAlwaysFew = rows && range.upper <= rows->most;
  if (rows && range.lower <= rows->most)
    addVariant(".few_rows",
               isAlwaysFew ? 1 : max(rows->most + 1 - rows->extent, 0),
               /*hasFewRows=*/true);
  if (!isAlwaysFew)
    addVariant("", 1, /*hasFewRows=*/false);
  source.erase();
}

namespace {
struct ConvertKernelToVector final
    : partita::impl::ConvertKernelToVectorPassBase<ConvertKernelToVector> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!llvm::is_contained({128U, 256U, 512U}, vectorBits.getValue()) ||
        !llvm::is_contained({16U, 32U}, vectorRegisters.getValue())) {
      module.emitError("expected 16 or 32 vector registers of 128, 256 or 512 "
                       "bits");
      return signalPassFailure();
    }
    auto sources = llvm::to_vector(module.getOps<kernel::FuncOp>());
    for (kernel::FuncOp source : sources)
      if (failed(checkIsSupported(source)))
        return signalPassFailure();

    llvm::for_each(sources, lowering::remarkSlowDecoding);

    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto routines = ModuleOp::create(builder, module.getLoc());
    for (kernel::FuncOp source : sources)
      convertKernel(source, routines,
                    {vectorBits, vectorRegisters, permutes && vectorBits > 128,
                     multipliesPairs && vectorBits == 512, isBatchInvariant,
                     addsProducts});
    if (routines.getBody()->empty())
      routines.erase();
  }
};
} // namespace
