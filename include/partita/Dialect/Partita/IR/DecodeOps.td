//===- DecodeOps.td - Quantised tensors of any encoding -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_DECODEOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_DECODEOPS_TD

include "partita/Dialect/Partita/IR/Encoding.td"
include "partita/Dialect/Partita/IR/PartitaBase.td"

def Partita_OfGroups : Optional<RankedTensorOf<[I8, UI8, F16, BF16, F32]>>;

def Partita_DecodeOp : Partita_Op<"decode", [AttrSizedOperandSegments,
    Partita_Indexed, Partita_Shardable, Partita_View]> {
  let summary = "Shows the codes of a quantised matrix as floats";
  let description = [{
    The result is a matrix, or a stack of them. An element is
    `(entry - zero) * scale * factor + offset`, of which any part but the entry
    may be left out. Each step is rounded to `f32`, and the outcome to the
    result's type.

    ```mlir
    %w = partita.decode %codes scales %scales as <unsigned 4, bias = 8>
        group [1, 32]
        : (tensor<8x64xui8>, tensor<8x4xf16>) -> tensor<8x128xbf16>
    ```

    The encoding gives the kind of the codes, their bits, and options:

    | | |
    |---|---|
    | `unsigned`, `signed` | The entry is the code, of 2 to 6 or 8 bits |
    | `table` | The entry is the element of `table` that the code counts to |
    | `e4m3`, `e5m2`, `e8m0` | The code is a float of 8 bits |
    | `bias = 8` | Is taken off each unsigned code |
    | `factor = 0.5` | As above |
    | `high_first` | Of two 4-bit codes, the first is in the high half of its byte |
    | `divides` | The scale divides |
    | `rounds_inputs` | A product of 16-bit floats may round its other operand to 8 bits |

    Each row of `codes` holds a row's codes, the first in the lowest bits. Codes
    of 3, 5 and 6 bits have only their low 2 or 4 there, and the others in
    `high`; their rows are multiples of 32. Each word (4 bytes) of `high` serves
    the next 2 or 4 words of `codes`, and its byte `i` serves their bytes `i`,
    lowest bits first.

    `zeros`, `scales` and `offsets` have an element for each `group` of rows and
    columns, of which the last may be short. They may be decoded in their turn.

    An operand with one more dimension than the result is interleaved: it is
    `rows / 16 x turns x 16 * unit`, and 16 rows take turns to give `unit`
    elements. The unit is 1, or for `codes` and `high` 4.

    The op is a view: whatever uses the result decodes the codes as it reads
    them, and it is the operands that are split and that move between devices.
  }];
  let arguments = (ins RankedTensorOf<[UI8]>:$codes,
                       Optional<RankedTensorOf<[UI8]>>:$high,
                       Optional<1DTensorOf<[I8, F32]>>:$table,
                       Partita_OfGroups:$zeros, Partita_OfGroups:$scales,
                       Partita_OfGroups:$offsets, Partita_Encoding:$encoding,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>,
                           DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>:$group);
  let results = (outs Partita_FloatTensor:$result);
  let assemblyFormat = [{
    $codes (`high` $high^)? (`table` $table^)? (`zeros` $zeros^)?
    (`scales` $scales^)? (`offsets` $offsets^)?
    `as` custom<Encoding>($encoding) `group` $group
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Codes getAllCodes();
    bool isInterleaved(Value operand);
    /// The zeros, the scales and the offsets that there are.
    MutableArrayRef<OpOperand> getOperandsOfGroups();
    /// Makes the groups so small that none crosses a cut into `parts`, by views
    /// that repeat their operands. The op then splits wherever its codes do.
    void alignGroups(int64_t parts);
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_DECODEOPS_TD
