//===- Session.h - The state of one use of a model ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_SESSION_H
#define PARTITA_LIB_RUNTIME_SESSION_SESSION_H

#include "Runtime/Handles.h"
#include "Runtime/Session/Boundary.h"
#include "Runtime/Session/NamedWeights.h"
#include "Runtime/Session/Variable.h"
#include "partita-c/session.h"

namespace partita::runtime {

/// Holds a program's globals, and adds them and the weights to each call.
class Session {
public:
  /// A function, which is loaded when it is first named.
  struct Entry {
    Entry(const Session &session, const Function &function);

    PartitaExecutable executable;
    Boundary inputs, outputs;
    PartitaSignature signature;

    /// The arguments that the session adds, as of this generation of weights.
    std::vector<PartitaTensor> arguments;
    std::vector<NamedWeights::Weight> weights;
    std::optional<uint64_t> generation;
  };

  Session(std::shared_ptr<const Program> program,
          std::shared_ptr<Parameters> parameters,
          const PartitaSessionOptions &options);

  Entry &getEntry(const char *function);
  void inferShapes(const char *function, const PartitaCall &call,
                   int64_t *sizes);
  void run(const char *function, const PartitaCall &call);
  /// As `run`, but neither waits for other calls nor holds them up. None of
  /// them may write a byte that another uses, and none may write to a weight.
  void runBesideOthers(Entry &entry, const PartitaCall &call,
                       Executable::Extent extent);
  void reset();

  const PartitaTensorInfo *getGlobal(int32_t index) const;
  int64_t getGlobalBytes(int32_t device) const;
  void readGlobal(const std::string &name, const PartitaTensor &tensor);
  void writeGlobal(const std::string &name, const PartitaTensor &tensor);

private:
  /// Counts the globals against the memory limits.
  void claimGlobals();
  void initialize(Variable &global, const format::GlobalT &declared);
  void copyWeight(Variable &variable, const NamedWeights::Weight &weight);
  /// Returns null for a weight that no function writes to.
  Variable *findVariable(const PartitaTensorInfo &part);
  void bindWeights(Entry &entry);
  /// The entry's weights must be bound.
  static void runInParts(Entry &entry, const PartitaCall &call,
                         Boundary &inputs, Boundary &outputs,
                         Executable::Extent extent);
  Variable &findGlobal(const std::string &name, const PartitaTensor &tensor);

  std::shared_ptr<const Program> program;
  std::shared_ptr<Parameters> parameters;
  NamedWeights &named;
  PartitaProcessGroup processGroup;
  bool trace;
  /// For each weight and global, its parts in all functions.
  std::map<std::string, std::vector<const PartitaTensorInfo *>> parts;
  /// In the program's order.
  std::vector<std::unique_ptr<Variable>> globals;
  /// By device.
  std::vector<int64_t> globalBytes;
  std::optional<Parameters::Tenant> tenant;

  /// Held for a whole call, and guards the variables' contents.
  Mutex callMutex{parameters->getDevices().sharesHostMemory()};
  std::map<std::string, std::unique_ptr<Variable>> writtenWeights;
  /// Separate, so that another thread can find an executable to cancel.
  Mutex entriesMutex{parameters->getDevices().sharesHostMemory()};
  std::map<const Function *, Entry> entries;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_SESSION_H
