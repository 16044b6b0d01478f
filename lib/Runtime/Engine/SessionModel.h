//===- SessionModel.h - Steps of a compiled program -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_SESSIONMODEL_H
#define PARTITA_LIB_RUNTIME_ENGINE_SESSIONMODEL_H

#include "Runtime/Engine/Batch.h"
#include "Runtime/Session/Session.h"

namespace partita::runtime::engine {

/// Calls the functions of Base/Step.h, on a session that holds the cache.
class SessionModel final : public Model {
public:
  /// Throws unless the program has such functions, and all its weights.
  SessionModel(std::shared_ptr<const Program> program,
               std::shared_ptr<Parameters> parameters);

  const Limits &getLimits() const override { return limits; }
  void run(Batch &batch) override;

  bool isOnGpus() const { return !parameters->getDevices().sharesHostMemory(); }
  int32_t getStageCount() const { return stageCount; }
  int32_t getDeviceCount() const { return any.entry.signature.deviceCount; }
  int32_t getMeshSize() const;
  /// See partitaEngineGetStatistic.
  int64_t getStatistic(int32_t device, PartitaStatistic statistic) const;
  const PartitaExecutable *getExecutable(int32_t index) const;

private:
  struct Callee {
    explicit Callee(Session::Entry &entry);

    Session::Entry &entry;
    /// For each of its symbols.
    std::vector<int64_t Sizes::*> symbols;
    Sizes bounds = {};
  };

  void call(const Callee &callee, Batch &batch, Executable::Extent extent);

  std::shared_ptr<Parameters> parameters;
  Session session;
  Limits limits;
  Callee any, single;
  int32_t stageCount;
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_SESSIONMODEL_H
