//===- SamplingOps.td - Ops that choose tokens ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SAMPLINGOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SAMPLINGOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_SamplingOp<string mnemonic> : Partita_Op<mnemonic,
    [Partita_Decomposable, Partita_InferTypes,
     Partita_Unshardable<"it ranks the whole vocabulary">]> {
  let hasVerifier = 1;
}

def Partita_ChooseTokensOp : Partita_SamplingOp<"choose_tokens"> {
  let summary = "Chooses a token for each row of logits";
  let description = [{
    A row takes its first greatest logit, unless one of `draws` names it. Then
    its logits are adjusted and masked, and a token is drawn under a temperature,
    top-k, top-p and min-p, in this order. A cut keeps the tokens that tie with
    the last one. The noise depends only on the draw's seed and counter, and on
    the token. Whatever the operands hold, each result is a token.

    | Operand | A row holds |
    |---|---|
    | `draws` | A row of `logits` or -1; top-k or 0; a row of `masks` or -1; the low and the high word of the seed; the counter |
    | `settings` | For that draw: the temperature, top-p and min-p |
    | `adjusted` | A row of `draws` or -1; a token |
    | `adjustments` | For that token: a repetition penalty and a bias |
    | `masks` | A bit for each token that is allowed, the lowest first |

    ```mlir
    %chosen = partita.choose_tokens %logits draws %draws, %settings
        adjust %adjusted, %adjustments masks %masks : ... -> tensor<4xi32>
    ```
  }];
  let arguments = (ins 2DTensorOf<[Partita_Float]>:$logits,
                       2DTensorOf<[I32]>:$draws, 2DTensorOf<[F32]>:$settings,
                       2DTensorOf<[I32]>:$adjusted,
                       2DTensorOf<[F32]>:$adjustments, 2DTensorOf<[I32]>:$masks);
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = [{
    $logits `draws` $draws `,` $settings `adjust` $adjusted `,` $adjustments
    `masks` $masks attr-dict `:` functional-type(operands, results)
  }];
}

def Partita_RankTokensOp : Partita_SamplingOp<"rank_tokens"> {
  let summary = "The likeliest tokens of some rows, with log-probabilities";
  let description = [{
    For each row of `logits` that `rows` lists, `likeliest` has its `count`
    likeliest tokens in falling order, and -1 past a smaller vocabulary.
    `log_probabilities` has that of the row's `chosen` token, and then theirs.

    ```mlir
    %log_probabilities, %likeliest = partita.rank_tokens %logits chosen %chosen
        rows %rows count 20 : ... -> (tensor<2x21xf32>, tensor<2x20xi32>)
    ```
  }];
  let arguments = (ins 2DTensorOf<[Partita_Float]>:$logits,
                       1DTensorOf<[I32]>:$chosen, 1DTensorOf<[I32]>:$rows,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<64>]>:$count);
  let results = (outs 2DTensorOf<[F32]>:$log_probabilities,
                      2DTensorOf<[I32]>:$likeliest);
  let assemblyFormat = [{
    $logits `chosen` $chosen `rows` $rows `count` $count attr-dict
    `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_SAMPLINGOPS_TD
