//===- ReductionOps.td - Ops that combine elements ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_REDUCTIONOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_REDUCTIONOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_ReduceOp : Partita_Op<"reduce", [SameOperandsAndResultElementType,
    Partita_AnyLayout, Partita_InferTypes, Partita_Reducing, Partita_Shardable]> {
  let summary = "Combines the elements along some dimensions";
  let description = [{
    The dimensions in `dims`, which ascends, are removed. `max` and `min` keep
    NaN, and on booleans mean any and all. No elements give the combiner's
    identity.

    ```mlir
    %s = partita.reduce sum %x dims [1] : tensor<2x3xf32> to tensor<2xf32>
    ```
  }];
  let arguments = (ins Partita_Combiner:$combiner, Partita_Tensor:$input,
                       DenseI64ArrayAttr:$dims);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = [{
    $combiner $input `dims` $dims attr-dict `:` type($input) `to` type($result)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Partita_ScanOp : Partita_Op<"scan", [SameOperandsAndResultElementType,
    Partita_IndexingOpInterface, Partita_InferLike<"Input">, Partita_Shardable]> {
  let summary = "Combines each element with all before it along a dimension";
  let description = [{
    ```mlir
    %running = partita.scan sum %x dim 1 : tensor<2x3xf32>
    ```
  }];
  let arguments = (ins Partita_Combiner:$combiner, Partita_NumberTensor:$input,
                       I64Attr:$dim);
  let results = (outs Partita_NumberTensor:$result);
  let assemblyFormat = [{
    $combiner $input `dim` $dim attr-dict
    `:` custom<UniformTypes>(type($input), type($result))
  }];
  let hasVerifier = 1;
}

def Partita_StructuredOp : Partita_Op<"structured", [IsolatedFromAbove,
    Partita_Reducing, Partita_Shardable, Partita_SizeConditions]> {
  let summary = "A loop nest with indexing maps and a scalar body";
  let description = [{
    The loops are the result's dimensions, followed by one reduction loop for
    each of `reduction_sizes`. Each map takes the loop indices to an index of
    one input. The body gets those elements, computes with `arith` and `math`
    ops, and yields a value; the combiner folds these over the reduction loops.

    Max pooling, with windows of 3 and a stride of 2:

    ```mlir
    %pooled = partita.structured %x maps [affine_map<(i, k) -> (2 * i + k)>]
        reduce max over [3] : (tensor<9xf32>) -> tensor<4xf32> {
    ^bb0(%element: f32):
      partita.yield %element : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Partita_Tensor>:$inputs,
                       AffineMapArrayAttr:$indexing_maps,
                       OptionalAttr<Partita_Combiner>:$combiner,
                       OptionalAttr<Partita_SizesAttr>:$reduction_sizes);
  let results = (outs Partita_Tensor:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $inputs `maps` $indexing_maps
    (`reduce` $combiner^ `over` custom<Exprs>($reduction_sizes))?
    attr-dict `:` functional-type(operands, results) $body
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ElementCost getElementCost();
    /// The result's sizes, then those of the reduction loops.
    SmallVector<Expr> getLoopSizes();
    /// The index of input number `input` at the given loop indices.
    SmallVector<Expr> getInputIndex(unsigned input, ArrayRef<Expr> loops);
  }];
}

def Partita_YieldOp : Op<Partita_Dialect, "yield",
    [Pure, Terminator, HasParent<"StructuredOp">]> {
  let summary = "Ends the body of a structured op";
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif // PARTITA_DIALECT_PARTITA_IR_REDUCTIONOPS_TD
