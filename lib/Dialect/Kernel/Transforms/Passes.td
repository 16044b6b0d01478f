//===- Passes.td - Passes on kernels --------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
#define PARTITA_LIB_DIALECT_KERNEL_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def CollapseLoopsPass : Pass<"kernel-collapse-loops", "FuncOp"> {
  let summary = "Joins neighbouring loops that every access treats as one";
  let description = [{
    Vectors then run past the end of a short last dimension, and kernels that
    differ only in how a shape is divided become equal.
  }];
}

def ExpandGeluPass : Pass<"kernel-expand-gelu", "FuncOp"> {
  let summary = "Spells out each GELU, once no library will be asked for it";
}

def DeduplicatePass : Pass<"kernel-deduplicate", "::mlir::ModuleOp"> {
  let summary = "Keeps one of each set of equal kernels";
}

#endif // PARTITA_LIB_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
