//===- Arguments.cpp - The tensors of a call ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Arguments.h"

#include "Runtime/Session/Part.h"
#include "Runtime/Session/Safetensors.h"
#include "partita-run/InlineTensor.h"
#include "partita-run/Npy.h"

#include <algorithm>
#include <unistd.h>

namespace partita::tools {
using Earlier = std::span<const OutputFile>;

static bool isSafetensorsPath(const std::string &path) {
  return hasExtension(path, ".safetensors");
}

static const OutputFile *findFile(Earlier earlier, const std::string &path) {
  auto found = std::ranges::find_if(earlier, [&](const OutputFile &file) {
    return isSameFile(file.path, path);
  });
  return found == earlier.end() ? nullptr : &*found;
}

static bool exists(Earlier earlier, const std::string &path) {
  return access(path.c_str(), F_OK) == 0 || findFile(earlier, path);
}

static Bytes readLatest(Earlier earlier, const std::string &path) {
  const OutputFile *file = findFile(earlier, path);
  if (!file)
    return readFile(path);
  std::string contents;
  for (const Bytes &piece : file->pieces)
    contents += piece.view;
  return Bytes::own(std::move(contents));
}

static Tensor readTensorFile(Earlier earlier, const std::string &path,
                             const std::optional<std::string> &name) {
  Bytes file = readLatest(earlier, path);
  return withPlace(path, [&] {
    if (!name && (looksLikeNpy(file.view) || hasExtension(path, ".npy")))
      return parseNpy(file);
    Safetensors tensors(file);
    if (name)
      return tensors.get(*name);
    std::vector<std::string_view> names = tensors.getNames();
    if (names.empty())
      failArgument("it holds no tensors");
    if (names.size() > 1)
      failArgument("it holds ", names.size(),
                   " tensors; choose one, as in --input=", path, ":",
                   names.front());
    return tensors.get(std::string(names.front()));
  });
}

Tensor readInput(Earlier earlier, const std::string &spec) {
  if (!exists(earlier, spec)) {
    constexpr std::string_view marker = ".safetensors:";
    if (size_t start = spec.find(marker); start != std::string::npos)
      return readTensorFile(earlier, spec.substr(0, start + marker.size() - 1),
                            spec.substr(start + marker.size()));
    if (size_t equals = spec.find('=');
        equals < spec.find_first_of("./") && !hasExtension(spec, ".npy"))
      return withPlace("--input=" + spec.substr(0, equals),
                       [&] { return parseInlineTensor(spec); });
  }
  return readTensorFile(earlier, spec, std::nullopt);
}

PartitaTensor getView(const Tensor &tensor) {
  return {tensor.getData(), tensor.shape.data(),
          static_cast<int32_t>(tensor.shape.size()), tensor.dtype,
          tensor.bytes.isMapped ? PartitaMemoryMappedFile : PartitaMemoryHost};
}

void Arguments::List::add(Tensor tensor, const PartitaTensorInfo &info) {
  // Files are mapped read-only.
  if (info.mutated || !tensor.isAligned())
    tensor = tensor.clone();
  views.push_back(getView(tensors.emplace_back(std::move(tensor))));
}

Arguments::Arguments(PartitaSession *session, const CallOptions &options)
    : session(session), options(options) {
  check(partitaSessionGetSignature(session, options.getFunction(), &signature));
  checkOutputPaths();
  setSymbols();
  checkInputCount();
}

void Arguments::checkOutputPaths() const {
  const std::vector<std::string> &paths = options.outputs;
  if (paths.empty() || (paths.size() == 1 && isSafetensorsPath(paths.front())))
    return;
  if (std::ssize(paths) != signature->outputCount)
    failArgument(
        "@", signature->name, " has ", signature->outputCount,
        signature->outputCount == 1 ? " result" : " results", ", but got ",
        paths.size(),
        " --output; give one for each, or one .safetensors file for all");
  for (size_t index = 0; index < paths.size(); ++index)
    if (PartitaDType dtype = signature->outputs[index].dtype;
        (dtype == PartitaBF16 || dtype == PartitaF8E4M3FN ||
         dtype == PartitaF8E5M2) &&
        !isSafetensorsPath(paths[index]))
      failArgument(paths[index], ": result ", index, " is ", dtypes[dtype].name,
                   ", which .npy cannot hold; save it as .safetensors");
}

void Arguments::setSymbols() {
  std::vector<std::string_view> names;
  for (const PartitaSymbolInfo &symbol :
       std::span(signature->symbols, signature->symbolCount))
    names.emplace_back(symbol.name);
  symbols.assign(names.size(), PARTITA_UNKNOWN);
  for (const auto &[name, value] : options.symbols) {
    auto found = std::ranges::find(names, name);
    if (found == names.end())
      failArgument("@", signature->name, " has no symbol '", name, "'",
                   suggest(name, names));
    symbols[found - names.begin()] = value;
  }
  call.symbols = symbols.data();
}

void Arguments::checkInputCount() const {
  if (std::ssize(options.inputs) == signature->inputCount)
    return;
  std::string types;
  for (const PartitaTensorInfo &info :
       std::span(signature->inputs, signature->inputCount))
    types +=
        concat(types.empty() ? "" : ", ",
               printType({info.shape, info.shape + info.rank}, info.dtype));
  failArgument("@", signature->name, " takes (", types, "), but got ",
               options.inputs.size(), " --input");
}

void Arguments::read(Earlier earlier) {
  for (size_t index = 0; index < options.inputs.size(); ++index) {
    const std::string &spec = options.inputs[index];
    Tensor tensor = readInput(earlier, spec);
    bool isInline =
        !exists(earlier, spec) && spec.find('=') != std::string::npos;
    // The runtime checks too, but cannot name the tensor's file.
    checkWholeType(tensor.shape, tensor.dtype, signature->inputs[index],
                   concat(isInline ? "" : spec + ": ", "input ", index));
    inputs.add(std::move(tensor), signature->inputs[index]);
  }
  call.inputs = inputs.views.data();
  call.inputCount = signature->inputCount;
  allocateOutputs();
}

void Arguments::run() const {
  check(partitaSessionRun(session, signature->name, &call));
}

void Arguments::allocateOutputs() {
  std::vector<int64_t> sizes(maxRank * signature->outputCount);
  check(
      partitaSessionInferShapes(session, signature->name, &call, sizes.data()));
  auto shape = sizes.begin();
  for (const PartitaTensorInfo &info :
       std::span(signature->outputs, signature->outputCount)) {
    outputs.add(Tensor::allocate(info.dtype, {shape, shape + info.rank}), info);
    shape += info.rank;
  }
  call.outputs = outputs.views.data();
  call.outputCount = signature->outputCount;
}

void Arguments::printResults() const {
  if (options.outputs.empty())
    for (const Tensor &tensor : outputs.tensors)
      print(printInlineTensor(tensor) + "\n");
}

std::vector<OutputFile> Arguments::getOutputFiles() const {
  std::vector<std::pair<std::string, Tensor>> named;
  for (const Tensor &tensor : outputs.tensors)
    named.emplace_back(concat("output", named.size()), tensor);
  if (options.outputs.size() == 1 && isSafetensorsPath(options.outputs.front()))
    return {{options.outputs.front(), printSafetensors(named)}};

  std::vector<OutputFile> files;
  for (const std::string &path : options.outputs) {
    const auto &result = named[files.size()];
    files.push_back({path, isSafetensorsPath(path) ? printSafetensors({result})
                                                   : printNpy(result.second)});
  }
  return files;
}

} // namespace partita::tools
