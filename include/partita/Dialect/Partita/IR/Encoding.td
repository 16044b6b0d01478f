//===- Encoding.td - How codes stand for numbers --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_ENCODING_TD
#define PARTITA_DIALECT_PARTITA_IR_ENCODING_TD

include "mlir/IR/OpBase.td"

def Partita_Encoding : Attr<
    CPred<"::mlir::partita::Encoding::from($_self).has_value()">,
    "an encoding of quantised numbers"> {
  let storageType = "::mlir::DictionaryAttr";
  let returnType = "::mlir::partita::Encoding";
  let convertFromStorage = "*::mlir::partita::Encoding::from($_self)";
  let constBuilderCall = "$0.toAttribute($_builder.getContext())";
}

#endif // PARTITA_DIALECT_PARTITA_IR_ENCODING_TD
