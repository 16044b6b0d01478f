//===- Remarks.h - Why the compiler declined something --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SUPPORT_REMARKS_H
#define PARTITA_SUPPORT_REMARKS_H

#include "mlir/IR/Operation.h"
#include "mlir/IR/Remarks.h"

namespace mlir::partita {

/// The categories of remarks, which a filter selects by these names.
constexpr StringLiteral kFusionRemarks = "fusion";
constexpr StringLiteral kShardingRemarks = "sharding";
constexpr StringLiteral kKernelRemarks = "kernel";

/// Tells why `op` did not get an optimisation, if such remarks are on.
inline void remarkDeclined(Operation *op, StringRef category,
                           const Twine &reason) {
  auto options = remark::RemarkOpts::name(op->getName().getStringRef());
  if (auto missed = remark::missed(op->getLoc(), options.category(category)))
    missed << remark::metric("Reason", reason.str());
}

/// Makes diagnostics of the remarks whose category matches the regular
/// expression `filter`, which must be valid.
inline LogicalResult enableRemarks(MLIRContext &context, StringRef filter) {
  // The engine reads every filter, so none may be left unset.
  remark::RemarkCategories categories{filter.str(), "", "", "", ""};
  return remark::enableOptimizationRemarks(
      context, /*streamer=*/nullptr,
      std::make_unique<remark::RemarkEmittingPolicyAll>(), categories,
      /*printAsEmitRemarks=*/true);
}

} // namespace mlir::partita

#endif // PARTITA_SUPPORT_REMARKS_H
