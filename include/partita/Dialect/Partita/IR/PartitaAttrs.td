//===- PartitaAttrs.td - The partita dialect and its attributes -----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_PARTITAATTRS_TD
#define PARTITA_DIALECT_PARTITA_IR_PARTITAATTRS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Partita_Dialect : Dialect {
  let name = "partita";
  let cppNamespace = "::mlir::partita";
  let summary = "Tensor programs with symbolic sizes";
  let description = [{
    Ops work on builtin tensors of `f16`, `bf16`, `f32`, `f64`, `i1`, `ui8`, and
    `i8` to `i64`, which are signed. Nothing broadcasts or changes its element
    type implicitly. Sums of 16-bit floats accumulate in `f32`.

    A function declares its size symbols, and each `?` in a type is an
    expression over them:

    ```mlir
    func.func @main(%x: tensor<?x4xf32, #partita.sizes<batch>>)
        attributes {partita.symbols = #partita.symbols<batch in [1, 64]>}
    ```
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::partita::place::PlaceDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let discardableAttrs = (ins "::mlir::partita::SymbolsAttr":$symbols);
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = [{
  private:
    // Each family of ops is compiled, and so registered, on its own.
    void addSourceOps();
    void addElementwiseOps();
    void addShapeOps();
    void addIndexOps();
    void addReductionOps();
    void addLayerOps();
    void addQuantizedOps();
    void addSortOps();
    void addGroupedOps();
    void addGeluOps();
    void addSolveOps();
    void addRandomOps();

  public:
  }];
}

class Partita_Attr<string name, string attrMnemonic>
    : AttrDef<Partita_Dialect, name> {
  let mnemonic = attrMnemonic;
  let hasCustomAssemblyFormat = 1;
}

def Partita_ExprAttr : Partita_Attr<"Expr", "expr"> {
  let summary = "An integer expression over size symbols";
  let description = [{
    Integers and symbols joined by `+`, `-`, `*`, `floordiv`, `ceildiv`, `mod`,
    `min(a, b)` and `max(a, b)`: `#partita.expr<197 * batch>`.
  }];
  let parameters = (ins "::mlir::partita::Expr":$value);
  let returnType = "::mlir::partita::Expr";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall =
      "::mlir::partita::ExprAttr::get($_builder.getContext(), $0)";
}

// Expressions own memory, which the context's allocator would never free.
def Partita_ExprList : AttrOrTypeParameter<
    "::llvm::SmallVector<::mlir::partita::Expr>", "expressions"> {
  let cppAccessorType = "::llvm::ArrayRef<::mlir::partita::Expr>";
}

def Partita_SizesAttr : Partita_Attr<"Sizes", "sizes"> {
  let summary = "A list of integer expressions";
  let description = [{
    In a tensor's encoding, gives each `?` of its shape in order:
    `tensor<?x12x?xf32, #partita.sizes<batch, length + 1>>`.
  }];
  let parameters = (ins Partita_ExprList:$values);
  let skipDefaultBuilders = 1;
  let builders = [
    AttrBuilder<(ins "::llvm::ArrayRef<::mlir::partita::Expr>":$values), [{
      return $_get($_ctxt, ::llvm::to_vector(values));
    }]>
  ];
  let returnType = "::llvm::ArrayRef<::mlir::partita::Expr>";
  let convertFromStorage = "$_self.getValues()";
  let constBuilderCall =
      "::mlir::partita::SizesAttr::get($_builder.getContext(), $0)";
}

def Partita_SymbolsAttr : Partita_Attr<"Symbols", "symbols"> {
  let summary = "Declares size symbols and their ranges";
  let description = [{
    `#partita.symbols<batch in [1, 64], length>`. Both ends are included, and a
    symbol without a range is any size from 0 up. A call with a value outside
    the range is refused.
  }];
  let parameters = (ins ArrayRefParameter<"StringAttr">:$names,
                        ArrayRefParameter<"int64_t">:$lowers,
                        ArrayRefParameter<"int64_t">:$uppers);
  let genVerifyDecl = 1;
}

def Partita_Combiner : I32EnumAttr<"Combiner", "how values are combined", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Prod", 1, "prod">,
    I32EnumAttrCase<"Max", 2, "max">,
    I32EnumAttrCase<"Min", 3, "min">]> {
  let cppNamespace = "::mlir::partita";
}

def Partita_AttentionOperand
    : I32EnumAttr<"AttentionOperand", "an operand of attention", [
    I32EnumAttrCase<"Query", 0, "query">,
    I32EnumAttrCase<"Key", 1, "key">,
    I32EnumAttrCase<"Value", 2, "value">,
    I32EnumAttrCase<"Mask", 3, "mask">]> {
  let cppNamespace = "::mlir::partita";
}

def Partita_Comparison : I32EnumAttr<"Comparison", "a comparison", [
    I32EnumAttrCase<"Eq", 0, "eq">,
    I32EnumAttrCase<"Ne", 1, "ne">,
    I32EnumAttrCase<"Lt", 2, "lt">,
    I32EnumAttrCase<"Le", 3, "le">,
    I32EnumAttrCase<"Gt", 4, "gt">,
    I32EnumAttrCase<"Ge", 5, "ge">]> {
  let cppNamespace = "::mlir::partita";
}

#endif // PARTITA_DIALECT_PARTITA_IR_PARTITAATTRS_TD
