//===- Loading.cpp - Hands a model to the runtime -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Loading.h"

#include <algorithm>

namespace partita::tools {

static std::shared_ptr<PartitaDevices>
createDevices(const PartitaProgram *program, const RunOptions &options) {
  const CompileOptions &flags = options.compile;
  int32_t mostDevices = 0;
  for (int32_t index = 0;
       const auto *function = partitaProgramGetSignature(program, index);
       ++index)
    mostDevices = std::max(mostDevices, function->deviceCount);
  if (flags.deviceCount && flags.gpus.empty() &&
      flags.deviceCount < mostDevices)
    failArgument("it uses ", mostDevices, " devices, but --devices allows ",
                 flags.deviceCount, "; to share a GPU, write --devices=0,0");
  std::vector<int64_t> limits = flags.getMemoryLimits(mostDevices);
  PartitaDevicesOptions settings = {
      .structSize = sizeof(settings),
      .target = flags.target.empty() ? partitaProgramGetTarget(program)
                                     : flags.target.c_str(),
      .devices = flags.gpus.empty() ? nullptr : flags.gpus.data(),
      .memoryLimits = limits.data(),
      .deviceCount = static_cast<int32_t>(flags.gpus.size()),
      .memoryLimitCount = static_cast<int32_t>(limits.size()),
      .threadsPerDevice = options.threadsPerDevice};
  return make(partitaDevicesCreate, partitaDevicesDestroy, &settings);
}

LoadedModel loadModel(const Bytes &file, const RunOptions &options) {
  auto program = withPlace(options.model, [&] {
    return make(partitaProgramLoad, partitaProgramDestroy, file.view.data(),
                file.view.size());
  });
  auto devices = withPlace(
      options.model, [&] { return createDevices(program.get(), options); });
  auto parameters =
      make(partitaParametersCreate, partitaParametersDestroy, devices.get());
  for (const std::string &path : options.weights)
    check(partitaParametersLoad(parameters.get(), path.c_str()));
  return {program, parameters};
}

} // namespace partita::tools
