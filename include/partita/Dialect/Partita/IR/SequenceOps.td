//===- SequenceOps.td - Ops in which tokens meet --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_SequenceOpInterface : Partita_Interface<"SequenceOpInterface"> {
  let description = [{
    An op in which each token, along dimension 0, sees those before it. Standing
    alone it takes its tokens as one sequence. In a step they are runs of several
    sequences, whose earlier tokens it keeps in pages or slots.
  }];
  let methods = [
    InterfaceMethod<"Builds the result for a step, and updates what it keeps.",
      "::mlir::Value", "page", (ins "::mlir::partita::StepBuilder &":$b)>
  ];
}

class Partita_SequenceOp<string mnemonic, list<Trait> traits>
    : Partita_Op<"sequence_" # mnemonic, traits # [
        DeclareOpInterfaceMethods<Partita_SequenceOpInterface>, Partita_Cost,
        Partita_Decomposable, Partita_Shardable]> {
  let hasVerifier = 1;
}

def Partita_SequenceAttentionOp : Partita_SequenceOp<"attention",
    [AllElementTypesMatch<["query", "key", "value", "result"]>,
     Partita_InferTypes]> {
  let summary = "Causal attention over a row of tokens, without a cache";
  let description = [{
    `query` is `[tokens, heads, head size]`, `key` is
    `[tokens, key heads, head size]`, and `value` is
    `[tokens, key heads, value size]`. Consecutive heads share a key head.

    | Option | Meaning |
    |---|---|
    | `sinks` | For each head, a score that joins the softmax and has no value |
    | `window` | A token sees that many keys, its own included |
    | `chunk` | It sees only its own aligned chunk of that many positions |
    | `soft_cap` | Scaled scores become `cap * tanh(score / cap)` |

    ```mlir
    %o = partita.sequence_attention %q, %k, %v scale 0.125 {window = 8 : i64}
        : (tensor<9x4x64xf32>, tensor<9x2x64xf32>, tensor<9x2x64xf32>)
        -> tensor<9x4x64xf32>
    ```
  }];
  let arguments = (ins 3DTensorOf<[Partita_Float]>:$query,
                       3DTensorOf<[Partita_Float]>:$key,
                       3DTensorOf<[Partita_Float]>:$value,
                       Optional<1DTensorOf<[F32]>>:$sinks, F64Attr:$scale,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$chunk,
                       OptionalAttr<F64Attr>:$soft_cap);
  let results = (outs 3DTensorOf<[Partita_Float]>:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`sinks` $sinks^)? `scale` $scale attr-dict
    `:` functional-type(operands, results)
  }];
}

def Partita_SequenceConvolutionOp : Partita_SequenceOp<"convolution",
    [Partita_InferLike<"Input">, Partita_SizeConditions]> {
  let summary = "A short causal convolution of each channel, without a cache";
  let description = [{
    `input` is `[tokens, channels]`, and `filter` is `[channels, taps]`, with at
    least two taps. The last tap weighs a token itself, and the others those
    before it, or zeros. The sum is taken in at least `f32`.

    ```mlir
    %y = partita.sequence_convolution %x, %w
        : (tensor<9x8xf32>, tensor<8x4xf32>) -> tensor<9x8xf32>
    ```
  }];
  let arguments = (ins 2DTensorOf<[Partita_Float]>:$input,
                       2DTensorOf<[Partita_Float]>:$filter);
  let results = (outs 2DTensorOf<[Partita_Float]>:$result);
  let assemblyFormat = [{
    $input `,` $filter attr-dict `:` functional-type(operands, results)
  }];
}

def Partita_SequenceRecurrenceOp : Partita_SequenceOp<"recurrence",
    [Partita_InferLike<"Value">, Partita_SizeConditions]> {
  let summary = "Linear attention with a decaying state, without a cache";
  let description = [{
    `query`, `key` and `decay` are `[tokens, heads, depth]`, `value` is
    `[tokens, heads, width]`, and `rate` is `[tokens, heads]`. Each head has a
    state `S` of `[depth, width]`, which starts as zeros. For each token:

        S = diag(exp(decay)) S
        u = value, or with a rate, rate * (value - transpose(S) key)
        S = S + key transpose(u)
        result = transpose(S) query

    With a rate this is the gated delta rule, and without one a selective scan.
    A broadcast, as of one decay for each head, is never made in memory.

    ```mlir
    %o = partita.sequence_recurrence %q, %k, %v decay %g rate %beta
        : (tensor<9x2x8xf32>, tensor<9x2x8xf32>, tensor<9x2x4xf32>,
           tensor<9x2x8xf32>, tensor<9x2xf32>) -> tensor<9x2x4xf32>
    ```
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$query, 3DTensorOf<[F32]>:$key,
                       3DTensorOf<[F32]>:$value, 3DTensorOf<[F32]>:$decay,
                       Optional<2DTensorOf<[F32]>>:$rate);
  let results = (outs 3DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value `decay` $decay (`rate` $rate^)? attr-dict
    `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_TD
