//===- KernelOps.td - Kernels, ready for a back end -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_KERNELOPS_TD
#define PARTITA_LIB_DIALECT_KERNEL_IR_KERNELOPS_TD

include "Dialect/Kernel/IR/KernelBase.td"
include "partita/Dialect/Partita/IR/Encoding.td"

def Kernel_FuncOp : Kernel_Op<"func",
    [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "A kernel: flat buffers, size symbols, and one root op";
  let description = [{
    A buffer that is written overlaps no other. `kernel.uniform` ops may come
    ahead of the root.

    ```mlir
    kernel.func @twice(%x: memref<?xf32>, %y: memref<?xf32>) symbols <n> {
      kernel.map (%i < n) {
        %a = kernel.load %x[%i] : memref<?xf32>
        %b = arith.addf %a, %a : f32
        kernel.store %b, %y[%i] : memref<?xf32>
      }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Partita_SymbolsAttr:$symbols);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name `` custom<FuncBody>($symbols, $region) attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Block::BlockArgListType getBuffers() { return getBody()->getArguments(); }
    /// A group, or one of the ops that a member of a group ends in.
    Operation *getRoot() { return &getBody()->back(); }
    /// The blocks that each end in a root other than a group.
    SmallVector<Block *> getMembers();
  }];
}

def Kernel_GroupOp : Kernel_Op<"group", [HasParent<"FuncOp">, NoRegionArguments,
    NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs several kernels in one launch";
  let description = [{
    Each member is what a `kernel.func` may hold, but for another group. None
    touches a buffer that another writes, and products have a constant number
    of rows.

    ```mlir
    kernel.group { kernel.map (%i < 8) { ... } }, { kernel.map (%i < n) { ... } }
    ```
  }];
  let regions = (region VariadicRegion<SizedRegion<1>>:$members);
  let assemblyFormat = "attr-dict-with-keyword $members";
  let hasRegionVerifier = 1;
}

def Kernel_UniformOp : Kernel_Op<"uniform", [NoRegionArguments,
    ParentOneOf<["FuncOp", "GroupOp"]>, RecursiveMemoryEffects,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Computes a number that is the same at every point of the root";
  let description = [{
    The region is scalar code and `kernel.reduce` ops, and stores nothing. Each
    block of threads, or each task, computes it for itself, which for a short
    reduction costs less than a kernel would.

    ```mlir
    %sum = kernel.uniform {
      %total = kernel.reduce sum (%k < 64) { ... } : f32
      kernel.yield %total : f32
    } : f32
    ```
  }];
  let results = (outs AnyFloat:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict `:` type($result)";
  let hasRegionVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Roots and loops
//===----------------------------------------------------------------------===//

class Kernel_LoopOp<string mnemonic, list<Trait> traits>
    : Kernel_RegionOp<mnemonic, traits> {
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "custom<Loops>($extents, $region) attr-dict";
}

def Kernel_MapOp : Kernel_LoopOp<"map",
    [ParentOneOf<["FuncOp", "GroupOp", "RowsOp"]>]> {
  let summary = "Runs a scalar region at independent points";
  let description = [{
    There is at least one index, and the last moves fastest through memory. With
    `ordered`, points that store to one element do so in row-major order.
  }];
  let arguments = (ins Partita_SizesAttr:$extents, UnitAttr:$ordered);
}

def Kernel_RowsOp : Kernel_LoopOp<"rows", [Kernel_IsRoot]> {
  let summary = "Runs passes over each of many independent rows";
  let description = [{
    The region is scalar code for one row, among which stand `kernel.reduce`,
    `kernel.scan` and `kernel.map` ops; those hold scalar code alone. There is
    at least one index. No pass reads what another stores.

    ```mlir
    kernel.rows (%i < 8) {
      %sum = kernel.reduce sum (%k < 64) {
        %a = kernel.load %x[64 * %i + %k] : memref<?xf32>
        kernel.yield %a : f32
      } : f32
      kernel.store %sum, %y[%i] : memref<?xf32>
    }
    ```
  }];
}

def Kernel_ReduceOp : Kernel_RegionOp<"reduce",
    [ParentOneOf<["RowsOp", "UniformOp"]>]> {
  let summary = "Combines, in any order, what a region yields at each point";
  let description = [{
    There is at least one index. Integers are signed, and `max` and `min` keep
    NaN. No points give the identity, which may be infinite.
  }];
  let arguments = (ins Partita_Combiner:$combiner, Partita_SizesAttr:$extents);
  let results = (outs Kernel_Accumulator:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $combiner custom<Loops>($extents, $region) attr-dict `:` type($result)
  }];
}

def Kernel_ScanOp : Kernel_RegionOp<"scan", [HasParent<"RowsOp">]> {
  let summary = "Combines each element of a row with all before it";
  let description = [{
    `extents` is the row's length. `element(k)` yields an element, and
    `epilogue(k, prefix)` stores what the elements 0 to `k` combine to.
  }];
  let arguments = (ins Partita_Combiner:$combiner, Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$element, SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $combiner custom<Exprs>($extents) attr-dict
    `element` `` custom<ScalarRegion>($element)
    `epilogue` `` custom<ScalarRegion>($epilogue)
  }];
}

def Kernel_MatmulOp : Kernel_RegionOp<"matmul", [Kernel_IsRoot]> {
  let summary = "A batched matrix product with fused operands and epilogue";
  let description = [{
    `extents` is `[batch, m, n, k]`. `lhs(b, m, k)` and `rhs(b, k, n)` yield
    one type, which is a float, `i32` or `i64`, and store nothing.
    `epilogue(b, m, n, sum)` stores the results; the sum of 16-bit floats is
    `f32`. No region may be evaluated outside the extents.

    `rhs_panel = P` promises that `rhs` is one load at
    `(n floordiv P) * k_extent * P + k * P + n mod P` in each matrix of a
    buffer that is padded with zeros to whole panels.
  }];
  let arguments = (ins Partita_SizesAttr:$extents,
                       OptionalAttr<I64Attr>:$rhs_panel);
  let regions = (region SizedRegion<1>:$lhs, SizedRegion<1>:$rhs,
                        SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict
    `lhs` `` custom<ScalarRegion>($lhs) `rhs` `` custom<ScalarRegion>($rhs)
    `epilogue` `` custom<ScalarRegion>($epilogue)
  }];
  let extraClassDeclaration = [{
    const Expr &getBatch() { return getExtents()[0]; }
    const Expr &getM() { return getExtents()[1]; }
    const Expr &getN() { return getExtents()[2]; }
    const Expr &getK() { return getExtents()[3]; }
    Type getOperandType() { return getYieldedValue(getLhs()).getType(); }
  }];
}

def Kernel_AttentionOp : Kernel_RegionOp<"attention", [Kernel_IsRoot]> {
  let summary = "Two products with a softmax between them";
  let description = [{
    `extents` is `[batch, heads, queries, keys, head size, value size]`, of
    which the last two are constants.

    `query(b, h, i, d)`, `key(b, h, j, d)` and `value(b, h, j, e)` yield one
    float type. `score(b, h, i, j, dot)` scales and masks a product, with minus
    infinity to hide it. `epilogue(b, h, i, e, output)` stores the results, which
    are zero for a query that sees nothing. `dot` and `output` are at least
    `f32`. Only the epilogue stores, and `statistics(b, h, i, greatest, total)`,
    which gets a query's greatest score and the sum of `exp(score - greatest)`.
    That sum is zero for a query that sees nothing.

    Blocks that `score` is sure to hide are not computed; see `Visibility`.
    Without `value`, the value size is 1, and `output` is the logarithm of the
    softmax's divisor.
  }];
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$query, SizedRegion<1>:$key,
                        MaxSizedRegion<1>:$value, SizedRegion<1>:$score,
                        SizedRegion<1>:$epilogue,
                        MaxSizedRegion<1>:$statistics);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict
    `query` `` custom<ScalarRegion>($query) `key` `` custom<ScalarRegion>($key)
    (`value` `` custom<ScalarRegion>($value)^)?
    `score` `` custom<ScalarRegion>($score)
    `epilogue` `` custom<ScalarRegion>($epilogue)
    (`statistics` `` custom<ScalarRegion>($statistics)^)?
  }];
  let extraClassDeclaration = [{
    const Expr &getBatch() { return getExtents()[0]; }
    const Expr &getHeads() { return getExtents()[1]; }
    const Expr &getQueries() { return getExtents()[2]; }
    const Expr &getKeys() { return getExtents()[3]; }
    int64_t getHeadSize() { return *getExtents()[4].getConstant(); }
    int64_t getValueSize() { return *getExtents()[5].getConstant(); }
    Type getOperandType() { return getYieldedValue(getQuery()).getType(); }
    bool hasValues() { return !getValue().empty(); }
  }];
}

def Kernel_ChainOp : Kernel_RegionOp<"chain", [Kernel_IsRoot]> {
  let summary = "A product whose left operand is a function of other products";
  let description = [{
    Computes `(weight(lhs @ rhs^T) * gate(gate_lhs @ gate_rhs^T)) @ value`
    without storing what is between the parentheses. The gate may be left out.
    `extents` is `[batch, heads, rows, columns, depth, width, gate depth]`, of
    which the last three are constants.

    `lhs(b, h, i, d)`, `rhs(b, h, j, d)`, `value(b, h, j, e)` and the gate's
    operands yield one float type. `weight(b, h, i, j, dot)` and `gate` take and
    yield at least `f32`. `epilogue(b, h, i, e, sum)` stores the results.

    Blocks are skipped as in attention if the weight is `exp(score - shift)`.
  }];
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$lhs, SizedRegion<1>:$rhs,
                        SizedRegion<1>:$weight, SizedRegion<1>:$value,
                        SizedRegion<1>:$epilogue, MaxSizedRegion<1>:$gate_lhs,
                        MaxSizedRegion<1>:$gate_rhs, MaxSizedRegion<1>:$gate);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict
    `lhs` `` custom<ScalarRegion>($lhs) `rhs` `` custom<ScalarRegion>($rhs)
    `weight` `` custom<ScalarRegion>($weight)
    (`gate_lhs` `` custom<ScalarRegion>($gate_lhs)^
     `gate_rhs` `` custom<ScalarRegion>($gate_rhs)
     `gate` `` custom<ScalarRegion>($gate))?
    `value` `` custom<ScalarRegion>($value)
    `epilogue` `` custom<ScalarRegion>($epilogue)
  }];
  let extraClassDeclaration = [{
    const Expr &getBatch() { return getExtents()[0]; }
    const Expr &getHeads() { return getExtents()[1]; }
    const Expr &getRows() { return getExtents()[2]; }
    const Expr &getColumns() { return getExtents()[3]; }
    int64_t getDepth() { return *getExtents()[4].getConstant(); }
    int64_t getWidth() { return *getExtents()[5].getConstant(); }
    int64_t getGateDepth() { return *getExtents()[6].getConstant(); }
    Type getOperandType() { return getYieldedValue(getLhs()).getType(); }
    bool isGated() { return !getGate().empty(); }
  }];
}

def Kernel_SortOp : Kernel_RegionOp<"sort", [Kernel_IsRoot]> {
  let summary = "Finds the least keys of each row, in order";
  let description = [{
    `extents` is `[rows, length, count]`, and `count` is at most `length`.
    `key(r, j)` yields a signed `i32` or `i64`. `epilogue(r, i, position)` gets,
    as an `i64`, the `j` of the key that comes `i`-th; equal keys keep their
    order. Only the host has this kernel.
  }];
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$key, SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict `key` `` custom<ScalarRegion>($key)
    `epilogue` `` custom<ScalarRegion>($epilogue)
  }];
  let extraClassDeclaration = [{
    const Expr &getRows() { return getExtents()[0]; }
    const Expr &getLength() { return getExtents()[1]; }
    const Expr &getCount() { return getExtents()[2]; }
  }];
}

def Kernel_RecurrenceOp : Kernel_RegionOp<"recurrence", [Kernel_IsRoot]> {
  let summary = "Steps that each sum a term for every step before them";
  let description = [{
    `extents` is `[batch, columns, length]`. For each `i` in turn, the floats that
    `term(b, c, i, k)` yields for all `k < i` are summed, and
    `epilogue(b, c, i, sum)` stores. A term may load what an earlier step has
    stored for the same `b` and `c`.
  }];
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$term, SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict `term` `` custom<ScalarRegion>($term)
    `epilogue` `` custom<ScalarRegion>($epilogue)
  }];
  let extraClassDeclaration = [{
    const Expr &getBatch() { return getExtents()[0]; }
    const Expr &getColumns() { return getExtents()[1]; }
    const Expr &getLength() { return getExtents()[2]; }
  }];
}

def Kernel_YieldOp : Kernel_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region";
  let arguments = (ins Optional<AnyType>:$value);
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, Value()); }]>];
  let assemblyFormat = "($value^ `:` type($value))? attr-dict";
}

//===----------------------------------------------------------------------===//
// Scalar ops
//===----------------------------------------------------------------------===//

def Kernel_TanhGeluOp
    : Kernel_Op<"tanh_gelu", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "GELU in its form with tanh, which a library's product can apply";
  let arguments = (ins AnyTypeOf<[F32, F64]>:$input);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

// In `expr`, variable `i` stands for `indices[i]`. An operand is a region's
// index or, in a gather, a value that was computed from data.
class Kernel_IndexedOp<string mnemonic, list<Trait> traits>
    : Kernel_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

def Kernel_IndexOp : Kernel_IndexedOp<"index", [Pure]> {
  let summary = "The value of an expression over indices and size symbols";
  let arguments = (ins Partita_ExprAttr:$expr, Variadic<Index>:$indices);
  let results = (outs Index:$result);
  let assemblyFormat = "custom<Subscript>($expr, $indices) attr-dict";
}

def Kernel_LoadOp : Kernel_IndexedOp<"load", [AttrSizedOperandSegments,
    TypesMatchWith<"result is an element of the buffer", "buffer", "result",
                   "::llvm::cast<MemRefType>($_self).getElementType()">]> {
  let summary = "Reads an element; gives zero, and reads nothing, if masked off";
  let arguments = (ins Arg<Kernel_Buffer, "", [MemRead]>:$buffer,
                       Partita_ExprAttr:$expr, Variadic<Index>:$indices,
                       Optional<I1>:$mask);
  let results = (outs Kernel_Element:$result);
  let assemblyFormat = [{
    $buffer `` custom<Subscript>($expr, $indices) (`if` $mask^)? attr-dict
    `:` type($buffer)
  }];
}

def Kernel_Bytes : MemRefRankOf<[I8], [1]>;

def Kernel_DecodeOp : Kernel_IndexedOp<"decode", [AttrSizedOperandSegments]> {
  let summary = "Reads a code, and gives its entry less the bias";
  let description = [{
    The subscript counts codes, which are stored as for `partita.decode`.
    `interleave` is the bytes of a row's turn. If masked off, the op reads no
    code and gives any entry.

    ```mlir
    %entry = kernel.decode %codes[64 * %n + %k] table (%book : memref<?xf32>)
        as <table 4> : memref<?xi8>
    ```
  }];
  let arguments = (ins Arg<Kernel_Bytes, "", [MemRead]>:$buffer,
                       Partita_ExprAttr:$expr, Variadic<Index>:$indices,
                       Arg<Optional<Kernel_Bytes>, "", [MemRead]>:$high,
                       Arg<Optional<MemRefRankOf<[I8, F32], [1]>>, "",
                           [MemRead]>:$table,
                       Optional<I1>:$mask, Partita_Encoding:$encoding,
                       DefaultValuedAttr<I64Attr, "0">:$interleave);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $buffer `` custom<Subscript>($expr, $indices)
    (`high` ` ` `(` $high^ `:` type($high) `)`)?
    (`table` ` ` `(` $table^ `:` type($table) `)`)? `as` custom<Encoding>($encoding)
    (`interleave` $interleave^)? (`if` $mask^)? attr-dict `:` type($buffer)
  }];
  let extraClassDeclaration = [{
    Codes getCodes() {
      return {getEncoding(), getBuffer(), getHigh(), getTable(),
              static_cast<int64_t>(getInterleave())};
    }
    /// The subscript of the code's high bits, in fields of their size.
    Expr getHighExpr();
  }];
}

def Kernel_StoreOp : Kernel_IndexedOp<"store", [AttrSizedOperandSegments,
    TypesMatchWith<"value is an element of the buffer", "buffer", "value",
                   "::llvm::cast<MemRefType>($_self).getElementType()">]> {
  let summary = "Writes an element, unless masked off";
  let description = [{
    Several points may write one element, as a scatter or the report of a bad
    index does; any of their values may stay. With `accumulate`, each is added
    atomically; the element then has 32 or 64 bits.
  }];
  let arguments = (ins Kernel_Element:$value,
                       Arg<Kernel_Buffer, "", [MemWrite]>:$buffer,
                       Partita_ExprAttr:$expr, Variadic<Index>:$indices,
                       Optional<I1>:$mask, UnitAttr:$accumulate);
  let assemblyFormat = [{
    (`accumulate` $accumulate^)? $value `,` $buffer
    `` custom<Subscript>($expr, $indices) (`if` $mask^)? attr-dict
    `:` type($buffer)
  }];
}

//===----------------------------------------------------------------------===//
// What a back end makes
//===----------------------------------------------------------------------===//

def Kernel_BinaryOp : Kernel_Op<"binary", [Symbol]> {
  let summary = "Code for a target";
  let description = [{
    `code` is a shared object for the host, or PTX, for which `cubin` may hold
    the assembled form. `features` lists the CPU features that a shared object
    needs, as LLVM names them.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$chip, StrAttr:$code,
                       OptionalAttr<StrAttr>:$cubin,
                       OptionalAttr<StrArrayAttr>:$features);
  let assemblyFormat = "$sym_name `for` $chip attr-dict $code";
}

def Kernel_EntryOp : Kernel_Op<"entry", [NoTerminator, SingleBlock, Symbol]> {
  let summary = "How to launch a compiled kernel";
  let description = [{
    Takes the place and the name of a `kernel.func`. The first variant whose
    guard is not zero is launched.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Partita_SymbolsAttr:$symbols);
  let regions = (region SizedRegion<1>:$region);
  let builders = [OpBuilder<(ins "FuncOp":$source)>];
  let assemblyFormat = "$sym_name `symbols` $symbols attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Kernel_VariantOp : Kernel_Op<"variant", [HasParent<"EntryOp">]> {
  let summary = "One function in a binary, and its launch sizes";
  let description = [{
    `grid` is x, y and z; on the host, x counts tasks. `block` is the threads in
    x, y and z. `scratch` is the bytes of shared memory, or on the host those of
    each worker's scratch space. `binary` may be unset until that exists.
  }];
  let arguments = (ins StrAttr:$function, Partita_ExprAttr:$guard,
                       Partita_SizesAttr:$grid, DenseI64ArrayAttr:$block,
                       Partita_ExprAttr:$scratch,
                       OptionalAttr<FlatSymbolRefAttr>:$binary);
  let assemblyFormat = [{
    $function (`in` $binary^)? `if` `(` custom<Expr>($guard) `)`
    `grid` custom<Exprs>($grid) `block` $block
    `scratch` `(` custom<Expr>($scratch) `)` attr-dict
  }];
  let hasVerifier = 1;
}

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_KERNELOPS_TD
