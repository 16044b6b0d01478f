//===- LayerOps.td - The layers that are kept whole -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_LAYEROPS_TD
#define PARTITA_DIALECT_PARTITA_IR_LAYEROPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_LayerOp<string mnemonic, list<Trait> traits>
    : Partita_Op<mnemonic, traits # [Partita_Shardable]> {
  let hasVerifier = 1;
}

class Partita_ProductOp<string mnemonic> : Partita_LayerOp<mnemonic,
    [SameOperandsElementType, Partita_InferTypesOrWider, Partita_Cost,
     Partita_Product]>;

class Partita_RowOp<string mnemonic> : Partita_LayerOp<mnemonic,
    [AllElementTypesMatch<["input", "result"]>, Partita_InferLike<"Input">,
     Partita_Decomposable]>;

// See Causality.h.
def Partita_CausalityAttr : Attr<CPred<[{
  ::llvm::isa<::mlir::UnitAttr>($_self) ||
  (::llvm::isa<::mlir::partita::SizesAttr>($_self) &&
   ::llvm::is_contained({1U, 2U},
       ::llvm::cast<::mlir::partita::SizesAttr>($_self).getValues().size()))
}]>, "a unit, or an offset and an optional window"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::mlir::Attribute";
  let convertFromStorage = "$_self";
}

class Partita_ScoresOp<string mnemonic, list<Trait> traits>
    : Partita_LayerOp<mnemonic, traits # [Partita_InferTypes,
                                          Partita_MayDecompose, Partita_Product]>;

def Partita_MatmulOp : Partita_ProductOp<"matmul"> {
  let summary = "Batched matrix product";
  let description = [{
    `[batch..., m, k]` times `[batch..., k, n]` gives `[batch..., m, n]`. The
    result of 16-bit floats may be `f32`, so that it is rounded only later.

    ```mlir
    %c = partita.matmul %a, %b
        : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    ```

    Only the fuse pipeline sets the attributes. `rhs_is_filter` says that `rhs`
    was a convolution's filter, and `rhs_panel` that it is a view of packed
    panels of that width.
  }];
  let arguments = (ins Partita_NumberTensor:$lhs, Partita_NumberTensor:$rhs,
                       OptionalAttr<I64Attr>:$rhs_panel,
                       UnitAttr:$rhs_is_filter);
  let results = (outs Partita_NumberTensor:$result);
  let builders = [
    OpBuilder<(ins "Type":$type, "Value":$lhs, "Value":$rhs), [{
      build($_builder, $_state, type, lhs, rhs, IntegerAttr(), UnitAttr());
    }]>
  ];
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
}

def Partita_ConvolutionOp : Partita_ProductOp<"convolution"> {
  let summary = "Convolution over any number of spatial dimensions";
  let description = [{
    `input` is `[batch, channels, spatial...]` and `filter` is
    `[features, channels / groups, window...]`, as in PyTorch. `padding` adds
    zeros at both ends. The result of 16-bit floats may be `f32`.

    ```mlir
    %y = partita.convolution %x, %w
        strides [2, 2] padding [1, 1] dilations [1, 1] groups 1
        : (tensor<1x3x8x8xf32>, tensor<16x3x3x3xf32>) -> tensor<1x16x4x4xf32>
    ```
  }];
  let arguments = (ins Partita_NumberTensor:$input,
                       Partita_NumberTensor:$filter,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$padding,
                       DenseI64ArrayAttr:$dilations,
                       ConfinedAttr<I64Attr, [IntPositive]>:$groups);
  let results = (outs Partita_NumberTensor:$result);
  let assemblyFormat = [{
    $input `,` $filter `strides` $strides `padding` $padding
    `dilations` $dilations `groups` $groups attr-dict
    `:` functional-type(operands, results)
  }];
}

def Partita_SoftmaxOp : Partita_RowOp<"softmax"> {
  let summary = "Exponentials, scaled to sum to 1 along one dimension";
  let description = [{
    ```mlir
    %p = partita.softmax %x dim 1 : tensor<2x10xf32>
    ```
  }];
  let arguments = (ins Partita_FloatTensor:$input, I64Attr:$dim);
  let results = (outs Partita_FloatTensor:$result);
  let assemblyFormat = [{
    $input `dim` $dim attr-dict
    `:` custom<UniformTypes>(type($input), type($result))
  }];
}

def Partita_LayerNormOp : Partita_RowOp<"layer_norm"> {
  let summary = "Scales each row to zero mean and unit variance";
  let description = [{
    Computes `(input - mean) * rsqrt(variance + epsilon) * weight + bias` over
    the last dimension, in at least `f32`.

    ```mlir
    %y = partita.layer_norm %x, %w, %b eps 1.0e-5
        : (tensor<2x8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<2x8xf32>
    ```
  }];
  let arguments = (ins Partita_FloatTensor:$input, Partita_FloatTensor:$weight,
                       Partita_FloatTensor:$bias, F64Attr:$epsilon);
  let results = (outs Partita_FloatTensor:$result);
  let assemblyFormat =
      "operands `eps` $epsilon attr-dict `:` functional-type(operands, results)";
}

def Partita_RmsNormOp : Partita_RowOp<"rms_norm"> {
  let summary = "Scales each row to unit root mean square";
  let description = [{
    Computes `input * rsqrt(mean(input * input) + epsilon) * weight` over the
    last dimension, in at least `f32`.
  }];
  let arguments = (ins Partita_FloatTensor:$input, Partita_FloatTensor:$weight,
                       F64Attr:$epsilon);
  let results = (outs Partita_FloatTensor:$result);
  let assemblyFormat =
      "operands `eps` $epsilon attr-dict `:` functional-type(operands, results)";
}

def Partita_AttentionOp : Partita_ScoresOp<"attention",
    [AllElementTypesMatch<["query", "key", "value", "result"]>, Partita_Cost]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    Computes `softmax(scale * query @ transpose(key) + mask) @ value`.

    | Tensor | Shape |
    |---|---|
    | `query` | `[batch, heads, queries, head size]` |
    | `key` | `[batch, key heads, keys, head size]` |
    | `value` | `[batch, key heads, keys, value size]` |
    | `mask` | `[batch, heads, queries, keys]` |
    | result | `[batch, heads, queries, value size]` |

    Consecutive heads share a key head. A boolean mask is true where a key is
    seen. `causal` hides key `j` from query `i` if `j > i + offset`, where the
    offset is zero unless it is given. With `window`, a query sees only that many
    keys, up to and with key `i + offset`. A query that sees no key gives zeros.
    A second result, if there is one, is what
    `partita.attention_logsumexp` would give.

    ```mlir
    %o = partita.attention %q, %k, %v mask %m scale 0.125 causal : ...
    %p = partita.attention %q, %k, %v scale 0.125
        causal offset [past] window [512] : ...
    ```
  }];
  let arguments = (ins 4DTensorOf<[Partita_Float]>:$query,
                       4DTensorOf<[Partita_Float]>:$key,
                       4DTensorOf<[Partita_Float]>:$value,
                       Optional<4DTensorOf<[I1, Partita_Float]>>:$mask,
                       F64Attr:$scale,
                       OptionalAttr<Partita_CausalityAttr>:$causal);
  let results = (outs 4DTensorOf<[Partita_Float]>:$result,
                      Optional<4DTensorOf<[F32, F64]>>:$logsumexp);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`mask` $mask^)? `scale` $scale
    (`causal` `` custom<Causality>($causal)^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Partita_AttentionLogSumExpOp : Partita_ScoresOp<"attention_logsumexp",
    [AllElementTypesMatch<["query", "key"]>]> {
  let summary = "The logarithm of the divisor in an attention's softmax";
  let description = [{
    Takes what `partita.attention` does, but for the values, and gives
    `[batch, heads, queries, 1]` in at least `f32`. A query that sees no key
    gives zero.
  }];
  let arguments = (ins 4DTensorOf<[Partita_Float]>:$query,
                       4DTensorOf<[Partita_Float]>:$key,
                       Optional<4DTensorOf<[I1, Partita_Float]>>:$mask,
                       F64Attr:$scale,
                       OptionalAttr<Partita_CausalityAttr>:$causal);
  let results = (outs 4DTensorOf<[F32, F64]>:$result);
  let assemblyFormat = [{
    $query `,` $key (`mask` $mask^)? `scale` $scale (`causal` `` custom<Causality>($causal)^)?
    attr-dict `:` functional-type(operands, results)
  }];
}

def Partita_AttentionGradientOp : Partita_ScoresOp<"attention_gradient",
    [AllElementTypesMatch<["query", "key", "value", "gradient"]>,
     AllElementTypesMatch<["logsumexp", "expected", "result"]>]> {
  let summary = "The gradient of one operand of an attention";
  let description = [{
    `gradient` is that of the attention's result. `logsumexp` is what
    `partita.attention_logsumexp` gives, and `expected`, of the same type, holds
    for each query the dot product of the result and `gradient`. The scores are
    computed again, a tile at a time.

    The result has the shape of the operand, but with a part for each of the
    query's heads, and is at least `f32`.

    ```mlir
    %dk = partita.attention_gradient key of %q, %k, %v scale 0.125 causal
        from %do, %lse, %expected : ...
    ```
  }];
  let arguments = (ins Partita_AttentionOperand:$of,
                       4DTensorOf<[Partita_Float]>:$query,
                       4DTensorOf<[Partita_Float]>:$key,
                       4DTensorOf<[Partita_Float]>:$value,
                       4DTensorOf<[Partita_Float]>:$gradient,
                       4DTensorOf<[F32, F64]>:$logsumexp,
                       4DTensorOf<[F32, F64]>:$expected,
                       Optional<4DTensorOf<[I1, Partita_Float]>>:$mask,
                       F64Attr:$scale,
                       OptionalAttr<Partita_CausalityAttr>:$causal);
  let results = (outs 4DTensorOf<[F32, F64]>:$result);
  let assemblyFormat = [{
    $of `of` $query `,` $key `,` $value (`mask` $mask^)? `scale` $scale
    (`causal` `` custom<Causality>($causal)^)? `from` $gradient `,` $logsumexp `,` $expected
    attr-dict `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_LAYEROPS_TD
