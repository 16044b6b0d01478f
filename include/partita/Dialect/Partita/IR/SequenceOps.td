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

#endif // PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_TD
