//===- IndexOps.td - Ops that index by data -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_INDEXOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_INDEXOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_IndexOp<string mnemonic, list<Trait> traits>
    : Partita_Op<mnemonic, traits # [Partita_Shardable, Partita_SizeConditions]> {
  let results = (outs Partita_Tensor:$result);
  let hasVerifier = 1;
  let useCustomPropertiesEncoding = 1;
  let extraClassDeclaration = [{
    /// In `follows`, marks a dimension that the next index tensor indexes.
    static constexpr int64_t kIndexed = -1;
  }];
}

def Partita_GatherOp : Partita_IndexOp<"gather",
    [AllElementTypesMatch<["source", "result"]>, Partita_Indexed,
     DeclareOpInterfaceMethods<Partita_CostOpInterface, ["countBytesRead"]>]> {
  let summary = "Reads elements at indices that are data";
  let description = [{
    Each dimension of `source` is indexed either by a tensor of the result's
    shape, or by the result's own index along `dim n`. An index out of range,
    a negative one included, fails the call, unless `indices_checked` says that
    another op sees to that. The element is then any value.

    An embedding, in which `%ids` has been broadcast over the last dimension:

    ```mlir
    %rows = partita.gather %table[%ids, dim 1]
        : (tensor<100x8xf32>, tensor<5x8xi64>) -> tensor<5x8xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$source,
                       Variadic<Partita_IndexTensor>:$indices,
                       DenseI64ArrayAttr:$follows, UnitAttr:$indices_checked);
  let assemblyFormat = [{
    $source `` custom<Subscripts>($indices, $follows) attr-dict
    `:` functional-type(operands, results)
  }];
}

def Partita_ScatterOp : Partita_IndexOp<"scatter",
    [AllElementTypesMatch<["updates", "destination", "result"]>,
     Partita_InferLike<"Destination">, Partita_Indexing, Partita_MayDecompose]> {
  let summary = "Writes elements at indices that are data";
  let description = [{
    Gives `destination` with each element of `updates` written, or with
    `accumulate` added, where a gather with the same subscripts would read it.
    If several are written to one place, any of them may stay. With `ordered`
    they are taken in row-major order, so sums repeat exactly and the last write
    stays. With `indices_checked`, an index out of range only skips its update.

    ```mlir
    %sums = partita.scatter accumulate %rows into %table[%ids, dim 1]
        : (tensor<5x8xf32>, tensor<100x8xf32>, tensor<5x8xi64>)
        -> tensor<100x8xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$updates, Partita_Tensor:$destination,
                       Variadic<Partita_IndexTensor>:$indices,
                       DenseI64ArrayAttr:$follows, UnitAttr:$accumulate,
                       UnitAttr:$ordered, UnitAttr:$indices_checked);
  let assemblyFormat = [{
    (`ordered` $ordered^)? (`accumulate` $accumulate^)?
    $updates `into` $destination `` custom<Subscripts>($indices, $follows)
    attr-dict `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_INDEXOPS_TD
