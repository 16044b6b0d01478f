//===- Safetensors.cpp - Safetensors files --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Safetensors.h"

#include "Runtime/Session/Json.h"
#include "Runtime/Session/Suggestion.h"

#include <algorithm>
#include <bit>

namespace partita::runtime {
using nlohmann::json;

/// Indexed by PartitaDType.
static constexpr std::array<std::string_view, dtypes.size()> typeNames = {
    "F16", "BF16", "F32", "F64", "BOOL",    "I8",
    "U8",  "I16",  "I32", "I64", "F8_E4M3", "F8_E5M2"};

static std::vector<int64_t> getSizes(const json &entry, const char *key) {
  auto isSize = [](const json &size) {
    return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX;
  };
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), isSize))
    failArgument("its '", key, "' is not a list of sizes");
  return list->get<std::vector<int64_t>>();
}

/// Shows what a file is instead, such as a web page or a Git LFS pointer.
static std::string describeStart(std::string_view file) {
  std::string start(file.substr(0, 24));
  std::ranges::replace_if(
      start, [](char c) { return c < ' ' || c > '~'; }, '.');
  return file.empty() ? "it is empty" : concat("it starts with '", start, "'");
}

/// Returns the size of the header, which follows its own 8-byte length.
static uint64_t readHeaderSize(std::string_view file) {
  uint64_t size = 0;
  if (file.size() <= sizeof(size) || file[sizeof(size)] != '{')
    failArgument("it is not a safetensors file: ", describeStart(file));
  std::memcpy(&size, file.data(), sizeof(size));
  if (size > file.size() - sizeof(size))
    failArgument("it ends inside its header");
  return size;
}

/// The format wants every byte used once, which exposes most damage.
static void checkCoverage(std::vector<std::pair<size_t, size_t>> ranges,
                          size_t dataSize) {
  std::sort(ranges.begin(), ranges.end());
  size_t covered = 0;
  for (auto [begin, end] : ranges) {
    if (begin != covered)
      failArgument("its tensors overlap or leave a gap at byte ", covered,
                   " of the data");
    covered = end;
  }
  if (covered != dataSize)
    failArgument("it has ", dataSize - covered, " bytes after its last tensor");
}

Safetensors::Safetensors(const Bytes &file) {
  uint64_t headerSize = readHeaderSize(file.view);
  json header = parseJson(file.view.substr(sizeof(headerSize), headerSize));
  Bytes data = file.slice(sizeof(headerSize) + headerSize);

  std::vector<std::pair<size_t, size_t>> ranges;
  for (const auto &[name, entry] : header.get_ref<const json::object_t &>()) {
    if (name == "__metadata__")
      continue;
    withPlace(concat("tensor '", name, "'"), [&] {
      auto dtype = entry.find("dtype");
      if (dtype == entry.end() || !dtype->is_string())
        failArgument("it has no 'dtype'");
      std::vector<int64_t> offsets = getSizes(entry, "data_offsets");
      if (offsets.size() != 2 || offsets[0] > offsets[1])
        failArgument("its 'data_offsets' is not a range");
      if (offsets[1] > std::ssize(data.view))
        failArgument("it ends ", offsets[1] - data.view.size(),
                     " bytes past the end of the file, which may be truncated");
      ranges.emplace_back(offsets[0], offsets[1]);
      entries[name] = {dtype->get<std::string>(), getSizes(entry, "shape"),
                       data.slice(offsets[0], offsets[1] - offsets[0])};
    });
  }
  checkCoverage(std::move(ranges), data.view.size());
}

std::vector<std::string_view> Safetensors::getNames() const {
  std::vector<std::string_view> names;
  for (const auto &[name, entry] : entries)
    names.push_back(name);
  return names;
}

Tensor Safetensors::get(const std::string &name) const {
  if (!contains(name))
    failArgument("it has no tensor '", name, "'", suggest(name, getNames()));
  const Entry &entry = entries.at(name);
  return withPlace(concat("tensor '", name, "'"), [&] {
    const auto *type = std::ranges::find(typeNames, entry.dtype);
    if (type == typeNames.end())
      failArgument("its type, ", entry.dtype, ", is not supported");
    Tensor tensor{static_cast<PartitaDType>(type - typeNames.begin()),
                  entry.shape, entry.bytes};
    size_t expected = Tensor::requireByteSize(tensor.shape, tensor.dtype);
    if (expected != entry.bytes.view.size())
      failArgument("it should have ", expected, " bytes for ",
                   printType(tensor.shape, tensor.dtype), ", but has ",
                   entry.bytes.view.size());
    return tensor;
  });
}

std::vector<Bytes>
printSafetensors(const std::vector<std::pair<std::string, Tensor>> &tensors) {
  // With the roundest sizes first, every tensor is aligned to its elements, and
  // nearly all to a cache line, which kernels that read them in place want.
  constexpr size_t alignment = 64;
  std::vector<std::pair<std::string, Tensor>> ordered = tensors;
  std::ranges::sort(ordered, std::greater(), [=](const auto &named) {
    return std::countr_zero(named.second.bytes.view.size() | alignment);
  });
  json header = json::object();
  std::vector<Bytes> pieces(1);
  size_t offset = 0;
  for (const auto &[name, tensor] : ordered) {
    size_t end = offset + tensor.bytes.view.size();
    header[name] = {{"dtype", typeNames[tensor.dtype]},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, end}}};
    pieces.push_back(tensor.bytes);
    offset = end;
  }
  std::string text = header.dump();
  text.append(-(sizeof(uint64_t) + text.size()) % alignment, ' ');
  uint64_t size = text.size();
  pieces.front() = Bytes::own(
      std::string(reinterpret_cast<char *>(&size), sizeof(size)) + text);
  return pieces;
}

} // namespace partita::runtime
