//===- SourceOps.td - Ops with no tensor operand --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SOURCEOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_SOURCEOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"

// A tensor whose elements follow from their indices alone.
class Partita_GeneratorOp<string mnemonic, list<Trait> traits = []>
    : Partita_Op<mnemonic, traits # [Partita_BuildsElements, Partita_Shardable]> {
  let extraClassDeclaration =
      "ElementCost getElementCost() { return ElementCost::Cheap; }";
}

// A weight may be offloaded, which no other op's result may.
def Partita_WeightOp : Op<Partita_Dialect, "weight", [Pure, Partita_InMemory]> {
  let summary = "A named tensor that is bound when the program runs";
  let description = [{
    The name is the one in the model's state dict, which the device map covers.

    ```mlir
    %w = partita.weight "layers.0.weight" : tensor<64x32xf32>
    ```

    One that any function updates, or that has the attribute `partita.mutable`,
    is never frozen.
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Partita_GlobalOp
    : Op<Partita_Dialect, "global", [HasParent<"::mlir::ModuleOp">, Symbol]> {
  let summary = "A named tensor that keeps its value from call to call";
  let description = [{
    All functions of the module share it, and each session has its own. It starts
    as zeros, as the given value, or as the checkpoint's tensor of its name.

    ```mlir
    partita.global @"cache.0.keys" : tensor<1x2x64x8xf32>
    partita.global @count = dense<1> : tensor<i64>
    partita.global @"bn.running_mean" from_weights : tensor<8xf32>
    ```

    Its type or the device map places it, as for a weight, but it is never
    offloaded. If no key but the empty one covers it, it lives where it is used.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<Partita_Tensor>:$type,
                       OptionalAttr<ElementsAttr>:$value,
                       UnitAttr:$from_weights);
  let assemblyFormat = [{
    $sym_name (`from_weights` $from_weights^)? attr-dict
    `` custom<Initial>($value, $type)
  }];
  let hasVerifier = 1;
}

def Partita_ReadOp : Partita_Op<"read",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>, Partita_InMemory,
     Partita_Unshardable<"a global is split where it is declared">]> {
  let summary = "The value that a global has when the call starts";
  let description = [{
    ```mlir
    %old = partita.read @count : tensor<i64>
    partita.update %old with %new : tensor<i64>, tensor<i64>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$global);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "$global attr-dict `:` type($result)";
}

def Partita_ConstantOp : Partita_Op<"constant", [Partita_InMemory,
    Partita_Unshardable<"the program stores its elements as one tensor">]> {
  let summary = "A tensor whose elements are stored in the program";
  let description = [{
    One with a name is placed like a weight, if the device map covers that name.
    It is never offloaded.

    ```mlir
    %a = partita.constant "bias" dense<[1.0, 2.0]> : tensor<2xf32>
    %b = partita.constant dense<[1.0, 2.0]> : tensor<2xf32> on #place.on<gpu 1>
    ```
  }];
  let arguments = (ins ElementsAttr:$value, OptionalAttr<StrAttr>:$name);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = [{
    ($name^)? attr-dict $value `` custom<Placement>(ref($value), type($result))
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Partita_FullOp : Partita_GeneratorOp<"full"> {
  let summary = "A tensor with one value everywhere";
  let description = [{
    ```mlir
    %half = partita.full(0.5 : f32) : tensor<4x4xf32>
    ```
  }];
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "`(` $value `)` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Partita_IotaOp : Partita_GeneratorOp<"iota"> {
  let summary = "Each element's index along one dimension";
  let description = [{
    ```mlir
    %columns = partita.iota dim 1 : tensor<4x8xi64>
    ```
  }];
  let arguments = (ins I64Attr:$dim);
  let results = (outs Partita_IndexTensor:$result);
  let assemblyFormat = "`dim` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Partita_SizeOp : Partita_GeneratorOp<"size", [Partita_SizeConditions]> {
  let summary = "A tensor with the value of a size expression everywhere";
  let description = [{
    ```mlir
    %count = partita.size [batch * length] : tensor<i64>
    ```
  }];
  let arguments = (ins Partita_ExprAttr:$value);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat =
      "` ` `[` custom<Expr>($value) `]` attr-dict `:` type($result)";
}

def Partita_MaterializeOp : Partita_Op<"materialize",
    [SameOperandsAndResultElementType, Partita_AnyLayout,
     Partita_InferLike<"Input">, Partita_InMemory, Partita_Shardable]> {
  let summary = "Keeps a value in memory from here on";
  let description = [{
    Gives its operand. No op before it is fused or merged with one after it, so
    a backward pass reads what was saved for it, and recomputes the rest.

    ```mlir
    %saved = partita.materialize %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$input);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat =
      "$input attr-dict `:` custom<UniformTypes>(type($input), type($result))";
}

def Partita_UpdateOp : Op<Partita_Dialect, "update"> {
  let summary = "Writes a value back to an input, a weight or a global";
  let description = [{
    The target holds the value once the call ends; until then, every op sees what
    the target held at the start. A scatter into the target, or elementwise work
    on it, runs in place if nothing reads the target afterward.

    ```mlir
    partita.update %cache with %new : tensor<8xf32>, tensor<8xf32>
    ```
  }];
  let arguments = (ins Partita_Tensor:$target, Partita_Tensor:$value);
  let assemblyFormat =
      "$target `with` $value attr-dict `:` type($target) `,` type($value)";
  let hasVerifier = 1;
}

def Partita_RequireOp : Op<Partita_Dialect, "require"> {
  let summary = "Refuses calls whose sizes break a condition";
  let description = [{
    The condition is checked before anything runs.

    ```mlir
    partita.require 512 - length >= 0, "the sequence is longer than 512"
    ```
  }];
  let arguments = (ins Partita_ExprAttr:$slack, StrAttr:$message);
  let assemblyFormat = "custom<Condition>($slack) `,` $message attr-dict";
  let hasVerifier = 1;
}

#endif // PARTITA_DIALECT_PARTITA_IR_SOURCEOPS_TD
