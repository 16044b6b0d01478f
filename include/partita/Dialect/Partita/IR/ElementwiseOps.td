//===- ElementwiseOps.td - Ops on single elements -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_ELEMENTWISEOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_ELEMENTWISEOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

// How freely fusion may compute an element again.
defvar Partita_Cheap = "ElementCost::Cheap";
defvar Partita_Costly = "ElementCost::Costly";
defvar Partita_CheapOnIntegers = [{
  getType().getElementType().isInteger() ? ElementCost::Cheap
                                         : ElementCost::Costly
}];

class Partita_ElementwiseOp<string mnemonic, list<Trait> traits, code cost>
    : Partita_Op<mnemonic, [Partita_Pointwise] # traits> {
  let extraClassDeclaration =
      "ElementCost getElementCost() { return " # cost # "; }";
}

// One type is written if all are the same, and a function type otherwise.
class Partita_UniformOp<string mnemonic, string operand, string opSummary,
                        code cost>
    : Partita_ElementwiseOp<mnemonic, [SameOperandsAndResultElementType,
                                       Partita_InferLike<operand>], cost> {
  let summary = opSummary;
}

class Partita_UnaryOp<string mnemonic, Type element, string opSummary,
                      code cost = Partita_Costly>
    : Partita_UniformOp<mnemonic, "Input", opSummary, cost> {
  let arguments = (ins RankedTensorOf<[element]>:$input);
  let results = (outs RankedTensorOf<[element]>:$result);
  let assemblyFormat = [{
    $input attr-dict `:` custom<UniformTypes>(type($input), type($result))
  }];
}

class Partita_BinaryOp<string mnemonic, Type element, string opSummary,
                       code cost = Partita_Costly>
    : Partita_UniformOp<mnemonic, "Lhs", opSummary, cost> {
  let arguments = (ins RankedTensorOf<[element]>:$lhs,
                       RankedTensorOf<[element]>:$rhs);
  let results = (outs RankedTensorOf<[element]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs attr-dict `:`
    custom<UniformTypes>(type($lhs), type($rhs), type($result))
  }];
}

// An element is what the op `scalar` of the `math` dialect gives.
class Partita_MathOp<string mnemonic, string opSummary,
                     string scalar = !toupper(!substr(mnemonic, 0, 1)) #
                                     !substr(mnemonic, 1) # "Op">
    : Partita_UnaryOp<mnemonic, Partita_Float, opSummary> {
  let extraClassDefinition = [{
    Value $cppClass::buildElement(ElementBuilder &b) {
      return b.mapFloats<math::}] # scalar # [{>();
    }
  }];
}

def Partita_NegOp : Partita_UnaryOp<"neg", Partita_Number, "Negation",
    Partita_Cheap>;
def Partita_AbsOp : Partita_UnaryOp<"abs", Partita_Number, "Absolute value",
    Partita_CheapOnIntegers>;
def Partita_NotOp : Partita_UnaryOp<"not", Partita_Bits, "Inverts every bit",
    Partita_Cheap>;

def Partita_ExpOp : Partita_MathOp<"exp", "e to the power of x">;
def Partita_Expm1Op : Partita_MathOp<"expm1", "exp(x) - 1, accurate near 0",
    "ExpM1Op">;
def Partita_LogOp : Partita_MathOp<"log", "Natural logarithm">;
def Partita_Log2Op : Partita_MathOp<"log2", "Logarithm to base 2">;
def Partita_Log1pOp : Partita_MathOp<"log1p", "log(1 + x), accurate near 0">;
def Partita_SqrtOp : Partita_MathOp<"sqrt", "Square root">;
def Partita_RsqrtOp : Partita_MathOp<"rsqrt", "Reciprocal of the square root">;
def Partita_SinOp : Partita_MathOp<"sin", "Sine">;
def Partita_CosOp : Partita_MathOp<"cos", "Cosine">;
def Partita_TanOp : Partita_MathOp<"tan", "Tangent">;
def Partita_AsinOp : Partita_MathOp<"asin", "Inverse sine">;
def Partita_AcosOp : Partita_MathOp<"acos", "Inverse cosine">;
def Partita_AtanOp : Partita_MathOp<"atan", "Inverse tangent">;
def Partita_SinhOp : Partita_MathOp<"sinh", "Hyperbolic sine">;
def Partita_CoshOp : Partita_MathOp<"cosh", "Hyperbolic cosine">;
def Partita_TanhOp : Partita_MathOp<"tanh", "Hyperbolic tangent">;
def Partita_AsinhOp : Partita_MathOp<"asinh", "Inverse hyperbolic sine">;
def Partita_AcoshOp : Partita_MathOp<"acosh", "Inverse hyperbolic cosine">;
def Partita_AtanhOp : Partita_MathOp<"atanh", "Inverse hyperbolic tangent">;
def Partita_ErfOp : Partita_MathOp<"erf", "Error function">;
def Partita_ErfcOp : Partita_MathOp<"erfc", "1 - erf(x), accurate for large x">;
def Partita_FloorOp : Partita_MathOp<"floor", "Rounds down">;
def Partita_CeilOp : Partita_MathOp<"ceil", "Rounds up">;
def Partita_TruncOp : Partita_MathOp<"trunc", "Rounds toward zero">;
def Partita_RoundOp : Partita_MathOp<"round", "Rounds, with ties to even",
    "RoundEvenOp">;

def Partita_AddOp : Partita_BinaryOp<"add", Partita_Number,
    "Sum; integers wrap around", Partita_Cheap>;
def Partita_SubOp : Partita_BinaryOp<"sub", Partita_Number,
    "Difference; integers wrap around", Partita_Cheap>;
def Partita_MulOp : Partita_BinaryOp<"mul", Partita_Number,
    "Product; integers wrap around", Partita_Cheap> {
  let hasFolder = 1;
}
def Partita_DivOp : Partita_BinaryOp<"div", Partita_Number,
    "Quotient; integers round toward zero, and a zero divisor is an error"> {
  let hasFolder = 1;
}
def Partita_RemOp : Partita_BinaryOp<"rem", Partita_Number,
    "Remainder with the sign of the dividend, as C's fmod and %">;
def Partita_MaxOp : Partita_BinaryOp<"max", Partita_Element,
    "The greater operand, or NaN if either is", Partita_CheapOnIntegers>;
def Partita_MinOp : Partita_BinaryOp<"min", Partita_Element,
    "The lesser operand, or NaN if either is", Partita_CheapOnIntegers>;
def Partita_PowOp : Partita_BinaryOp<"pow", Partita_Float,
    "The left operand to the power of the right">;
def Partita_Atan2Op : Partita_BinaryOp<"atan2", Partita_Float,
    "The angle of the point (rhs, lhs)">;
def Partita_AndOp : Partita_BinaryOp<"and", Partita_Bits, "Bitwise and",
    Partita_Cheap>;
def Partita_OrOp : Partita_BinaryOp<"or", Partita_Bits, "Bitwise or",
    Partita_Cheap>;
def Partita_XorOp : Partita_BinaryOp<"xor", Partita_Bits,
    "Bitwise exclusive or", Partita_Cheap>;
def Partita_ShlOp : Partita_BinaryOp<"shl", Partita_Integer,
    "Shifts left; an amount out of range shifts every bit out",
    Partita_Cheap>;
def Partita_ShrOp : Partita_BinaryOp<"shr", Partita_Integer,
    "Shifts right, keeping the sign; an amount out of range shifts all out",
    Partita_Cheap>;

def Partita_CompareOp : Partita_ElementwiseOp<"compare",
    [SameOperandsElementType, Partita_InferTypes], Partita_Cheap> {
  let summary = "Compares elements; only `ne` holds for a NaN";
  let description = [{
    ```mlir
    %less = partita.compare lt %a, %b
        : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
    ```
  }];
  let arguments = (ins Partita_Comparison:$comparison, Partita_Tensor:$lhs,
                       Partita_Tensor:$rhs);
  let results = (outs Partita_BoolTensor:$result);
  let assemblyFormat = [{
    $comparison $lhs `,` $rhs attr-dict `:` functional-type(operands, results)
  }];
}

def Partita_SelectOp : Partita_ElementwiseOp<"select",
    [AllElementTypesMatch<["on_true", "on_false", "result"]>,
     Partita_InferLike<"OnTrue">], Partita_Cheap> {
  let summary = "Chooses each element from one of two tensors";
  let arguments = (ins Partita_BoolTensor:$condition, Partita_Tensor:$on_true,
                       Partita_Tensor:$on_false);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
}

def Partita_AssertOp : Partita_Op<"assert", [Partita_Pointwise,
    AllElementTypesMatch<["input", "result"]>, Partita_InferLike<"Input">]> {
  let summary = "Passes a tensor on, and fails the call where a condition fails";
  let description = [{
    Only the elements that the program needs are checked.

    ```mlir
    %y = partita.assert %positive, %x, "a weight is negative"
        : (tensor<4xi1>, tensor<4xf32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins Partita_BoolTensor:$condition, Partita_Tensor:$input,
                       StrAttr:$message);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = [{
    $condition `,` $input `,` $message attr-dict
    `:` functional-type(operands, results)
  }];
}

class Partita_ConversionOp<string mnemonic, Type tensor>
    : Partita_Op<mnemonic, [Partita_Pointwise]> {
  let arguments = (ins tensor:$input);
  let results = (outs tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let extraClassDeclaration = "ElementCost getElementCost();";
  let hasFolder = 1;
}

def Partita_CastOp : Partita_ConversionOp<"cast", Partita_Tensor> {
  let summary = "Converts elements to another type";
  let description = [{
    Floats round to nearest, or toward zero when they become integers. Integers
    wrap around. Whatever is not zero becomes true.
  }];
}

def Partita_BitcastOp : Partita_ConversionOp<"bitcast", Partita_NumberTensor> {
  let summary = "Reads each element's bits as another type of the same width";
  let hasVerifier = 1;
}

#endif // PARTITA_DIALECT_PARTITA_IR_ELEMENTWISEOPS_TD
