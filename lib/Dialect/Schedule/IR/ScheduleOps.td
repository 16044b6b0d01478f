//===- ScheduleOps.td - Launches, copies and buffers ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_IR_SCHEDULEOPS_TD
#define PARTITA_LIB_DIALECT_SCHEDULE_IR_SCHEDULEOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"
include "partita/Dialect/Place/IR/PlaceAttrs.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Schedule_Dialect : Dialect {
  let name = "schedule";
  let cppNamespace = "::mlir::partita::schedule";
  let summary = "What runs when, and in which memory (internal)";
  let description = [{
    Fusion leaves `schedule.dispatch` ops on tensors. The schedule phase turns a
    function of those into a `schedule.func`: buffers, and steps on streams,
    which the runtime replays as they stand.
  }];
  let dependentDialects = ["::mlir::partita::PartitaDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Schedule_Type<string name, string typeMnemonic, string typeSummary>
    : TypeDef<Schedule_Dialect, name> {
  let mnemonic = typeMnemonic;
  let summary = typeSummary;
}

def Schedule_Buffer : Schedule_Type<"Buffer", "buffer", "bytes in memory">;
def Schedule_Event : Schedule_Type<"Event", "event", "a point in a stream">;

class Schedule_Op<string mnemonic, list<Trait> traits = []>
    : Op<Schedule_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Ops on tensors
//===----------------------------------------------------------------------===//

def Schedule_DispatchOp : Schedule_Op<"dispatch", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>, Partita_InMemory,
    Partita_TensorOp, Pure]> {
  let summary = "Runs a kernel on tensors";
  let description = [{
    The kernel's buffers are the inputs, the results, and an `i32` for each of
    `checks`, which it sets to fail the call with that message. The first results
    start as copies of the tensors in `into`. With `undoes`, the kernel puts back
    what a scatter has overwritten, and runs only in a call that fails a check.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Variadic<Partita_Tensor>:$inputs,
                       Variadic<Partita_Tensor>:$into,
                       DefaultValuedOptionalAttr<StrArrayAttr, "{}">:$checks,
                       UnitAttr:$undoes);
  let results = (outs Variadic<Partita_Tensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` (`into` $into^ `:` type($into))?
    (`checks` $checks^)? attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

def Schedule_FrozenOp : Schedule_Op<"frozen",
    [AllTypesMatch<["input", "result"]>, Partita_InMemory, Partita_TensorOp,
     Pure]> {
  let summary = "Keeps a value that depends on frozen weights alone";
  let description = [{
    The input is computed once, before the first call.
  }];
  let arguments = (ins StaticShapeTensorOf<[Partita_Element]>:$input);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Schedule_AttentionPartsOp : Schedule_Op<"attention_parts",
    [AllElementTypesMatch<["query", "key", "value"]>, Partita_Product,
     Partita_TensorOp, Pure]> {
  let summary = "Attends to each of several stretches of the keys by itself";
  let description = [{
    Takes what `partita.attention` does, with a key head for each head, and
    gives `[batch, heads, parts, queries, width]`. A row holds the output for
    one stretch, its greatest score, and the sum of `exp(score - greatest)`.
    Whatever follows in the row is padding, and must not be read.
  }];
  let arguments = (ins 4DTensorOf<[Partita_Float]>:$query,
                       4DTensorOf<[Partita_Float]>:$key,
                       4DTensorOf<[Partita_Float]>:$value,
                       Optional<4DTensorOf<[I1, Partita_Float]>>:$mask,
                       F64Attr:$scale);
  let results = (outs TensorRankOf<[F32, F64], [5]>:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`mask` $mask^)? `scale` $scale attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

def Schedule_FuncOp : Schedule_Op<"func", [HasParent<"::mlir::ModuleOp">,
    IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "An entry point: its buffers, then its steps in order of issue";
  let arguments = (ins SymbolNameAttr:$sym_name, Partita_SymbolsAttr:$symbols);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      "$sym_name `symbols` $symbols attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Schedule_PrepareOp : Schedule_Op<"prepare",
    [HasParent<"FuncOp">, NoTerminator, NoRegionArguments, SingleBlock]> {
  let summary = "Steps that run to their end once, before the first call";
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

//===----------------------------------------------------------------------===//
// Library calls
//===----------------------------------------------------------------------===//

def Schedule_MatrixAttr : AttrDef<Schedule_Dialect, "Matrix"> {
  let mnemonic = "matrix";
  let summary = "A batch of matrices within one of a kernel's buffers";
  let description = [{
    `layout` is `[offset, batch stride, row stride, column stride]`, in elements.
  }];
  let parameters = (ins "unsigned":$buffer, "::mlir::partita::SizesAttr":$layout);
  let assemblyFormat = "`<` $buffer `at` custom<Layout>($layout) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    const Expr &getOffset() const { return getLayout().getValues()[0]; }
    const Expr &getBatchStride() const { return getLayout().getValues()[1]; }
    const Expr &getRowStride() const { return getLayout().getValues()[2]; }
    const Expr &getColumnStride() const { return getLayout().getValues()[3]; }
  }];
}

def Schedule_ProductOp : Schedule_Op<"product", [HasParent<"::mlir::ModuleOp">,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Lets a BLAS library stand in for a kernel";
  let description = [{
    Where `guard` is not zero, the runtime may have a library compute
    `alpha * lhs @ rhs + bias + addend`, with its ReLU or its tanh form of GELU,
    rounded once to the result's type. `extents` is `[batch, m, n, k]`, and all
    expressions are over the kernel's symbols.

    Either that is the kernel's `result`, or the kernel `finish` does the rest.
    It takes the listed buffers of the kernel, and then the dense product.

    ```mlir
    schedule.product @linear if (1) [1, 512, 768, 768] bf16 to bf16
        lhs <0 at [0, 0, 768, 1]> rhs <1 at [0, 0, 1, 768]>
        bias <2 at [0, 0, 0, 1]> finish @add_residual [3, 4]
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Partita_ExprAttr:$guard,
                       Partita_SizesAttr:$extents,
                       TypeAttrOf<Partita_Float>:$operand_type,
                       TypeAttrOf<Partita_Float>:$result_type,
                       Schedule_MatrixAttr:$lhs, Schedule_MatrixAttr:$rhs,
                       OptionalAttr<F64Attr>:$alpha,
                       OptionalAttr<Schedule_MatrixAttr>:$bias,
                       OptionalAttr<Schedule_MatrixAttr>:$addend,
                       UnitAttr:$relu, UnitAttr:$gelu,
                       OptionalAttr<Schedule_MatrixAttr>:$result,
                       OptionalAttr<FlatSymbolRefAttr>:$finish,
                       OptionalAttr<DenseI64ArrayAttr>:$finish_buffers);
  let assemblyFormat = [{
    $kernel `if` ` ` `(` custom<Expr>($guard) `)` custom<Exprs>($extents)
    $operand_type `to` $result_type `lhs` $lhs `rhs` $rhs (`alpha` $alpha^)?
    (`bias` $bias^)? (`addend` $addend^)? (`relu` $relu^)? (`gelu` $gelu^)?
    (`result` $result^)? (`finish` $finish^ $finish_buffers)? attr-dict
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

class Schedule_BufferOp<string mnemonic, string opSummary>
    : Schedule_Op<mnemonic, [HasParent<"FuncOp">]> {
  let summary = opSummary;
  let results = (outs Schedule_Buffer:$result);
}

def Schedule_PlacedTensor : TypeAttrOf<Type<And<[Partita_Tensor.predicate,
    CPred<"::mlir::partita::place::getPlacement($_self) != nullptr">]>,
    "placed tensor", "::mlir::RankedTensorType">>;

def Schedule_Shard
    : OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>>;

class Schedule_BoundaryOp<string mnemonic>
    : Schedule_BufferOp<mnemonic, "The caller's next " # mnemonic> {
  let description = [{
    With `position`, it is one device's part of that argument or result: a
    replica, or with `shard [dimension, index, count]` a block.
  }];
  let arguments = (ins Schedule_PlacedTensor:$tensor,
                       OptionalAttr<I64Attr>:$position, Schedule_Shard:$shard);
  let assemblyFormat =
      "(`position` $position^)? (`shard` $shard^)? attr-dict `:` $tensor";
}

def Schedule_InputOp : Schedule_BoundaryOp<"input">;
def Schedule_OutputOp : Schedule_BoundaryOp<"output">;

def Schedule_WeightOp
    : Schedule_BufferOp<"weight", "A weight or a global, bound by name"> {
  let description = [{
    With `shard [dimension, index, count]`, it is one block of the stored tensor.
  }];
  let arguments = (ins StrAttr:$name, Schedule_PlacedTensor:$tensor,
                       Schedule_Shard:$shard, UnitAttr:$global);
  let assemblyFormat =
      "(`global` $global^)? $name (`shard` $shard^)? attr-dict `:` $tensor";
}

def Schedule_ConstantOp
    : Schedule_BufferOp<"constant", "Data that is stored in the program"> {
  let arguments = (ins I64Attr:$device, ElementsAttr:$value);
  let assemblyFormat = "`on` $device attr-dict $value";
}

def Schedule_TemporaryOp
    : Schedule_BufferOp<"temporary", "A part of a device's arena"> {
  let description = [{
    The memory plan gives the offset.
  }];
  let arguments = (ins I64Attr:$device, Partita_ExprAttr:$bytes,
                       OptionalAttr<Partita_ExprAttr>:$offset);
  let assemblyFormat = [{
    `on` $device `bytes` `(` custom<Expr>($bytes) `)`
    (`at` `(` custom<Expr>($offset)^ `)`)? attr-dict
  }];
}

def Schedule_PersistentOp
    : Schedule_BufferOp<"persistent", "Prepared once, and read by every call"> {
  let description = [{
    In any two programs, equal keys mean the same bytes from the same weights.
  }];
  let arguments = (ins I64Attr:$device, I64Attr:$bytes,
                       OptionalAttr<StrAttr>:$key);
  let assemblyFormat =
      "`on` $device `bytes` `(` $bytes `)` (`key` $key^)? attr-dict";
}

def Schedule_StatusOp
    : Schedule_BufferOp<"status", "An i32 that a kernel sets to fail the call"> {
  let arguments = (ins I64Attr:$device, StrAttr:$message);
  let assemblyFormat = "`on` $device $message attr-dict";
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

def Schedule_StepOp : OpInterface<"StepOp"> {
  let cppNamespace = "::mlir::partita::schedule";
  let description = [{
    Work on a stream of a device. The steps of one stream run in order.
  }];
  let methods = [
    InterfaceMethod<"", "uint64_t", "getDevice">,
    InterfaceMethod<"", "uint64_t", "getStream">,
    InterfaceMethod<"The buffers that are only read", "::mlir::ValueRange",
                    "getReadBuffers", (ins), "", [{ return {}; }]>,
    InterfaceMethod<"The buffers that are written", "::mlir::ValueRange",
                    "getWrittenBuffers", (ins), "", [{ return {}; }]>
  ];
}

class Schedule_Step<string mnemonic, dag own, string format,
                    list<Trait> traits = []>
    : Schedule_Op<mnemonic,
                  traits # [ParentOneOf<["FuncOp", "PrepareOp"]>,
                            Schedule_StepOp]> {
  let arguments = !con((ins I64Attr:$device, I64Attr:$stream), own);
  let assemblyFormat = format # " `on` $device `stream` $stream attr-dict";
}

def Schedule_LaunchOp : Schedule_Step<"launch",
    (ins FlatSymbolRefAttr:$kernel, Variadic<Schedule_Buffer>:$reads,
         Variadic<Schedule_Buffer>:$writes),
    "$kernel `(` $reads `)` `writes` `(` $writes `)`",
    [AttrSizedOperandSegments,
     DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel on buffers of the step's device";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getReads(); }
    ValueRange getWrittenBuffers() { return getWrites(); }
  }];
}

def Schedule_CopyOp : Schedule_Step<"copy",
    (ins Schedule_Buffer:$source, Schedule_Buffer:$destination,
         Partita_ExprAttr:$bytes),
    "$source `to` $destination `bytes` `(` custom<Expr>($bytes) `)`"> {
  let summary = "Copies the first bytes of a buffer, on any device, to another";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getOperands().take_front(); }
    ValueRange getWrittenBuffers() { return getOperands().take_back(); }
  }];
}

def Schedule_CollectiveOp : Schedule_Step<"collective",
    (ins Place_CollectiveKind:$kind, StrAttr:$axis, UnitAttr:$spans_processes,
         I64Attr:$rank, I64Attr:$ranks, TypeAttr:$element,
         Partita_SizesAttr:$counts, OptionalAttr<FlatSymbolRefAttr>:$kernel,
         Optional<Schedule_Buffer>:$input, Variadic<Schedule_Buffer>:$writes),
    [{$kind `over` $axis (`processes` $spans_processes^)? `rank` $rank
      `of` $ranks ($kernel^)? `(` $input `)` `writes` `(` $writes `)`
      `counts` custom<Exprs>($counts) `of` $element}],
    [AttrSizedOperandSegments]> {
  let summary = "One device's part in a collective along an axis";
  let description = [{
    The parts of all ranks stand together, in order. Each writes its output and,
    in a reduction, scratch space for the parts that `kernel` sums. The count is
    the elements of the smaller of a rank's input and output.

    Among `processes`, this one has a single part with no input. It sums the
    buffers that it writes in place, and has a count for each.
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getODSOperands(0); }
    ValueRange getWrittenBuffers() { return getWrites(); }
    /// The parts of all ranks.
    std::vector<CollectiveOp> getParts();
  }];
}

def Schedule_RecordOp : Schedule_Step<"record", (ins), ""> {
  let summary = "Marks a point in a stream";
  let results = (outs Schedule_Event:$result);
}

def Schedule_WaitOp : Schedule_Step<"wait", (ins Schedule_Event:$event),
                                    "$event"> {
  let summary = "Holds a stream until another reaches a point";
}

#endif // PARTITA_LIB_DIALECT_SCHEDULE_IR_SCHEDULEOPS_TD
