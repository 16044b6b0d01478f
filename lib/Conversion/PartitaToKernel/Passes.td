//===- Passes.td - Passes that make kernels -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_PASSES_TD
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_PASSES_TD

include "mlir/Pass/PassBase.td"

def FusePass : Pass<"partita-fuse", "::mlir::ModuleOp"> {
  let summary = "Cuts each function into kernels";
  let description = [{
    Views become index arithmetic in the kernels that read them. Elementwise ops
    join the product or the reduction before them, or else the op that uses
    them. Reductions over a row join the kernel that uses their results on that
    row. Cheap arithmetic and norms that make the single row of a product join
    that product. An elementwise result that must be in memory is written by the
    first kernel that reads it, if that reads it point by point. What
    remains is `schedule.dispatch` ops between transfers.
  }];
  let dependentDialects = ["kernel::KernelDialect", "schedule::ScheduleDialect"];
}

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_PASSES_TD
