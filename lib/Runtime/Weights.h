//===- Weights.h - Finds or makes the forms that a call reads -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_WEIGHTS_H
#define PARTITA_LIB_RUNTIME_WEIGHTS_H

#include "Runtime/Driver.h"
#include "Runtime/Parameters.h"

namespace partita::runtime {

/// An executable's view of its parameters. Safe to use from any thread.
class Weights {
public:
  /// One call in progress.
  struct Request {
    const PartitaCall &call;
    const Shards &shards;
    const Plan &plan;
    std::span<char *> blocks;
    std::span<DeviceStatistics> statistics;
    /// Runs one of the function's recipes to its end. Null in a captured call,
    /// which cannot wait for one.
    std::function<void(const Function::Phase &)> prepare;
  };

  Weights(Parameters &parameters, const Function &function, bool countsGlobals);

  Parameters::Tenant &getTenant() { return tenant; }

  /// Gives the size of each block, as the tenant should count it.
  void findHeldSizes(const PartitaCall &call, const Plan &plan,
                     std::vector<int64_t> &sizes) const;

  /// Points the blocks at the call's tensors, or at the forms that stand for
  /// them, making those that no executable has. They last as long as the
  /// result.
  std::shared_ptr<const Binding> bind(const Request &request);

private:
  std::vector<Parameters::Holding> makeKeys(bool countsGlobals);
  /// Whether steps read a copy of a weight, rather than the call's tensor.
  bool isCopied(const Request &request, uint32_t block) const;
  /// Whether that copy is kept for later calls.
  bool isKept(const Request &request, uint32_t block) const {
    return function.externals[block].usedByCalls && isCopied(request, block);
  }
  bool serves(const Binding &binding, const Request &request) const;
  Form::Source describe(const Request &request, uint32_t block) const;
  Memory copy(const Request &request, uint32_t block);
  void pointBlocks(const Request &request, const Binding &binding) const;
  std::shared_ptr<const Binding> derive(const Request &request);
  /// Fills in those of the recipe's results that `made` has no memory for.
  void prepare(const Request &request, const Function::Phase &recipe,
               std::span<const std::shared_ptr<Form>> made);

  Devices &devices;
  const Function &function;
  const bool sharesHostMemory;
  /// By block, for weights, packed forms and constants.
  std::vector<std::string> keys;
  Parameters::Tenant tenant;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_WEIGHTS_H
