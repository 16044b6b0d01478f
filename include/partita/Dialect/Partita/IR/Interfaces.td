//===- Interfaces.td - How an op describes itself -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_INTERFACES_TD
#define PARTITA_DIALECT_PARTITA_IR_INTERFACES_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class Partita_Interface<string name> : OpInterface<name> {
  let cppNamespace = "::mlir::partita";
}

class Partita_Trait<string name, code declarations = "", code definitions = "">
    : NativeOpTrait<name, [], declarations, definitions> {
  let cppNamespace = "::mlir::partita";
}

//===----------------------------------------------------------------------===//
// Types and sizes
//===----------------------------------------------------------------------===//

class Partita_ChecksResults<bit mayWiden, code definitions = "">
    : Partita_Trait<"ChecksResults", [{
  static constexpr bool kMayWiden = }] # !if(mayWiden, "true", "false") # [{;
  static bool isCompatibleReturnTypes(::mlir::TypeRange inferred,
                                      ::mlir::TypeRange actual) {
    return ::mlir::succeeded(::mlir::partita::checkResults(
        std::nullopt, getOperationName(), inferred, actual, kMayWiden));
  }
  static ::llvm::LogicalResult refineReturnTypes(
      ::mlir::MLIRContext *context, std::optional<::mlir::Location> location,
      ::mlir::ValueRange operands, ::mlir::DictionaryAttr attributes,
      ::mlir::OpaqueProperties properties, ::mlir::RegionRange regions,
      ::llvm::SmallVectorImpl<::mlir::Type> &actual) {
    ::llvm::SmallVector<::mlir::Type, 2> inferred;
    if (::mlir::failed(inferReturnTypes(context, location, operands, attributes,
                                        properties, regions, inferred)))
      return ::mlir::failure();
    return ::mlir::partita::checkResults(location, getOperationName(), inferred,
                                         actual, kMayWiden);
  }
}], definitions>;

// The op defines `inferReturnTypes` on its adaptor. That runs after its own
// verifier, and the results must then have the inferred sizes and elements.
// Their placements are free, since the place pipeline fills those in.
def Partita_InferTypes
    : TraitList<[InferTypeOpAdaptor, Partita_ChecksResults<0>]>;

// The same, but the result may also have its elements' accumulator type.
def Partita_InferTypesOrWider
    : TraitList<[InferTypeOpAdaptor, Partita_ChecksResults<1>]>;

// The result has the type of the operand whose getter is `get<operand>`.
class Partita_InferLike<string operand> : TraitList<[InferTypeOpAdaptor,
    Partita_ChecksResults<0, [{
  ::llvm::LogicalResult $cppClass::inferReturnTypes(
      ::mlir::MLIRContext *, std::optional<::mlir::Location>, Adaptor adaptor,
      ::llvm::SmallVectorImpl<::mlir::Type> &types) {
    types.push_back(adaptor.get}] # operand # [{().getType());
    return ::mlir::success();
  }
}]>]>;

def Partita_SizeConditionsOpInterface
    : Partita_Interface<"SizeConditionsOpInterface"> {
  let description = [{
    An op that only some sizes keep within its operands. The verifier rejects a
    condition that is provably false, and each call checks the undecided ones.
  }];
  let methods = [
    InterfaceMethod<"What the sizes must satisfy.",
      "::llvm::SmallVector<::mlir::partita::SizeCondition>",
      "getSizeConditions">
  ];
  let verifyWithRegions = 1;
  let verify = "return ::mlir::partita::verifySizeConditions($_op);";
}

def Partita_SizeConditions
    : DeclareOpInterfaceMethods<Partita_SizeConditionsOpInterface>;

//===----------------------------------------------------------------------===//
// Placement
//===----------------------------------------------------------------------===//

def Partita_ShardingRuleOpInterface
    : Partita_Interface<"ShardingRuleOpInterface"> {
  let description = [{
    Says along which dimensions an op falls into independent parts, each of
    which is the same op on smaller tensors. Tensor parallelism and microbatches
    both follow this rule.
  }];
  let methods = [
    InterfaceMethod<"The loops along which the op can be cut.",
      "::llvm::SmallVector<::mlir::partita::Factor>", "getFactors">,
    InterfaceMethod<"Why the op has no factors; empty if it may have some.",
      "::llvm::StringRef", "getUnshardableReason", (ins), "", "return {};">
  ];
}

def Partita_Shardable
    : DeclareOpInterfaceMethods<Partita_ShardingRuleOpInterface>;

// Each device of a mesh runs the whole op, and a remark gives `reason`.
class Partita_Unshardable<string reason> : TraitList<[
    Partita_ShardingRuleOpInterface, Partita_Trait<"Unshardable", [{
  ::llvm::SmallVector<::mlir::partita::Factor> getFactors() { return {}; }
  ::llvm::StringRef getUnshardableReason() { return "}] # reason # [{"; }
}]>]>;

def Partita_CostOpInterface : Partita_Interface<"CostOpInterface"> {
  let description = [{
    Tells the planner of device maps how much work an op is. Without it, an op
    takes one operation for each element that it gives, and reads its operands
    once.
  }];
  let methods = [
    InterfaceMethod<"The number of arithmetic operations.",
      "::mlir::partita::Expr", "countOperations">,
    InterfaceMethod<"The bytes that it reads of `source`, which an operand shows.",
      "::mlir::partita::Expr", "countBytesRead", (ins "::mlir::Value":$source),
      "", "return ::mlir::partita::getByteSize(source.getType());">
  ];
}

def Partita_Cost : DeclareOpInterfaceMethods<Partita_CostOpInterface>;

//===----------------------------------------------------------------------===//
// Lowering
//===----------------------------------------------------------------------===//

def Partita_DecomposableOpInterface
    : Partita_Interface<"DecomposableOpInterface"> {
  let description = [{
    An op that other ops can express. It stays whole through placement, and is
    replaced ahead of fusion.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds a value for each result, which is then cast to that result's
        element type. The new ops are decomposed in their turn.
      }],
      "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "::mlir::partita::TensorBuilder &":$b)>,
    InterfaceMethod<"Whether the op can stay as it is on this target.",
      "bool", "hasKernel",
      (ins "const ::mlir::partita::TargetKernels &":$target), "",
      "(void)target; return false;">
  ];
}

def Partita_Decomposable
    : DeclareOpInterfaceMethods<Partita_DecomposableOpInterface>;
def Partita_MayDecompose
    : DeclareOpInterfaceMethods<Partita_DecomposableOpInterface, ["hasKernel"]>;

def Partita_IndexingOpInterface : Partita_Interface<"IndexingOpInterface"> {
  let description = [{
    Says which elements of its operands an op reads at a point of its loops.
    The loops are the result's dimensions, and then those of any reduction.
    Fusion takes an op without this to read every element many times.
  }];
  let methods = [
    InterfaceMethod<"The element of `operand` that is read at `loops`.",
      "::mlir::partita::Access", "getAccess",
      (ins "::mlir::OpOperand &":$operand,
           "::llvm::ArrayRef<::mlir::partita::Expr>":$loops,
           "::mlir::partita::IndexSpace &":$space), "", [{
        (void)operand;
        (void)space;
        return ::mlir::partita::Access::at(loops);
      }]>,
    InterfaceMethod<"The loops over which the op combines elements, if any.",
      "std::optional<::mlir::partita::Reduction>", "getReduction", (ins), "",
      "return std::nullopt;">
  ];
}

def Partita_Indexing
    : DeclareOpInterfaceMethods<Partita_IndexingOpInterface, ["getAccess"]>;

def Partita_ElementOpInterface : Partita_Interface<"ElementOpInterface"> {
  let description = [{
    An op with one result, any element of which can be computed alone. It needs
    no kernel of its own, since fusion can write it into those of others.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds the element at `b.getIndex()`; for a reduction, one term of it.
      }],
      "::mlir::Value", "buildElement",
      (ins "::mlir::partita::ElementBuilder &":$b)>,
    InterfaceMethod<"How freely fusion may compute an element again.",
      "::mlir::partita::ElementCost", "getElementCost", (ins), "",
      "return ::mlir::partita::ElementCost::Costly;">
  ];
}

def Partita_BuildsElements
    : DeclareOpInterfaceMethods<Partita_ElementOpInterface>;

// The op defines `getAccess` and `buildElement`.
def Partita_Indexed : TraitList<[Partita_Indexing, Partita_BuildsElements]>;

// The same, and `getReduction`.
def Partita_Reducing : TraitList<[Partita_BuildsElements,
    DeclareOpInterfaceMethods<Partita_IndexingOpInterface,
                              ["getAccess", "getReduction"]>]>;

// Each element of the one result depends on the operands' elements at its own
// index. That settles indexing and sharding; the op defines `buildElement`.
def Partita_Pointwise : TraitList<[Partita_Trait<"Pointwise">,
    Partita_IndexingOpInterface, Partita_BuildsElements,
    Partita_ShardingRuleOpInterface]>;

def Partita_LayoutOpInterface : Partita_Interface<"LayoutOpInterface"> {
  let description = [{
    An op that can work on tensors whose dimension `dim` has been moved to the
    end, as the channels of an image are. Pointwise ops can without saying so;
    around any other, the tensors are transposed back.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds the result with `dim` last, or gives null and builds nothing.
        `moved` gives an operand in that layout.
      }],
      "::mlir::Value", "buildWithDimLast",
      (ins "::mlir::OpBuilder &":$builder, "int64_t":$dim,
           "::llvm::function_ref<::mlir::Value(::mlir::Value)>":$moved)>
  ];
}

def Partita_AnyLayout : DeclareOpInterfaceMethods<Partita_LayoutOpInterface>;

//===----------------------------------------------------------------------===//
// Kinds of ops
//===----------------------------------------------------------------------===//

// The result is in memory, and no kernel computes it.
def Partita_InMemory : Partita_Trait<"InMemory">;

// Each element of the result is a copy of one of an operand.
def Partita_MovesElements : Partita_Trait<"MovesElements">;

// The result shows all of the first operand, and is never smaller. So it is the
// operands that move between devices.
def Partita_View : Partita_Trait<"IsView">;

// The op has a kernel that sums products, and that can apply the ops after it
// to each element of its first result.
def Partita_Product : Partita_Trait<"IsProduct">;

#endif // PARTITA_DIALECT_PARTITA_IR_INTERFACES_TD
