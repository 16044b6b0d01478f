//===- SlotOps.td - Ops whose state rests in slots ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SLOTOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SLOTOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_SlotOp<string mnemonic, list<Trait> traits>
    : Partita_Op<mnemonic, traits # [Partita_InferTypes, Partita_Shardable,
        DeclareOpInterfaceMethods<Partita_CostOpInterface, ["countBytesRead"]>]> {
  let hasVerifier = 1;
}

def Partita_SlotConvolutionOp : Partita_SlotOp<"slot_convolution",
    [AllElementTypesMatch<["input", "slots"]>, Partita_Decomposable]> {
  let summary = "Convolves each run of tokens, and keeps its last inputs";
  let description = [{
    `partita.sequence_convolution` over the runs of a step. `input` is
    `[tokens, channels]`, `filter` is `[channels, taps]`, and `owners` gives
    each token's run. A slot holds the `taps - 1` inputs that came last, so
    `slots` is `[slots, taps - 1, channels]`.

    A run continues from its source slot, or from zeros for -1, and leaves its
    state in its target slot, unless that is -1. No run may write a slot that
    another reads or writes. No index is checked.

    ```mlir
    %new, %y = partita.slot_convolution %x, %w runs %runs owners %owners
        slots %old : (tensor<9x8xf32>, tensor<8x4xf32>, tensor<2x5xi32>,
        tensor<9xi32>, tensor<6x3x8xf32>) -> (tensor<6x3x8xf32>, tensor<9x8xf32>)
    ```
  }];
  let arguments = (ins 2DTensorOf<[Partita_Float]>:$input,
                       2DTensorOf<[Partita_Float]>:$filter,
                       2DTensorOf<[I32]>:$runs, 1DTensorOf<[I32]>:$owners,
                       StaticShapeTensorOf<[Partita_Float]>:$slots);
  let results = (outs Partita_FloatTensor:$updated, Partita_FloatTensor:$output);
  let assemblyFormat = [{
    $input `,` $filter `runs` $runs `owners` $owners `slots` $slots attr-dict
    `:` functional-type(operands, results)
  }];
}

def Partita_SlotRecurrenceOp : Partita_SlotOp<"slot_recurrence",
    [Partita_Indexing, Partita_SizeConditions]> {
  let summary = "Takes a state through each run of tokens";
  let description = [{
    `partita.sequence_recurrence` over the runs of a step. `query`, `key` and
    `decay` are `[tokens, heads, depth]`, `value` and `output` are
    `[tokens, heads, width]`, and `rate` is `[tokens, heads]`. A slot holds the
    transposed state, so `slots` is `[slots, heads, width, depth]`.

    Slots are read and written as by `partita.slot_convolution`. The runs follow
    each other from the first token on, and those without tokens come last.
    Tokens after the last that has some give zeros.

    ```mlir
    %new, %o = partita.slot_recurrence %q, %k, %v decay %g rate %beta
        runs %runs slots %old : (...) -> (tensor<6x2x4x8xf32>, tensor<9x2x4xf32>)
    ```
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$query, 3DTensorOf<[F32]>:$key,
                       3DTensorOf<[F32]>:$value, 3DTensorOf<[F32]>:$decay,
                       Optional<2DTensorOf<[F32]>>:$rate,
                       2DTensorOf<[I32]>:$runs,
                       StaticShapeTensorOf<[F32]>:$slots);
  let results = (outs RankedTensorOf<[F32]>:$updated,
                      RankedTensorOf<[F32]>:$output);
  let assemblyFormat = [{
    $query `,` $key `,` $value `decay` $decay (`rate` $rate^)? `runs` $runs
    `slots` $slots attr-dict `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_SLOTOPS_TD
