//===- TileOps.td - Ops of the tile dialect ----------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "Dialect/Tile/IR/TileBase.td"
include "mlir/Dialect/Arith/IR/ArithBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "partita/Dialect/Partita/IR/Encoding.td"

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

def Tile_Axis : ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<1>]>;
def Tile_PowerOfTwo : ConfinedAttr<I64Attr, [IntPositivePowerOf2]>;
def Tile_Buffer : MemRefRankOf<[Tile_Element], [1]>;
def Tile_Offsets : Tile_Of<AnyTypeOf<[I32, I64]>>;
def Tile_Run : DefaultValuedAttr<
    ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>, "{1, 1}">;

def Tile_MaskMatchesOffsets : OptionalTypesMatchWith<
    "the mask is laid out as the offsets are", "offsets", "mask",
    "::llvm::cast<RankedTensorType>($_self).clone(IntegerType::get($_ctxt, 1))">;

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "Gives each element its row or its column";
  let description = [{
    With `div 4`, gives the number of the element's run of four instead, and
    with `mod 4` its place in that run. Both are powers of two.
  }];
  let arguments = (ins Tile_Axis:$axis,
                       DefaultValuedAttr<Tile_PowerOfTwo, "1">:$divisor,
                       OptionalAttr<Tile_PowerOfTwo>:$modulus);
  let results = (outs Tile_Of<I32>:$result);
  let assemblyFormat = [{
    `along` $axis (`div` $divisor^)? (`mod` $modulus^)? attr-dict
    `:` type($result)
  }];
}

def Tile_SplatOp : Tile_Op<"splat", [Pure,
    TypesMatchWith<"the scalar is of the tile's element type", "result",
                   "scalar", "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "Fills a tile with a scalar that all threads agree on";
  let arguments = (ins Tile_Element:$scalar);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$scalar attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tile_UnsplatOp : Tile_Op<"unsplat", [Pure,
    TypesMatchWith<"the result is of the tile's element type", "input",
                   "result", "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "Gives the element of a 1x1 tile, which every thread holds";
  let arguments = (ins Tile_Any:$input);
  let results = (outs Tile_Element:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure,
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Repeats a single row, column or element";
  let description = [{
    The layout stays the same, so no data moves.
  }];
  let arguments = (ins Tile_Any:$input);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Tile_ConvertLayoutOp : Tile_Op<"convert_layout", [Pure,
    AllShapesMatch<["input", "result"]>,
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Moves a tile's elements to other threads";
  let arguments = (ins Tile_Any:$input);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, InferTypeOpAdaptor]> {
  let summary = "Combines the elements along an axis, which keeps a size of 1";
  let description = [{
    A reduction that crosses warps exchanges values in shared memory, at the
    byte offset `scratch`, which `tile-allocate-shared` assigns.
  }];
  let arguments = (ins AtomicRMWKindAttr:$kind, Tile_Any:$input,
                       Tile_Axis:$axis, OptionalAttr<I64Attr>:$scratch);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$kind $input `along` $axis attr-dict `:` type($input)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Returns the shared memory needed, which is none within a warp.
    int64_t getScratchBytes();
  }];
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, SameOperandsAndResultType]> {
  let summary = "Combines each element with those before it along an axis";
  let description = [{
    The axis may not cross warps.
  }];
  let arguments = (ins AtomicRMWKindAttr:$kind, Tile_Any:$input,
                       Tile_Axis:$axis);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$kind $input `along` $axis attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllElementTypesMatch<["lhs", "rhs"]>,
    AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "Adds a matrix product to an accumulator";
  let description = [{
    16-bit floats multiply on tensor cores, into an f32 accumulator whose lanes
    are `[c2, c4, r1, r2, r4]`. Other operands have the accumulator's element
    type and multiply in each thread. Either way, the accumulator's layout
    fixes those of the operands.

    With `parts 4`, the depth is cut into four, and each part's product is added
    to a quarter of the accumulator's rows. The parts must be in different
    threads. With `run 32`, a thread holds 32 adjacent elements of the depth for
    tensor cores, where their own order gives it 2.
  }];
  let arguments = (ins Tile_Any:$lhs, Tile_Any:$rhs, Tile_Any:$accumulator,
                       DefaultValuedAttr<Tile_PowerOfTwo, "1">:$parts,
                       DefaultValuedAttr<Tile_PowerOfTwo, "2">:$run);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $accumulator (`parts` $parts^)? (`run` $run^)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The rows, columns and depth of one tensor-core instruction.
    static constexpr int64_t kMmaShape[] = {16, 8, 16};

    /// The lanes of an accumulator on tensor cores.
    static constexpr Coord kMmaLanes[] = {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}};

    static bool usesTensorCores(Type operandElement) {
      return operandElement.isF16() || operandElement.isBF16();
    }

    /// Returns the type of the operand that shares `axis` with `accumulator`:
    /// the left one for rows, the right one for columns.
    static RankedTensorType getOperandType(RankedTensorType accumulator,
                                           unsigned axis, int64_t depth,
                                           Type element, int64_t parts = 1,
                                           int64_t run = 2);
  }];
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

def Tile_LoadOp : Tile_Op<"load", [Tile_MaskMatchesOffsets,
                                   InferTypeOpAdaptor]> {
  let summary = "Reads a buffer at a tile of offsets";
  let description = [{
    Where the mask is false nothing is read, and the result is zero.

    `run [1, 4]` promises that over each aligned run of four columns the mask
    is constant and the offsets count up from a multiple of four. One thread
    must hold the run, and reads it with one instruction.
  }];
  let arguments = (ins Arg<Tile_Buffer, "", [MemRead]>:$buffer,
                       Tile_Offsets:$offsets, Optional<Tile_Of<I1>>:$mask,
                       Tile_Run:$run);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = [{
    $buffer `[` $offsets `]` (`if` $mask^)? (`run` $run^)? attr-dict
    `:` type($buffer) `,` type($offsets)
  }];
  let hasVerifier = 1;
}

def Tile_Bytes : MemRefRankOf<[I8], [1]>;
def Tile_Halves : Optional<Tile_Of<AnyTypeOf<[F16, BF16]>>>;

def Tile_DecodeOp
    : Tile_Op<"decode", [AttrSizedOperandSegments, Tile_MaskMatchesOffsets]> {
  let summary = "Reads codes, and gives their entries";
  let description = [{
    The offsets count codes, which are stored as for `kernel.decode`. The mask
    and the run are as for `tile.load`, and a code that is masked off is zero.

    A result of 16-bit floats is `(entry - zero) * scale + shift`, computed in
    that type two elements at a time. It needs runs of whole words of integers,
    and the same zero, scale and shift for both.
  }];
  let arguments = (ins Arg<Tile_Bytes, "", [MemRead]>:$buffer,
                       Tile_Offsets:$offsets,
                       Arg<Optional<Tile_Bytes>, "", [MemRead]>:$high,
                       Arg<Optional<MemRefRankOf<[I8, F32], [1]>>, "",
                           [MemRead]>:$table,
                       Optional<Tile_Of<I1>>:$mask, Tile_Halves:$zero,
                       Tile_Halves:$scale, Tile_Halves:$shift,
                       Partita_Encoding:$encoding,
                       DefaultValuedAttr<I64Attr, "0">:$interleave,
                       Tile_Run:$run);
  let results = (outs Tile_Of<AnyTypeOf<[F16, BF16, F32]>>:$result);
  let assemblyFormat = [{
    $buffer `[` $offsets `]` (`high` ` ` `(` $high^ `:` type($high) `)`)?
    (`table` ` ` `(` $table^ `:` type($table) `)`)? `as` custom<Encoding>($encoding)
    (`interleave` $interleave^)? (`if` $mask^)? (`run` $run^)?
    (`zero` ` ` `(` $zero^ `:` type($zero) `)`)?
    (`scale` ` ` `(` $scale^ `:` type($scale) `)`)?
    (`shift` ` ` `(` $shift^ `:` type($shift) `)`)?
    attr-dict `:` type($buffer) `,` type($offsets) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Codes getCodes() {
      return {getEncoding(), getBuffer(), getHigh(), getTable(),
              static_cast<int64_t>(getInterleave())};
    }
    static int64_t getLongestRun(const Codes &codes) {
      return codes.encoding.getCodesPerByte() *
             (codes.interleave ? codes.interleave : kMaxAccessBytes);
    }
    /// Whether such runs can give 16-bit floats.
    static bool canDecodePairs(const Encoding &encoding, int64_t run) {
      return encoding.isInteger() && run >= encoding.getCodesPerWord();
    }
  }];
}

def Tile_StoreOp : Tile_Op<"store", [Tile_MaskMatchesOffsets]> {
  let summary = "Writes a tile to a buffer, or adds it atomically";
  let description = [{
    The mask and the run are as for `tile.load`. Of the threads that hold copies
    of an element, one writes it.
  }];
  let arguments = (ins Tile_Any:$value,
                       Arg<Tile_Buffer, "", [MemWrite]>:$buffer,
                       Tile_Offsets:$offsets, Optional<Tile_Of<I1>>:$mask,
                       Tile_Run:$run, UnitAttr:$atomicAdd);
  let assemblyFormat = [{
    (`atomic_add` $atomicAdd^)? $value `,` $buffer `[` $offsets `]`
    (`if` $mask^)? (`run` $run^)? attr-dict
    `:` type($value) `,` type($buffer) `,` type($offsets)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "Reserves shared memory";
  let description = [{
    Elements are adjacent along `axis`. `tile-allocate-shared` assigns the byte
    `offset`, and `tile-swizzle` the rest: a stage is cut into lines of 128
    bytes, one word for each bank, and where bit `i` of a line's number is set,
    an element's place in the line is XORed with `swizzle[i]`. With `inPanels`,
    a stage is first cut along `axis`, into panels at most one line wide.

    A `gpu.barrier` must lie between a write and another thread's access.
  }];
  let arguments = (ins Tile_Axis:$axis, OptionalAttr<I64Attr>:$offset,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr,
                                                 "{}">:$swizzle,
                       UnitAttr:$inPanels);
  let results = (outs Res<Tile_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = "`along` $axis attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Returns how many elements are adjacent along the axis.
    int64_t getPanelWidth();

    /// Whether a `tile.warpgroup_dot` reads this memory.
    bool isReadByWarpgroups();
  }];
}

def Tile_FreeOp : Tile_Op<"free"> {
  let summary = "Waits for all threads, then gives up shared memory";
  let arguments = (ins Variadic<Tile_SharedType>:$shared);
  let assemblyFormat = "$shared attr-dict `:` qualified(type($shared))";
  let hasVerifier = 1;
}

def Tile_ReadOp : Tile_Op<"read"> {
  let summary = "Reads part of a stage of shared memory";
  let description = [{
    `row` and `column` are multiples of the result's sides. The read uses
    `ldmatrix` if the result is laid out as an operand of tensor cores.
  }];
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$shared, I32:$stage,
                       I32:$row, I32:$column);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = [{
    $shared `[` $stage `,` $row `,` $column `]` attr-dict
    `:` qualified(type($shared)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WriteOp : Tile_Op<"write"> {
  let summary = "Fills a stage of shared memory from registers";
  let arguments = (ins Tile_Any:$value,
                       Arg<Tile_SharedType, "", [MemWrite]>:$shared,
                       I32:$stage);
  let assemblyFormat = [{
    $value `,` $shared `[` $stage `]` attr-dict
    `:` type($value) `,` qualified(type($shared))
  }];
  let hasVerifier = 1;
}

def Tile_AsyncCopyOp : Tile_Op<"async_copy", [Tile_MaskMatchesOffsets]> {
  let summary = "Starts to fill a stage of shared memory from a buffer";
  let description = [{
    Does what `tile.load` and `tile.write` would, without registers. A run has
    4, 8 or 16 bytes. The data has arrived after a `tile.async_commit`, a
    `tile.async_wait` and a barrier.
  }];
  let arguments = (ins Arg<Tile_Buffer, "", [MemRead]>:$buffer,
                       Tile_Offsets:$offsets, Optional<Tile_Of<I1>>:$mask,
                       Tile_Run:$run,
                       Arg<Tile_SharedType, "", [MemWrite]>:$shared,
                       I32:$stage);
  let assemblyFormat = [{
    $buffer `[` $offsets `]` (`if` $mask^)? (`run` $run^)?
    `to` $shared `[` $stage `]` attr-dict
    `:` type($buffer) `,` type($offsets) `,` qualified(type($shared))
  }];
  let hasVerifier = 1;
}

def Tile_AsyncCommitOp : Tile_Op<"async_commit"> {
  let summary = "Makes a group of the copies started since the last one";
  let assemblyFormat = "attr-dict";
}

def Tile_AsyncWaitOp : Tile_Op<"async_wait"> {
  let summary = "Waits for all groups of copies but the latest `pending`";
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
}

//===----------------------------------------------------------------------===//
// Warpgroups, which only sm_90a has
//===----------------------------------------------------------------------===//

def Tile_WarpgroupDotOp : Tile_Op<"warpgroup_dot", [
    AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "Adds a product whose operands stay in shared memory";
  let description = [{
    Multiplies the first `depth` columns and rows of two stages of 16-bit floats.
    The left operand may instead be a tile, laid out as for `tile.dot`. Each warp
    holds 16 whole rows of the accumulator, and each four work together.

    A `tile.warpgroup_fence` and then a barrier must follow the writes of the
    stages. The op has finished reading them when it ends.
  }];
  let arguments = (ins
      Arg<AnyTypeOf<[Tile_Any, Tile_SharedType]>, "", [MemRead]>:$lhs,
      Arg<Tile_SharedType, "", [MemRead]>:$rhs, Tile_Of<F32>:$accumulator,
      Optional<I32>:$lhsStage, I32:$rhsStage,
      ConfinedAttr<I64Attr, [IntPositive]>:$depth);
  let results = (outs Tile_Of<F32>:$result);
  let assemblyFormat = [{
    $lhs (`[` $lhsStage^ `]`)? `,` $rhs `[` $rhsStage `]` `,` $accumulator
    `depth` $depth attr-dict
    `:` type($lhs) `,` qualified(type($rhs)) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The rows and the depth of one instruction.
    static constexpr int64_t kRows = 64, kDepth = 16;

    /// The hardware swizzles addresses, in a pattern that repeats after this.
    static constexpr int64_t kAlignmentBytes = 1024;

    /// Whether an accumulator may have this shape and layout.
    static bool canAccumulate(Type tile);

    /// Returns the one swizzle in which the hardware can read `alloc`'s panels.
    static SmallVector<int64_t> getSwizzle(AllocOp alloc);
  }];
}

def Tile_WarpgroupFenceOp : Tile_Op<"warpgroup_fence"> {
  let summary = "Shows what a thread wrote to shared memory to warpgroup dots";
  let assemblyFormat = "attr-dict";
}
