//===- KernelBase.td - The kernel dialect, without its ops ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_KERNELBASE_TD
#define PARTITA_LIB_DIALECT_KERNEL_IR_KERNELBASE_TD

include "partita/Dialect/Partita/IR/PartitaAttrs.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::mlir::partita::kernel";
  let summary = "Fused kernels, independent of the target (internal)";
  let description = [{
    A kernel is one root op, which says how the work is parallel, around scalar
    regions, which say what is computed at one point. Views, prologues,
    epilogues and masks are all index arithmetic in those regions, so a back end
    needs only to evaluate a region on vectors or tiles.

    A scalar region is straight-line `arith` and `math` with `kernel.index`,
    `kernel.load`, `kernel.decode` and `kernel.store`. Its leading arguments are
    indices. Floats of 16 bits are only loaded, stored, selected, converted and
    yielded.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect",
    "::mlir::partita::PartitaDialect"
  ];
}

class Kernel_Op<string mnemonic, list<Trait> traits = []>
    : Op<Kernel_Dialect, mnemonic, traits>;

def Kernel_Element : AnyTypeOf<[F16, BF16, F32, F64, I8, I16, I32, I64]>;
def Kernel_Accumulator : AnyTypeOf<[F32, F64, I32, I64]>;
def Kernel_Buffer : MemRefRankOf<[Kernel_Element], [1]>;

def Kernel_IsRoot : ParentOneOf<["FuncOp", "GroupOp"]>;

// The leading arguments of each region are indices, and the ones after them
// are values; see getIndexExtents().
class Kernel_RegionOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic, traits # [RecursiveMemoryEffects,
                                    SingleBlockImplicitTerminator<"YieldOp">]> {
  let hasRegionVerifier = 1;
}

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_KERNELBASE_TD
