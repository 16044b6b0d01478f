//===- RandomOps.td - Random numbers -----------------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_RANDOMOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_RANDOMOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_PhiloxOp : Partita_Op<"philox", [Partita_Pointwise,
    Partita_InferLike<"Counter">]> {
  let summary = "64 random bits, as a function of a key, a stream and a counter";
  let description = [{
    Applies Philox4x32-10 under `key` to the four words of `counter` and
    `stream`, and gives the first two words of the outcome. Low words come first.
    The op has no state, so the bits are the same on every target and however it
    is fused or sharded. A global can count the draws.

    ```mlir
    %bits = partita.philox key %seed stream %request counter %draws
        : (tensor<8xi64>, tensor<8xi64>, tensor<8xi64>) -> tensor<8xi64>
    ```
  }];
  let arguments = (ins RankedTensorOf<[I64]>:$key, RankedTensorOf<[I64]>:$stream,
                       RankedTensorOf<[I64]>:$counter);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    `key` $key `stream` $stream `counter` $counter attr-dict
    `:` functional-type(operands, results)
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_RANDOMOPS_TD
