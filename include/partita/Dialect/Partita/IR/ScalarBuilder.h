//===- ScalarBuilder.h - Arithmetic on single elements --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SCALARBUILDER_H
#define PARTITA_DIALECT_PARTITA_IR_SCALARBUILDER_H

#include "mlir/IR/Builders.h"
#include "partita/Dialect/Partita/IR/PartitaAttrs.h"

namespace mlir::partita {

/// Builds the `arith` and `math` ops that kernels allow, which compute on no
/// float of 16 bits. No input makes a result undefined.
class ScalarBuilder {
public:
  ScalarBuilder(OpBuilder &builder, Location loc)
      : builder(builder), loc(loc) {}

  OpBuilder &getBuilder() { return builder; }

  template <typename OpTy, typename... Args>
  Value make(Args... args) {
    return builder.createOrFold<OpTy>(loc, args...);
  }
  Value constant(TypedAttr value);
  Value integer(Type type, int64_t value);

  /// `from` and `to` are tensors' element types, which have signs.
  Value cast(Value value, Type from, Type to);
  /// Makes an `f32` of a 16-bit float, and leaves any other value alone.
  Value widen(Value value);
  Value narrow(Value value, Type type);
  Value compare(Comparison comparison, Value lhs, Value rhs, bool isSigned);

protected:
  OpBuilder &builder;
  Location loc;

private:
  Value floatToInteger(Value value, Type to);
};

/// The arithmetic of `partita.gelu`, on an `f32` or an `f64`.
Value expandGelu(ScalarBuilder &b, Value x, bool withTanh);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_SCALARBUILDER_H
