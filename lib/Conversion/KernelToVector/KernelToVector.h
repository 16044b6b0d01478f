//===- KernelToVector.h - Kernels as loops over vectors -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_KERNELTOVECTOR_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_KERNELTOVECTOR_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::partita {

#define GEN_PASS_DECL
#include "Conversion/KernelToVector/Passes.h.inc"

namespace host {

/// Marks the functions that the runtime calls.
constexpr StringLiteral kernelAttrName = "host.kernel";

/// What the shape of the generated loops depends on.
struct VectorUnit {
  /// The lanes of f32, which are also those of code on mixed types.
  int64_t getLanes() const { return bits / 32; }
  int64_t getLanes(Type element) const {
    return bits / element.getIntOrFloatBitWidth();
  }

  /// A tile of a product takes three quarters of the registers.
  static constexpr int64_t tileRows = 6;
  int64_t getTileVectors() const { return registers / 8; }
  /// A panel is the columns of the right operand that one tile covers.
  int64_t getPanelWidth() const { return getTileVectors() * getLanes(); }
  int64_t getPanelWidth(Type element) const {
    return getTileVectors() * getLanes(element);
  }

  int64_t bits;
  int64_t registers;
  /// Whether the unit is AVX2 or AVX-512, whose permutes can index a table.
  bool permutes = false;
  /// Whether to multiply pairs of bf16 with the dot product of AVX-512.
  bool multipliesPairs = false;
  /// Whether a row's result must not vary with the rows that come with it.
  bool isBatchInvariant = false;
  /// Whether it has VNNI, which adds products of integers to a sum.
  bool addsProducts = false;
};

} // namespace host
} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_KERNELTOVECTOR_H
