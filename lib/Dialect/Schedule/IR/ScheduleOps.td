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
    The memory plan gives the offset. With `for_library`, only library calls use
    it. It then lies after all others, and a device without room for it runs
    their fallbacks.
  }];
  let arguments = (ins I64Attr:$device, Partita_ExprAttr:$bytes,
                       OptionalAttr<Partita_ExprAttr>:$offset,
                       UnitAttr:$for_library);
  let assemblyFormat = [{
    (`for_library` $for_library^)?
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
                  traits # [ParentOneOf<["FuncOp", "PrepareOp", "CollectiveOp"]>,
                            Schedule_StepOp]> {
  let arguments = !con((ins I64Attr:$device, I64Attr:$stream), own);
  let assemblyFormat = format # " `on` $device `stream` $stream attr-dict";
}

def Schedule_LaunchOp : Schedule_Step<"launch",
    (ins FlatSymbolRefAttr:$kernel, Variadic<Schedule_Buffer>:$reads,
         Variadic<Schedule_Buffer>:$writes,
         OptionalAttr<Partita_SizesAttr>:$offsets, UnitAttr:$undoes),
    [{$kernel `(` $reads `)` (`at` custom<Exprs>($offsets)^)?
      `writes` `(` $writes `)`}],
    [AttrSizedOperandSegments,
     DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel on buffers of the step's device";
  let description = [{
    `offsets` has the bytes to skip in each buffer that is read. In the fallback
    of a collective, those may be on any device whose memory the kernel can
    read. With `undoes`, it runs only in a call that has failed a check.
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getReads(); }
    ValueRange getWrittenBuffers() { return getWrites(); }
  }];
}

def Schedule_LibraryCallOp : Schedule_Step<"library_call",
    (ins StrAttr:$routine, DictionaryAttr:$arguments, Partita_ExprAttr:$guard,
         OptionalAttr<FlatSymbolRefAttr>:$finish, FlatSymbolRefAttr:$kernel,
         Variadic<Schedule_Buffer>:$buffers,
         Variadic<Schedule_Buffer>:$finish_buffers,
         Variadic<Schedule_Buffer>:$reads, Variadic<Schedule_Buffer>:$writes,
         Variadic<Schedule_Buffer>:$scratch),
    [{$routine `(` $buffers `)` $arguments `if` ` ` `(` custom<Expr>($guard) `)`
      (`scratch` `(` $scratch^ `)`)? (`then` $finish^ `(` $finish_buffers `)`)?
      `else` $kernel `(` $reads `)` `writes` `(` $writes `)`}],
    [AttrSizedOperandSegments,
     DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Has a library do the work of a kernel";
  let description = [{
    Where `guard` is not zero, the runtime may call the routine, and then launch
    `finish` for what that cannot do. Otherwise, or if the library is missing or
    refuses, it launches `kernel`. The first two use only that kernel's buffers
    and `scratch`. An argument is a list of sizes, a float, an element type or a
    flag, and its meaning is up to the routine.

    ```mlir
    schedule.library_call "cublaslt.matmul"(%x, %w, %sum, %room) {...} if (1)
        scratch(%room, %sum) then @add_residual(%c, %y, %sum)
        else @linear(%x, %w, %c) writes(%y) on 0 stream 0
    ```
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getReads(); }
    ValueRange getWrittenBuffers() {
      return getOperands().take_back(getWrites().size() + getScratch().size());
    }
  }];
}

def Schedule_CopyOp : Schedule_Step<"copy",
    (ins Schedule_Buffer:$source, Schedule_Buffer:$destination,
         Partita_ExprAttr:$bytes, OptionalAttr<Partita_ExprAttr>:$source_offset,
         OptionalAttr<Partita_ExprAttr>:$destination_offset),
    [{$source (`at` `(` custom<Expr>($source_offset)^ `)`)?
      `to` $destination (`at` `(` custom<Expr>($destination_offset)^ `)`)?
      `bytes` `(` custom<Expr>($bytes) `)`}]> {
  let summary = "Copies bytes of a buffer, on any device, to another";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getOperands().take_front(); }
    ValueRange getWrittenBuffers() { return getOperands().take_back(); }
  }];
}

def Schedule_CollectiveOp : Schedule_Step<"collective",
    (ins Place_CollectiveKind:$kind, StrAttr:$axis, UnitAttr:$spans_processes,
         TypeAttr:$element, Partita_SizesAttr:$counts,
         Variadic<Schedule_Buffer>:$inputs, Variadic<Schedule_Buffer>:$writes),
    "", [AttrSizedOperandSegments, NoRegionArguments, NoTerminator,
         SingleBlock]> {
  let summary = "A collective along an axis, on one stream of each rank";
  let description = [{
    There is an input and an output on each rank's device, and `device` is the
    first of those. The count is the elements of the smaller of the two. Once a
    rank's stream has passed the step, its output is ready and its input may be
    overwritten. Unless a library such as NCCL carries it, the steps of
    `fallback` run, which must keep the same promise.

    Among `processes`, this one has no input and no fallback. It sums the buffers
    that it writes in place, and has a count for each.
  }];
  let regions = (region MaxSizedRegion<1>:$fallback);
  let assemblyFormat = [{
    $kind `over` $axis (`processes` $spans_processes^)? `` `(` $inputs `)`
    `writes` `(` $writes `)` `counts` custom<Exprs>($counts) `of` $element
    `on` $device `stream` $stream attr-dict (`else` $fallback^)?
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getInputs(); }
    ValueRange getWrittenBuffers() { return getWrites(); }
    /// The device of each rank in this process.
    SmallVector<uint64_t> getDevices();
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
