//===- Queries.cpp - What the C API answers by itself ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-c/compiler.h"

#include "Base/Ptxas.h"
#include "CAPI/Worker.h"
#include "Options/Chips.h"
#include "Options/Schema.h"

#include <fstream>
#include <sys/stat.h>

using namespace mlir::partita;

/// Answers with the text, or the failure, that `query` returns.
template <typename Query>
static PartitaCompilationErrorCode ask(PartitaTextHandler answer,
                                       void *userData, Query query) {
  try {
    partita_base::Result<std::string> text = query();
    answer((text ? *text : text.getFailure().message).c_str(), userData);
    return text ? PartitaCompilationErrorNone : PartitaCompilationErrorOption;
  } catch (const std::bad_alloc &) {
    answer("cannot be had for lack of memory", userData);
    return PartitaCompilationErrorAborted;
  }
}

PartitaOptionInfo partitaGetOptionInfo(size_t index) {
  if (index >= getOptionSpecs().size())
    return {};
  const OptionSpec &spec = getOptionSpecs()[index];
  return {spec.name, spec.valueName, spec.help};
}

PartitaCompilationErrorCode partitaReadOption(const char *name,
                                              const char *value,
                                              PartitaTextHandler answer,
                                              void *userData) {
  return ask(answer, userData, [&] {
    PipelineOptions unused;
    const OptionSpec *spec = findOptionSpec(name);
    return spec ? spec->set(unused, value)
                : partita_base::Failure{"does not exist"};
  });
}

PartitaCompilationErrorCode partitaChooseChip(const int32_t *capabilities,
                                              size_t count,
                                              PartitaTextHandler answer,
                                              void *userData) {
  return ask(answer, userData,
             [&] { return chooseChip({capabilities, capabilities + count}); });
}

static std::string describeFile(const std::string &path) {
  struct stat status = {};
  stat(path.c_str(), &status);
  return std::to_string(status.st_size) + " " +
         std::to_string(status.st_mtim.tv_sec) + "." +
         std::to_string(status.st_mtim.tv_nsec) + "\n";
}

static std::string describeCpu() {
  std::ifstream file("/proc/cpuinfo");
  std::string description;
  for (std::string line; std::getline(file, line) && !line.empty();)
    for (const char *field : {"model", "flags", "Features", "CPU"})
      if (line.rfind(field, 0) == 0)
        description += line + "\n";
  return description;
}

PartitaCompilationErrorCode partitaDescribeCompiler(PartitaTextHandler answer,
                                                    void *userData) {
  return ask(answer, userData, [] {
    static const std::string cpu = describeCpu();
    std::string ptxas = partita_base::findPtxas().value_or("");
    return describeFile(getWorkerPath().parent_path() / "libPartitaCore.so") +
           ptxas + " " + describeFile(ptxas) + cpu;
  });
}
