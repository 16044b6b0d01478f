//===- Checkpoint.cpp - Weights in one or more files ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Checkpoint.h"

#include "Runtime/Session/Json.h"
#include "Runtime/Session/Suggestion.h"

#include <filesystem>

namespace partita::runtime {
namespace fs = std::filesystem;

static std::string findFile(const fs::path &path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored))
    return path;
  for (const char *name : {"model.safetensors", "model.safetensors.index.json"})
    if (fs::exists(path / name))
      return path / name;
  failArgument(
      path.string(),
      ": it holds neither model.safetensors nor model.safetensors.index.json");
}

void Checkpoint::add(const std::string &path) {
  std::string file = findFile(path);
  if (hasExtension(file, ".json"))
    addIndex(file);
  else
    for (std::string_view name : open(file).getNames())
      addName(std::string(name), file);
  paths.push_back(path);
}

std::set<std::string> Checkpoint::listFiles(const std::string &path) {
  std::string file = findFile(path);
  Checkpoint index;
  if (hasExtension(file, ".json"))
    index.addIndex(file);
  std::set<std::string> files = {file};
  for (const auto &[name, shard] : index.homes)
    files.insert(shard);
  return files;
}

void Checkpoint::addName(const std::string &name, const std::string &path) {
  const std::string &home = homes.try_emplace(name, path).first->second;
  if (home != path)
    failArgument("tensor '", name, "' is in both ", home, " and ", path);
}

void Checkpoint::addIndex(const std::string &path) {
  Bytes file = readFile(path);
  withPlace(path, [&] {
    nlohmann::json index = parseJson(file.view);
    auto shards = index.find("weight_map");
    if (shards == index.end() || !shards->is_object())
      failArgument(
          "it has no 'weight_map', so it is not the index of a checkpoint");
    for (const auto &[name, shard] : shards->items()) {
      if (!shard.is_string())
        failArgument("the shard of '", name, "' is not a file name");
      addName(name, fs::path(path).parent_path() / shard.get<std::string>());
    }
  });
}

const Safetensors &Checkpoint::open(const std::string &path) {
  if (!files.contains(path)) {
    Bytes file = readFile(path);
    withPlace(path, [&] { files.try_emplace(path, file); });
  }
  return files.at(path);
}

const std::string &Checkpoint::locate(const std::string &name) const {
  if (auto home = homes.find(name); home != homes.end())
    return home->second;
  if (paths.empty())
    failArgument("the program needs the weight '", name,
                 "'; pass --weights, or call partitaParametersLoad");
  std::vector<std::string_view> names;
  for (const auto &[known, path] : homes)
    names.push_back(known);
  failArgument("weight '", name, "' is not in ", paths.front(),
               paths.size() > 1 ? " or the other files" : "",
               suggest(name, names));
}

Tensor Checkpoint::get(const std::string &name) {
  const std::string &path = locate(name);
  const Safetensors &file = open(path);
  return withPlace(path, [&] { return file.get(name); });
}

} // namespace partita::runtime
