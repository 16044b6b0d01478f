//===- Handles.h - What the C API hands out -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_HANDLES_H
#define PARTITA_LIB_RUNTIME_HANDLES_H

#include "Runtime/Error.h"
#include "Runtime/Executable.h"

#include <memory>

struct PartitaError : partita::runtime::Error {
  using Error::Error;
};

struct PartitaProgram {
  std::shared_ptr<const partita::runtime::Program> program;
};

struct PartitaDevices {
  std::shared_ptr<partita::runtime::Devices> devices;
};

struct PartitaParameters {
  std::shared_ptr<partita::runtime::Parameters> parameters;
};

struct PartitaExecutable : partita::runtime::Executable {
  using Executable::Executable;
};

namespace partita::runtime {

/// Shared, since there may be no memory to make one.
extern PartitaError hostOutOfMemory;

/// Runs `body`, and returns what it throws.
template <typename Body>
PartitaError *guard(Body &&body) noexcept {
  try {
    try {
      body();
      return nullptr;
    } catch (const Error &error) {
      return new PartitaError(error.code, error.what());
    } catch (const std::bad_alloc &) {
      return &hostOutOfMemory;
    } catch (const std::exception &error) {
      return new PartitaError(PartitaErrorUnavailable, error.what());
    }
  } catch (const std::bad_alloc &) {
    return &hostOutOfMemory;
  }
}

template <typename T>
T &require(T *pointer, std::string_view name) {
  if (!pointer)
    failArgument("'", name, "' is null");
  return *pointer;
}

/// Checks a struct that starts with its own size.
template <typename T>
const T &requireSized(const T *pointer, std::string_view name) {
  if (require(pointer, name).structSize != sizeof(T))
    failArgument("the structSize of '", name, "' is ", pointer->structSize,
                 ", but this runtime expects ", sizeof(T));
  return *pointer;
}

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_HANDLES_H
