//===- SortOps.td - Sorting and top-k ----------------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SORTOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SORTOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_SortingOp<string mnemonic, list<Trait> traits>
    : Partita_Op<mnemonic, traits # [Partita_InferTypes, Partita_Shardable]> {
  let hasVerifier = 1;
}

def Partita_SortOp : Partita_SortingOp<"sort", [Partita_Decomposable]> {
  let summary = "Sorts along one dimension, and tells where each element was";
  let description = [{
    Equal elements keep their order, also with `descending`. NaN is greater than
    any number, and the two zeros are equal.

    ```mlir
    %values, %indices = partita.sort descending %x dim 1
        : (tensor<2x9xf32>) -> (tensor<2x9xf32>, tensor<2x9xi64>)
    ```
  }];
  let arguments = (ins Partita_Tensor:$input, I64Attr:$dim,
                       UnitAttr:$descending);
  let results = (outs Partita_Tensor:$values, RankedTensorOf<[I64]>:$indices);
  let assemblyFormat = [{
    (`descending` $descending^)? $input `dim` $dim attr-dict
    `:` functional-type(operands, results)
  }];
}

def Partita_TopKOp
    : Partita_SortingOp<"top_k", [Partita_Decomposable, Partita_SizeConditions]> {
  let summary = "The greatest elements along one dimension, and where they are";
  let description = [{
    Gives the first `count` elements of what `partita.sort descending` would, or
    with `smallest` of what `partita.sort` would.

    ```mlir
    %values, %indices = partita.top_k %x dim 1 count [3]
        : (tensor<2x9xf32>) -> (tensor<2x3xf32>, tensor<2x3xi64>)
    ```
  }];
  let arguments = (ins Partita_Tensor:$input, I64Attr:$dim,
                       Partita_ExprAttr:$count, UnitAttr:$smallest);
  let results = (outs Partita_Tensor:$values, RankedTensorOf<[I64]>:$indices);
  let assemblyFormat = [{
    (`smallest` $smallest^)? $input `dim` $dim
    `count` ` ` `[` custom<Expr>($count) `]` attr-dict
    `:` functional-type(operands, results)
  }];
}

def Partita_ArgsortOp : Partita_SortingOp<"argsort",
    [Partita_Indexing, Partita_MayDecompose, Partita_SizeConditions]> {
  let summary = "Where the least integers of each row are, in order";
  let description = [{
    Rows lie along the last dimension, and equal keys keep their order. Sorting
    and top-k both come down to this op.

    ```mlir
    %order = partita.argsort %keys count [3]
        : (tensor<2x9xi32>) -> tensor<2x3xi64>
    ```
  }];
  let arguments = (ins Partita_IndexTensor:$keys, Partita_ExprAttr:$count);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    $keys `count` ` ` `[` custom<Expr>($count) `]` attr-dict
    `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_SORTOPS_TD
