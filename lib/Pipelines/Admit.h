//===- Admit.h - The passes that come before all others -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_PIPELINES_ADMIT_H
#define PARTITA_LIB_PIPELINES_ADMIT_H

#include "mlir/Pass/Pass.h"

namespace mlir::partita {

/// Replaces the ops that only stand for others. Every pipeline that takes the
/// public dialects starts with it.
std::unique_ptr<Pass> createExpandShortFormsPass();

/// Refuses calls that inlining would never be done with.
std::unique_ptr<Pass> createCheckCallsPass();

} // namespace mlir::partita

#endif // PARTITA_LIB_PIPELINES_ADMIT_H
