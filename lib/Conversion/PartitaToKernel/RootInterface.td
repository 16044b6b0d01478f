//===- RootInterface.td - Ops with kernels of their own -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTINTERFACE_TD
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTINTERFACE_TD

include "mlir/IR/OpBase.td"

def Partita_RootOpInterface : OpInterface<"RootOpInterface"> {
  let cppNamespace = "::mlir::partita";
  let description = [{
    An op that is the root of a kernel, and into which others are fused. It is
    attached from outside, since the `kernel` dialect is internal.
  }];
  let methods = [
    InterfaceMethod<"Fills the kernel, which stores every result.", "void",
      "buildKernel", (ins "::mlir::partita::RootBuilder &":$builder)>
  ];
}

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTINTERFACE_TD
