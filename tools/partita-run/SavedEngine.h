//===- SavedEngine.h - The folder that Engine.save writes -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_SAVEDENGINE_H
#define TOOLS_PARTITA_RUN_SAVEDENGINE_H

#include "common/Tool.h"

#include <filesystem>

namespace partita::tools {

/// python/partita/engine/saving.py writes it.
struct SavedEngine {
  enum class Draft : uint8_t { None, Ngrams, Model };

  struct Files {
    std::string program, weights;
  };

  static bool isIn(const std::filesystem::path &folder);
  /// Reads the manifest.
  explicit SavedEngine(const std::filesystem::path &folder);

  Files model, draftModel;
  std::string target;
  std::vector<int64_t> stopTokens;
  Draft draft = Draft::None;
};

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_SAVEDENGINE_H
