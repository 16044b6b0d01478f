//===- CAPI.cpp - The runtime's C interface -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/GpuInfo.h"
#include "Runtime/Handles.h"
#include "Runtime/Interruption.h"
#include "Runtime/ProgramReader.h"
#include "partita-c/runtime.h"

#include <algorithm>
#include <cstring>

using namespace partita::runtime;

namespace {
struct OwnedOrigin : PartitaOrigin {
  explicit OwnedOrigin(std::string_view file) : origin(readOrigin(file)) {
    for (const std::string &option : origin.options)
      optionList.push_back(option.c_str());
    target = origin.target.c_str();
    chip = origin.chip.c_str();
    source = origin.source.c_str();
    options = optionList.data();
    optionCount = static_cast<int32_t>(optionList.size());
    formatVersion = static_cast<int32_t>(readFormatVersion(file));
  }

  partita::format::OriginT origin;
  std::vector<const char *> optionList;
};
} // namespace

PartitaError partita::runtime::hostOutOfMemory(PartitaErrorOutOfMemory,
                                               "the host is out of memory");

PartitaErrorCode partitaErrorGetCode(const PartitaError *error) {
  return error->code;
}

const char *partitaErrorGetMessage(const PartitaError *error) {
  return error->what();
}

void partitaErrorDestroy(PartitaError *error) {
  if (error != &hostOutOfMemory)
    delete error;
}

PartitaError *partitaProgramLoad(const void *data, size_t size,
                                 PartitaProgram **program) {
  return guard([&] {
    require(program, "program") = nullptr;
    std::string_view file(static_cast<const char *>(data), data ? size : 0);
    *program = new PartitaProgram{std::make_shared<Program>(file)};
  });
}

void partitaProgramDestroy(PartitaProgram *program) { delete program; }

const char *partitaProgramGetTarget(const PartitaProgram *program) {
  return program->program->format->target.c_str();
}

const char *partitaProgramGetChip(const PartitaProgram *program) {
  return program->program->format->chip.c_str();
}

const char *partitaProgramGetSource(const PartitaProgram *program) {
  return program->program->format->source.c_str();
}

const PartitaSignature *
partitaProgramGetSignature(const PartitaProgram *program, int32_t index) {
  const auto &functions = program->program->functions;
  return static_cast<size_t>(index) < functions.size()
             ? &functions[index]->signature
             : nullptr;
}

PartitaError *partitaOriginRead(const void *data, size_t size,
                                PartitaOrigin **origin) {
  return guard([&] {
    require(origin, "origin") = nullptr;
    *origin =
        new OwnedOrigin({static_cast<const char *>(data), data ? size : 0});
  });
}

void partitaOriginDestroy(PartitaOrigin *origin) {
  delete static_cast<OwnedOrigin *>(origin);
}

PartitaError *partitaDevicesCreate(const PartitaDevicesOptions *options,
                                   PartitaDevices **devices) {
  return guard([&] {
    require(devices, "devices") = nullptr;
    *devices = new PartitaDevices{
        std::make_shared<Devices>(requireSized(options, "options"))};
  });
}

void partitaDevicesDestroy(PartitaDevices *devices) { delete devices; }

PartitaError *partitaParametersCreate(PartitaDevices *devices,
                                      PartitaParameters **parameters) {
  return guard([&] {
    require(parameters, "parameters") = nullptr;
    *parameters = new PartitaParameters{
        std::make_shared<Parameters>(require(devices, "devices").devices)};
  });
}

void partitaParametersDestroy(PartitaParameters *parameters) {
  delete parameters;
}

void partitaParametersInvalidate(PartitaParameters *parameters,
                                 const char *name) {
  parameters->parameters->invalidate(name);
}

int64_t partitaParametersGetBytes(const PartitaParameters *parameters,
                                  int32_t device) {
  return parameters->parameters->getBytes(device);
}

/// Fields that the caller's header lacks are zero.
static PartitaExecutableOptions
readOptions(const PartitaExecutableOptions *given) {
  constexpr size_t shorter = offsetof(PartitaExecutableOptions, parameters);
  PartitaExecutableOptions options{};
  if (given && given->structSize == shorter)
    std::memcpy(&options, given, shorter);
  else if (given)
    options = requireSized(given, "options");
  return options;
}

static std::shared_ptr<Parameters>
getParameters(const Program &program, const PartitaExecutableOptions &options) {
  if (!options.parameters)
    return std::make_shared<Parameters>(std::make_shared<Devices>(
        PartitaDevicesOptions{.target = options.target
                                            ? options.target
                                            : program.format->target.c_str(),
                              .devices = options.devices,
                              .memoryLimits = options.memoryLimits,
                              .deviceCount = options.deviceCount,
                              .memoryLimitCount = options.memoryLimitCount,
                              .threadsPerDevice = options.threadsPerDevice}));
  if (options.target || options.deviceCount || options.memoryLimitCount ||
      options.threadsPerDevice)
    failArgument("with parameters, give the target, devices, memory limits "
                 "and threads to partitaDevicesCreate instead");
  return options.parameters->parameters;
}

PartitaError *partitaExecutableCreate(const PartitaProgram *program,
                                      const PartitaExecutableOptions *options,
                                      PartitaExecutable **executable) {
  return guard([&] {
    require(executable, "executable") = nullptr;
    const auto &loaded = require(program, "program").program;
    PartitaExecutableOptions own = readOptions(options);
    *executable =
        new PartitaExecutable(loaded, own, getParameters(*loaded, own));
  });
}

void partitaExecutableDestroy(PartitaExecutable *executable) {
  delete executable;
}

const PartitaSignature *
partitaExecutableGetSignature(const PartitaExecutable *executable) {
  return &executable->getFunction().signature;
}

PartitaError *partitaExecutableInferShapes(PartitaExecutable *executable,
                                           const PartitaCall *call,
                                           int64_t *sizes) {
  return guard([&] {
    require(executable, "executable")
        .inferShapes(requireSized(call, "call"), sizes);
  });
}

PartitaError *partitaExecutableRun(PartitaExecutable *executable,
                                   const PartitaCall *call) {
  return guard([&] {
    require(executable, "executable").run(requireSized(call, "call"));
  });
}

PartitaError *partitaExecutableRunInterruptibly(PartitaExecutable *executable,
                                                const PartitaCall *call) {
  bool isOutermost = holdInterrupts();
  PartitaError *error = guard([&] {
    require(executable, "executable")
        .run(requireSized(call, "call"), getInterruptFlag());
  });
  if (isOutermost)
    releaseInterrupts();
  return error;
}

void partitaInterruptsHold(void) { holdInterrupts(); }

void partitaInterruptsRelease(void) { releaseInterrupts(); }

void partitaExecutableCancel(PartitaExecutable *executable) {
  executable->cancel();
}

int64_t partitaExecutableGetStatistic(const PartitaExecutable *executable,
                                      int32_t device,
                                      PartitaStatistic statistic) {
  return executable->getStatistic(device, statistic);
}

static PartitaError *writeText(const PartitaExecutable *executable,
                               std::string (Executable::*print)() const,
                               PartitaWriter write, void *userData) {
  return guard([&] {
    std::string text = (require(executable, "executable").*print)();
    require(write, "write")(text.data(), text.size(), userData);
  });
}

PartitaError *
partitaExecutableWriteFallbacks(const PartitaExecutable *executable,
                                PartitaWriter write, void *userData) {
  return writeText(executable, &Executable::getFallbacks, write, userData);
}

PartitaError *partitaExecutableWriteDrawing(const PartitaExecutable *executable,
                                            PartitaWriter write,
                                            void *userData) {
  return writeText(executable, &Executable::getDrawing, write, userData);
}

PartitaError *partitaExecutableWriteTrace(const PartitaExecutable *executable,
                                          PartitaWriter write, void *userData) {
  return writeText(executable, &Executable::getTrace, write, userData);
}

PartitaError *partitaListGpus(const char *target, PartitaGpuInfo *gpus,
                              int32_t capacity, int32_t *count) {
  return guard([&] {
    require(count, "count") = 0;
    const cuda::Api &api = cuda::Api::get(&require(target, "target"));
    int32_t found = cuda::countGpus(api);
    for (int32_t gpu = 0; gpus && gpu < std::min(found, capacity); ++gpu)
      gpus[gpu] = cuda::describeGpu(api, gpu);
    *count = found;
  });
}
