//===- PartitaBase.td - What all partita ops share ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_PARTITABASE_TD
#define PARTITA_DIALECT_PARTITA_IR_PARTITABASE_TD

include "partita/Dialect/Partita/IR/Interfaces.td"
include "partita/Dialect/Partita/IR/PartitaAttrs.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Partita_Float : AnyTypeOf<[F16, BF16, F32, F64]>;
def Partita_Integer : AnyTypeOf<[I8, UI8, I16, I32, I64]>;
def Partita_Number : AnyTypeOf<[Partita_Float, Partita_Integer]>;
def Partita_Bits : AnyTypeOf<[I1, Partita_Integer]>;
// Floats of 8 bits are only stored, moved and converted.
def Partita_Element : AnyTypeOf<[I1, Partita_Number, F8E4M3FN, F8E5M2]>;

def Partita_Tensor : RankedTensorOf<[Partita_Element]>;
def Partita_FloatTensor : RankedTensorOf<[Partita_Float]>;
def Partita_NumberTensor : RankedTensorOf<[Partita_Number]>;
def Partita_BoolTensor : RankedTensorOf<[I1]>;
def Partita_IndexTensor : RankedTensorOf<[I32, I64]>;

// Every `?` has an expression, and all placed tensors are on one mesh.
def Partita_TensorOp : Partita_Trait<"TensorOp">;

// An op, of any dialect, that the pipelines take. It does not compile without a
// sharding rule: Partita_Pointwise, Partita_Shardable or Partita_Unshardable.
class Partita_CompiledOp<Dialect dialect, string mnemonic, list<Trait> traits>
    : Op<dialect, mnemonic,
         [Partita_TensorOp, Pure, Partita_ShardingRuleOpInterface] # traits>;

class Partita_Op<string mnemonic, list<Trait> traits>
    : Partita_CompiledOp<Partita_Dialect, mnemonic, traits>;

#endif // PARTITA_DIALECT_PARTITA_IR_PARTITABASE_TD
