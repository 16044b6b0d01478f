//===- SolveOps.td - Systems of equations ------------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SOLVEOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SOLVEOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_TriangularSolveOp : Partita_Op<"triangular_solve",
    [AllElementTypesMatch<["matrix", "rhs", "result"]>,
     Partita_InferLike<"Rhs">, Partita_Shardable, Partita_Cost]> {
  let summary = "Solves triangular systems of equations, by substitution";
  let description = [{
    Gives the `x` for which `matrix @ x` is `rhs`. `matrix` is
    `[batch..., n, n]` and `rhs` is `[batch..., n, columns]`. Only the matrix's
    lower triangle counts, or with `upper` its upper one. With `unit`, its
    diagonal is taken to be ones.

    ```mlir
    %x = partita.triangular_solve upper unit %a, %b
        : (tensor<4x4xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32, F64]>:$matrix,
                       RankedTensorOf<[F32, F64]>:$rhs,
                       UnitAttr:$upper, UnitAttr:$unit);
  let results = (outs RankedTensorOf<[F32, F64]>:$result);
  let assemblyFormat = [{
    (`upper` $upper^)? (`unit` $unit^)? $matrix `,` $rhs attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // PARTITA_DIALECT_PARTITA_IR_SOLVEOPS_TD
