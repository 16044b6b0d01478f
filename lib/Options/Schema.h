//===- Schema.h - Every option, as users spell it -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_OPTIONS_SCHEMA_H
#define PARTITA_LIB_OPTIONS_SCHEMA_H

#include "Base/Result.h"
#include "partita/Pipelines/Options.h"

#include <string_view>
#include <vector>

namespace mlir::partita {

/// The pipelines, the tools' flags, the C API and Python are made from these.
struct OptionSpec {
  const char *name;
  /// What stands for the value in help. In brackets if it may be left out.
  const char *valueName;
  const char *help;
  /// Sets the option, and returns the value in its one normal spelling. A
  /// failure is a sentence that lacks its subject, so that each caller can name
  /// the option in its own way.
  partita_base::Result<std::string> (*set)(PipelineOptions &options,
                                           std::string_view value);
};

const std::vector<OptionSpec> &getOptionSpecs();

/// Null if there is no such option.
const OptionSpec *findOptionSpec(std::string_view name);

} // namespace mlir::partita

#endif // PARTITA_LIB_OPTIONS_SCHEMA_H
