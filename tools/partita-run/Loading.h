//===- Loading.h - Hands a model to the runtime ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_LOADING_H
#define TOOLS_PARTITA_RUN_LOADING_H

#include "partita-c/session.h"
#include "partita-run/Options.h"

namespace partita::tools {

/// Calls a function of the C API that makes a handle, and owns that.
template <typename T, typename Create, typename... Arguments>
std::shared_ptr<T> make(Create create, void (*destroy)(T *),
                        Arguments... arguments) {
  T *handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, destroy};
}

struct LoadedModel {
  std::shared_ptr<PartitaProgram> program;
  std::shared_ptr<PartitaParameters> parameters;
};

/// Loads a .ptta and its weights, on the devices that the flags choose.
LoadedModel loadModel(const Bytes &file, const RunOptions &options);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_LOADING_H
