//===- Session.cpp - The state of one use of a model ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Session.h"

#include "Runtime/Session/Suggestion.h"

#include <algorithm>

namespace partita::runtime {

static std::span<const PartitaTensorInfo> getWeights(const Function &function) {
  return {function.signature.weights,
          static_cast<size_t>(function.signature.weightCount)};
}

static bool startsAsZeros(const format::GlobalT &global) {
  return !global.from_weights &&
         std::ranges::none_of(global.value, std::identity());
}

Session::Entry::Entry(const Session &session, const Function &function)
    : executable(session.program,
                 {.structSize = sizeof(PartitaExecutableOptions),
                  .function = function.signature.name,
                  .trace = session.trace,
                  .processGroup = &session.processGroup},
                 session.parameters, /*countsGlobals=*/false),
      inputs(function.signature, Boundary::Side::Inputs,
             session.parameters->getDevices().sharesHostMemory()),
      outputs(function.signature, Boundary::Side::Outputs,
              session.parameters->getDevices().sharesHostMemory()),
      signature(function.signature) {
  signature.inputs = inputs.getWholes().data();
  signature.inputCount = static_cast<int32_t>(inputs.getWholes().size());
  signature.outputs = outputs.getWholes().data();
  signature.outputCount = static_cast<int32_t>(outputs.getWholes().size());
  signature.weights = nullptr;
  signature.weightCount = 0;
}

Session::Session(std::shared_ptr<const Program> program,
                 std::shared_ptr<Parameters> parameters,
                 const PartitaSessionOptions &options)
    : program(std::move(program)), parameters(std::move(parameters)),
      named(NamedWeights::of(*this->parameters)),
      processGroup(options.processGroup ? *options.processGroup
                                        : PartitaProcessGroup{}),
      trace(options.trace) {
  const format::ProgramT &format = *this->program->format;
  Devices &devices = this->parameters->getDevices();
  for (const auto &function : this->program->functions) {
    for (const PartitaTensorInfo &part : getWeights(*function))
      parts[part.name].push_back(&part);
    if (std::ranges::any_of(getWeights(*function),
                            &PartitaTensorInfo::isGlobal))
      devices.checkFits(format, *function);
  }
  for (const auto &global : format.globals)
    globals.push_back(std::make_unique<Variable>(
        devices, global->name, static_cast<PartitaDType>(global->dtype),
        global->shape, parts[global->name]));
  claimGlobals();
  for (size_t index = 0; index < globals.size(); ++index)
    globals[index]->allocate(startsAsZeros(*format.globals[index]));
  reset();
}

void Session::claimGlobals() {
  // One block for each device holds all of its pieces.
  std::vector<int64_t> &bytes = globalBytes;
  for (const auto &global : globals) {
    for (const Variable::Piece &piece : global->getPieces()) {
      if (piece.info->device == PARTITA_OFFLOADED)
        continue;
      bytes.resize(std::max<size_t>(bytes.size(), piece.info->device + 1));
      bytes[piece.info->device] += piece.part.getBytes();
    }
  }
  std::vector<Parameters::Holding> holdings;
  for (uint32_t device = 0; device < bytes.size(); ++device) {
    if (bytes[device] == 0)
      continue;
    int64_t limit = parameters->getDevices().getMemoryLimit(device);
    int64_t held = parameters->getBytes(static_cast<int32_t>(device));
    if (limit > 0 && bytes[device] > limit - held)
      fail(PartitaErrorOutOfMemory, "device ", device, " needs ", bytes[device],
           " bytes for the session's globals and holds ", held,
           " already, which is over its limit of ", limit);
    holdings.push_back(
        {concat("session ", reinterpret_cast<uintptr_t>(this), " ", device),
         device, device});
  }
  tenant.emplace(*parameters, holdings).claim(bytes);
}

void Session::copyWeight(Variable &variable,
                         const NamedWeights::Weight &weight) {
  if (weight.memory == PartitaMemoryDevice &&
      !parameters->getDevices().sharesHostMemory())
    failArgument("each session copies '", variable.getInfo().name,
                 "', so set it in host memory");
  variable.write(weight.tensor.getData());
}

void Session::initialize(Variable &global, const format::GlobalT &declared) {
  if (declared.from_weights)
    copyWeight(global, named.get(global.getInfo()));
  else if (startsAsZeros(declared))
    global.clear();
  else if (std::ssize(declared.value) <= dtypes[global.getInfo().dtype].size)
    global.fill(declared.value);
  else
    global.write(reinterpret_cast<const char *>(declared.value.data()));
}

void Session::reset() {
  std::lock_guard lock(callMutex);
  for (size_t index = 0; index < globals.size(); ++index)
    initialize(*globals[index], *program->format->globals[index]);
  for (const auto &[name, variable] : writtenWeights) {
    copyWeight(*variable, named.get(variable->getInfo()));
    parameters->invalidate(name.c_str());
  }
}

Session::Entry &Session::getEntry(const char *name) {
  const Function &function = program->getFunction(name);
  std::lock_guard lock(entriesMutex);
  return entries.try_emplace(&function, *this, function).first->second;
}

Variable *Session::findVariable(const PartitaTensorInfo &part) {
  auto hasName = [&](const std::unique_ptr<Variable> &global) {
    return std::string_view(global->getInfo().name) == part.name;
  };
  if (auto global = std::ranges::find_if(globals, hasName);
      global != globals.end())
    return global->get();
  const std::vector<const PartitaTensorInfo *> &all = parts[part.name];
  if (std::ranges::none_of(all, &PartitaTensorInfo::mutated))
    return nullptr;
  if (!writtenWeights.contains(part.name)) {
    NamedWeights::Weight weight = named.get(part);
    auto variable =
        std::make_unique<Variable>(parameters->getDevices(), part.name,
                                   part.dtype, weight.tensor.shape, all);
    variable->allocate(/*isSparse=*/false);
    copyWeight(*variable, weight);
    writtenWeights[part.name] = std::move(variable);
  }
  return writtenWeights[part.name].get();
}

void Session::bindWeights(Entry &entry) {
  uint64_t generation = named.getGeneration();
  if (entry.generation == generation)
    return;
  entry.generation.reset();
  entry.arguments.clear();
  entry.weights.clear();
  for (const PartitaTensorInfo &part :
       getWeights(entry.executable.getFunction())) {
    Variable *variable = findVariable(part);
    entry.arguments.push_back(
        variable ? variable->getArgument(part)
                 : entry.weights.emplace_back(named.get(part)).getView());
  }
  entry.generation = generation;
}

void Session::inferShapes(const char *function, const PartitaCall &call,
                          int64_t *sizes) {
  Entry &entry = getEntry(function);
  const PartitaSignature &own = entry.executable.getFunction().signature;
  std::lock_guard lock(callMutex);
  PartitaCall inParts = call;
  inParts.inputs =
      entry.inputs.split(call.inputs, call.inputCount, /*shapesOnly=*/true)
          .data();
  inParts.inputCount = own.inputCount;
  std::vector<int64_t> partSizes;
  for (const PartitaTensorInfo &part : std::span(own.outputs, own.outputCount))
    partSizes.resize(partSizes.size() + part.rank);
  if (!partSizes.empty())
    require(sizes, "sizes");
  entry.executable.inferShapes(inParts, partSizes.data());
  entry.outputs.joinShapes(partSizes.data(), sizes);
}

void Session::runInParts(Entry &entry, const PartitaCall &call,
                         Boundary &inputs, Boundary &outputs,
                         Executable::Extent extent) {
  const PartitaSignature &own = entry.executable.getFunction().signature;
  entry.executable.run(
      {.structSize = sizeof(PartitaCall),
       .inputs = inputs.split(call.inputs, call.inputCount).data(),
       .outputs = outputs.split(call.outputs, call.outputCount).data(),
       .weights = entry.arguments.data(),
       .symbols = call.symbols,
       .streams = call.streams,
       .inputCount = own.inputCount,
       .outputCount = own.outputCount,
       .weightCount = own.weightCount},
      /*interrupted=*/nullptr, extent);
  inputs.join();
  outputs.join();
}

void Session::runBesideOthers(Entry &entry, const PartitaCall &call,
                              Executable::Extent extent) {
  {
    std::lock_guard lock(callMutex);
    bindWeights(entry);
  }
  const PartitaSignature &own = entry.executable.getFunction().signature;
  bool sharesHostMemory = parameters->getDevices().sharesHostMemory();
  Boundary inputs(own, Boundary::Side::Inputs, sharesHostMemory);
  Boundary outputs(own, Boundary::Side::Outputs, sharesHostMemory);
  runInParts(entry, call, inputs, outputs, extent);
}

void Session::run(const char *function, const PartitaCall &call) {
  if (call.weights && call.weightCount != 0)
    failArgument("a session's call takes no weights; give them to its "
                 "parameters by name");
  Entry &entry = getEntry(function);
  const PartitaSignature &own = entry.executable.getFunction().signature;
  std::lock_guard lock(callMutex);
  bindWeights(entry);
  runInParts(entry, call, entry.inputs, entry.outputs,
             Executable::Extent::Whole);
  // Another function may have packed a weight that this one has changed.
  for (const PartitaTensorInfo &part : std::span(own.weights, own.weightCount))
    if (part.mutated && !part.isGlobal)
      parameters->invalidate(part.name);
}

const PartitaTensorInfo *Session::getGlobal(int32_t index) const {
  return static_cast<size_t>(index) < globals.size()
             ? &globals[index]->getInfo()
             : nullptr;
}

int64_t Session::getGlobalBytes(int32_t device) const {
  return static_cast<size_t>(device) < globalBytes.size() ? globalBytes[device]
                                                          : 0;
}

Variable &Session::findGlobal(const std::string &name,
                              const PartitaTensor &tensor) {
  std::vector<std::string_view> names;
  for (const auto &global : globals)
    names.emplace_back(global->getInfo().name);
  auto found = std::ranges::find(names, name);
  if (found == names.end())
    failArgument("the program has no global '", name, "'",
                 suggest(name, names));
  Variable &global = *globals[found - names.begin()];

  std::string what = concat("the tensor for global '", name, "'");
  if (checkTensor(tensor, what) > 0 && !tensor.data)
    failArgument(what, " has no data");
  checkWholeType(getShape(tensor), tensor.dtype, global.getInfo(), what);
  if (tensor.memory == PartitaMemoryDevice &&
      !parameters->getDevices().sharesHostMemory())
    failArgument(what, " must be in host memory");
  return global;
}

void Session::readGlobal(const std::string &name, const PartitaTensor &tensor) {
  Variable &global = findGlobal(name, tensor);
  if (tensor.memory == PartitaMemoryMappedFile)
    failArgument("global '", name, "' cannot be read into a mapped file");
  std::lock_guard lock(callMutex);
  global.read(static_cast<char *>(tensor.data));
}

void Session::writeGlobal(const std::string &name,
                          const PartitaTensor &tensor) {
  Variable &global = findGlobal(name, tensor);
  std::lock_guard lock(callMutex);
  global.write(static_cast<const char *>(tensor.data));
}

} // namespace partita::runtime
