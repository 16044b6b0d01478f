//===- QuantizedOps.td - Block-quantised tensors --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_QUANTIZEDOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_QUANTIZEDOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_DequantizeOp : Partita_Op<"dequantize",
    [Partita_Indexed, Partita_Shardable, Partita_View]> {
  let summary = "Shows block-quantised codes as a tensor of floats";
  let description = [{
    Element `i` of the result is
    `codebook[code i] * scales[i floordiv block] + offset`. Each step is rounded
    to `f32`, and the outcome to the result's type. Every tensor is counted in
    row-major order, whatever its shape, so a block may cross rows and the last
    may be short.

    A codebook of 16 entries has codes of 4 bits, of which the even one is in
    the high half of its byte. One of 256 entries has codes of 8 bits.

    The op is a view: a `partita.matmul`, or any other op that uses the result,
    decodes the codes as it reads them, and it is the operands that move between
    devices. Quantised scales are the result of another `partita.dequantize`.

    Codes and scales that have the result's rows, as here, are split with it for
    tensor parallelism:

    ```mlir
    %w = partita.dequantize %codes, %codebook, %scales block 64
        : (tensor<8x64xui8>, tensor<16xf32>, tensor<8x2xf32>)
        -> tensor<8x128xbf16>
    ```
  }];
  let arguments = (ins RankedTensorOf<[UI8]>:$codes,
                       1DTensorOf<[F32]>:$codebook,
                       RankedTensorOf<[F16, BF16, F32]>:$scales,
                       Optional<0DTensorOf<[F32]>>:$offset,
                       ConfinedAttr<I64Attr, [IntPositive]>:$block);
  let results = (outs Partita_FloatTensor:$result);
  let assemblyFormat = [{
    $codes `,` $codebook `,` $scales (`offset` $offset^)? `block` $block
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getCodesPerByte();
    /// Whether the operand has the result's shape, but for a last dimension
    /// that holds exactly one of the result's rows.
    bool codesHaveRows();
    bool scalesHaveRows();
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_QUANTIZEDOPS_TD
