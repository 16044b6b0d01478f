//===- SavedEngine.cpp - The folder that Engine.save writes ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/SavedEngine.h"

#include "Runtime/Session/Bytes.h"
#include "Runtime/Session/Json.h"

namespace partita::tools {

static constexpr const char *manifestName = "partita-engine.json";
static constexpr int currentFormat = 1;

static SavedEngine::Files getFiles(const std::string &stem) {
  return {stem + ".ptta", stem + "-weights.safetensors"};
}

bool SavedEngine::isIn(const std::filesystem::path &folder) {
  std::error_code ignored;
  return exists(folder / manifestName, ignored);
}

SavedEngine::SavedEngine(const std::filesystem::path &folder)
    : model(getFiles(folder / "model")),
      draftModel(getFiles(folder / "draft")) {
  if (!isIn(folder))
    failArgument(folder.string(), " is not a saved engine, as it has no ",
                 manifestName, "; `partita save` makes one");
  std::string path = folder / manifestName;
  Bytes file = readFile(path);
  withPlace(path, [&] {
    nlohmann::json fields = parseJson(file.view);
    if (!fields.contains("format"))
      failArgument("its saving did not finish; save the engine again");
    if (fields["format"] != currentFormat)
      failArgument("it has format ", fields["format"].dump(),
                   ", but this version of Partita reads ", currentFormat,
                   "; save the engine again");
    try {
      fields.at("target").get_to(target);
      fields.at("stop_tokens").get_to(stopTokens);
    } catch (const nlohmann::json::exception &error) {
      failArgument(error.what(), "; the engine is damaged, so save it again");
    }
    if (!fields["draft"].is_null())
      draft = fields["draft"] == "ngram" ? Draft::Ngrams : Draft::Model;
  });
}

} // namespace partita::tools
