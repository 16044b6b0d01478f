//===- Passes.td - The conversion from kernel to vector -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PASSES_TD
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertKernelToVectorPass
    : Pass<"convert-kernel-to-vector", "::mlir::ModuleOp"> {
  let summary = "Turns kernels into blocked loops over vectors, for a CPU";
  let description = [{
    Replaces each `kernel.func` by a `kernel.entry` and a nested module, so that
    later passes run on all kernels in parallel. The module has a function for
    each variant, which takes the buffers, the size symbols, a range of tasks
    and scratch space. One more module holds the routines that kernels share.
  }];
  let options = [
    Option<"vectorBits", "vector-bits", "unsigned", "256",
           "The width of a vector register: 128, 256 or 512">,
    Option<"vectorRegisters", "vector-registers", "unsigned", "16",
           "The number of vector registers: 16 or 32">,
    Option<"permutes", "permutes", "bool", "false",
           "Whether to look up tables with the permutes of AVX2 or AVX-512">,
    Option<"multipliesPairs", "multiplies-pairs", "bool", "false",
           "Whether to multiply bf16 with the dot product of AVX-512">,
    Option<"isBatchInvariant", "batch-invariant", "bool", "false",
           "Whether to sum a row in the same order among any number of rows">,
    Option<"addsProducts", "adds-products", "bool", "false",
           "Whether to multiply integers with the dot products of VNNI">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PASSES_TD
