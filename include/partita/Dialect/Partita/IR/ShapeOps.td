//===- ShapeOps.td - Ops that rearrange elements --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SHAPEOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SHAPEOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_ShapeOp<string mnemonic, list<Trait> traits, string cost = "Free">
    : Partita_Op<mnemonic, [SameOperandsAndResultElementType, Partita_Indexed,
                            Partita_MovesElements, Partita_Shardable] # traits> {
  let results = (outs Partita_Tensor:$result);
  let hasVerifier = 1;
  let hasFolder = 1;
  let extraClassDeclaration =
      "ElementCost getElementCost() { return ElementCost::" # cost # "; }";
  let extraClassDefinition = [{
    Value $cppClass::buildElement(ElementBuilder &b) { return copyElement(b); }
  }];
}

def Partita_ReshapeOp : Partita_ShapeOp<"reshape",
    [Partita_AnyLayout, Partita_SizeConditions, Partita_View]> {
  let summary = "The same elements, in row-major order, in another shape";
  let description = [{
    If the two element counts cannot be proved equal, each call checks them.
  }];
  let arguments = (ins Partita_Tensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 0;
}

def Partita_TransposeOp
    : Partita_ShapeOp<"transpose", [Partita_InferTypes, Partita_View]> {
  let summary = "Permutes dimensions";
  let description = [{
    Dimension `i` of the result is dimension `permutation[i]` of the input.

    ```mlir
    %t = partita.transpose %x [1, 0] : tensor<2x3xf32> to tensor<3x2xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let assemblyFormat =
      "$input $permutation attr-dict `:` type($input) `to` type($result)";
}

def Partita_BroadcastOp : Partita_ShapeOp<"broadcast", [Partita_View]> {
  let summary = "Repeats a tensor along new dimensions and those of size 1";
  let description = [{
    Dimension `i` of the input becomes dimension `dims[i]` of the result, and
    has its size or the size 1. `dims` ascends.

    ```mlir
    %b = partita.broadcast %bias dims [1] : tensor<3xf32> to tensor<2x3xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$input, DenseI64ArrayAttr:$dims);
  let assemblyFormat =
      "$input `dims` $dims attr-dict `:` type($input) `to` type($result)";
}

def Partita_SliceOp
    : Partita_ShapeOp<"slice", [Partita_AnyLayout, Partita_SizeConditions]> {
  let summary = "Takes evenly spaced elements along each dimension";
  let description = [{
    Index `i` of a result dimension reads index `start + i * step` of the input.
    A negative step reverses. If the slice cannot be proved to be within the
    input, each call checks it.

    ```mlir
    %s = partita.slice %x from [0, length - 1] step [1, 1]
        : tensor<2x?xf32, #partita.sizes<length>> to tensor<2x1xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$input, Partita_SizesAttr:$starts,
                       DenseI64ArrayAttr:$steps);
  let assemblyFormat = [{
    $input `from` custom<Exprs>($starts) `step` $steps attr-dict
    `:` type($input) `to` type($result)
  }];
}

def Partita_ConcatOp : Partita_ShapeOp<"concat",
    [Partita_AnyLayout, Partita_InferTypes], "Costly"> {
  let summary = "Joins tensors along one dimension";
  let description = [{
    ```mlir
    %c = partita.concat %a, %b dim 0
        : (tensor<1x4xf32>, tensor<2x4xf32>) -> tensor<3x4xf32>
    ```
  }];
  let arguments = (ins Variadic<Partita_Tensor>:$inputs, I64Attr:$dim);
  let assemblyFormat =
      "$inputs `dim` $dim attr-dict `:` functional-type(operands, results)";
}

def Partita_PadOp : Partita_ShapeOp<"pad", [Partita_AnyLayout]> {
  let summary = "Spreads a tensor over a background of one value";
  let description = [{
    The inverse of a slice: index `i` of an input dimension lands on index
    `start + i * step` of the result, or is dropped if that is outside it.
    Steps are positive.

    ```mlir
    %p = partita.pad %x with %zero at [1] step [1]
        : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$input,
                       0DTensorOf<[Partita_Element]>:$background,
                       Partita_SizesAttr:$starts, DenseI64ArrayAttr:$steps);
  let assemblyFormat = [{
    $input `with` $background `at` custom<Exprs>($starts) `step` $steps
    attr-dict `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_SHAPEOPS_TD
