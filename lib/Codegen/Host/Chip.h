//===- Chip.h - The CPU that code is generated for --------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CODEGEN_HOST_CHIP_H
#define PARTITA_LIB_CODEGEN_HOST_CHIP_H

#include "llvm/Support/Error.h"

#include <memory>
#include <string>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace mlir::partita::host {

/// A CPU of the compiler's own architecture.
struct Chip {
  /// Looks up "native" or one of LLVM's CPU names.
  static llvm::Expected<Chip> get(llvm::StringRef name);

  /// A target machine may be used by one thread at a time.
  std::unique_ptr<llvm::TargetMachine> createTargetMachine() const;
  /// The features that code for this chip may use, as LLVM names them.
  llvm::SmallVector<std::string> getRequiredFeatures() const;

  std::string cpu;
  /// What the machine adds to or lacks from `cpu`, as in "+avx2,-avx512f".
  std::string features;
  unsigned vectorBits = 128;
  unsigned vectorRegisters = 16;
  /// Whether there are instructions that convert between f16 and f32.
  bool convertsF16 = false;
  bool hasAVX2 = false;
  /// For vectors of the full width.
  bool hasVNNI = false;
  bool hasFastBF16Dot = false;
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CODEGEN_HOST_CHIP_H
