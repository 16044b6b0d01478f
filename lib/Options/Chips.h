//===- Chips.h - Chooses what to compile for ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_OPTIONS_CHIPS_H
#define PARTITA_LIB_OPTIONS_CHIPS_H

#include "partita/Pipelines/Options.h"

#include <vector>

namespace mlir::partita {

/// The chip that is named, or else the target's default.
std::string getChip(const PipelineOptions &options);

/// The newest chip whose code runs on GPUs of all these compute capabilities,
/// given as 86 for 8.6. Empty if one of them is too old for any.
std::string chooseChip(const std::vector<int32_t> &capabilities);

} // namespace mlir::partita

#endif // PARTITA_LIB_OPTIONS_CHIPS_H
