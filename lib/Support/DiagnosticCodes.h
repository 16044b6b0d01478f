//===- DiagnosticCodes.h - Tells diagnostics apart ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_SUPPORT_DIAGNOSTICCODES_H
#define PARTITA_LIB_SUPPORT_DIAGNOSTICCODES_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::partita {

/// Marks the diagnostics that callers act on, so that none reads their text.
enum class DiagnosticCode : unsigned {
  None,
  /// An option's name or value is wrong.
  BadOption,
  /// No device map keeps to the limits.
  DoesNotFit,
  /// A key of the device map names nothing in the program.
  UnknownKey,
};

inline void setCode(InFlightDiagnostic &diagnostic, DiagnosticCode code) {
  diagnostic.getUnderlyingDiagnostic()->getMetadata().emplace_back(
      llvm::to_underlying(code));
}

inline InFlightDiagnostic emitCodedError(Location loc, DiagnosticCode code) {
  InFlightDiagnostic error = mlir::emitError(loc);
  setCode(error, code);
  return error;
}

inline DiagnosticCode getCode(Diagnostic &diagnostic) {
  for (const DiagnosticArgument &mark : diagnostic.getMetadata())
    if (mark.getKind() == DiagnosticArgument::DiagnosticArgumentKind::Unsigned)
      return static_cast<DiagnosticCode>(mark.getAsUnsigned());
  return DiagnosticCode::None;
}

} // namespace mlir::partita

#endif // PARTITA_LIB_SUPPORT_DIAGNOSTICCODES_H
