//===- FuzzFiles.cpp - libFuzzer's entry to the file parsers --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The first bytes of the input select the format, as they do for a user's file.
// An `Error` is a correct answer; anything else is a finding.

#include "Runtime/ProgramReader.h"
#include "Runtime/Session/Safetensors.h"
#include "partita-run/InlineTensor.h"
#include "partita-run/Npy.h"

using namespace partita;
using namespace partita::tools;

static void readProgramPayload(std::string_view file) {
  // No mutation would get past the checksum.
  file.remove_prefix(std::min(file.size(), sizeof(format::Header)));
  std::string wrapped = format::wrapPayload(file);
  PartitaProgram *program = nullptr;
  check(partitaProgramLoad(wrapped.data(), wrapped.size(), &program));
  partitaProgramDestroy(program);
}

static void read(const Bytes &file) {
  if (looksLikeProgram(file.view)) {
    readProgramPayload(file.view);
  } else if (looksLikeNpy(file.view)) {
    printInlineTensor(parseNpy(file));
  } else {
    Safetensors tensors(file);
    for (std::string_view name : tensors.getNames())
      printInlineTensor(tensors.get(std::string(name)));
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  try {
    read({nullptr, {data, size}});
  } catch (const Error &) {
    return 0;
  }
  return 0;
}
