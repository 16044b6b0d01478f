//===- GroupedOps.td - Products of experts -----------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_GROUPEDOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_GROUPEDOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_GroupedMatmulOp : Partita_Op<"grouped_matmul",
    [AllElementTypesMatch<["lhs", "rhs"]>, Partita_InferTypesOrWider,
     Partita_Shardable, Partita_Decomposable, Partita_SizeConditions,
     DeclareOpInterfaceMethods<Partita_CostOpInterface, ["countBytesRead"]>]> {
  let summary = "A matrix product for each run of rows, as experts need";
  let description = [{
    `ends` holds the index at which each run ends and the next starts. There
    is at least one run, and the call fails if one ends before it starts, or
    beyond the rows.

    | `lhs` | `rhs` | Result | Runs of | Beyond the last run |
    |---|---|---|---|---|
    | `[m, k]` | `[runs, k, n]` | `[m, n]` | `m` | The result is zero |
    | `[m, k]` | `[k, n]` | `[runs, m, n]` | `k` | Nothing is summed |

    The second form is the gradient of the first's `rhs`. The result of 16-bit
    floats may be `f32`.

    ```mlir
    %y = partita.grouped_matmul %tokens, %experts ends %ends
        : (tensor<6x4xf32>, tensor<3x4x8xf32>, tensor<3xi32>) -> tensor<6x8xf32>
    ```
  }];
  let arguments = (ins 2DTensorOf<[Partita_Number]>:$lhs,
                       TensorRankOf<[Partita_Number], [2, 3]>:$rhs,
                       1DTensorOf<[I32, I64]>:$ends);
  let results = (outs Partita_NumberTensor:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `ends` $ends attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // PARTITA_DIALECT_PARTITA_IR_GROUPEDOPS_TD
