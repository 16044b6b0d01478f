//===- GeluOps.td - The GELU activation --------------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_GELUOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_GELUOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_GeluOp : Partita_Op<"gelu", [Partita_Pointwise,
    SameOperandsAndResultElementType, Partita_InferLike<"Input">]> {
  let summary = "Scales each element by the normal distribution's share below it";
  let description = [{
    Computes `x / 2 * (1 + erf(x / sqrt(2)))`, in at least `f32`. With `tanh`,
    the error function is `tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))` instead.
    That formula, spelled out in `f32`, is canonicalized to this op.

    ```mlir
    %y = partita.gelu tanh %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Partita_FloatTensor:$input, UnitAttr:$tanh);
  let results = (outs Partita_FloatTensor:$result);
  let assemblyFormat = [{
    (`tanh` $tanh^)? $input attr-dict
    `:` custom<UniformTypes>(type($input), type($result))
  }];
  let hasCanonicalizer = 1;
}

#endif // PARTITA_DIALECT_PARTITA_IR_GELUOPS_TD
