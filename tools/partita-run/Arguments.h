//===- Arguments.h - The tensors of a call --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_ARGUMENTS_H
#define TOOLS_PARTITA_RUN_ARGUMENTS_H

#include "Runtime/Session/Tensor.h"
#include "partita-c/session.h"
#include "partita-run/Options.h"

namespace partita::tools {

/// Reads what an --input names, from the `earlier` outputs if it is among them.
Tensor readInput(std::span<const OutputFile> earlier, const std::string &spec);

/// The inputs that the command line names for one call, and room for results.
class Arguments {
public:
  /// Checks all that needs no file, so that no call runs ahead of a mistake.
  Arguments(PartitaSession *session, const CallOptions &options);
  Arguments(const Arguments &) = delete;

  /// Reads the inputs. The files of earlier calls, which are not written yet,
  /// stand in for those of their names.
  void read(std::span<const OutputFile> earlier);
  void run() const;

  /// Prints the results, unless --output says where to save them.
  void printResults() const;
  std::vector<OutputFile> getOutputFiles() const;

private:
  /// Tensors, and the views of them that the runtime takes.
  struct List {
    void add(Tensor tensor, const PartitaTensorInfo &info);

    std::vector<Tensor> tensors;
    std::vector<PartitaTensor> views;
  };

  void checkInputCount() const;
  void checkOutputPaths() const;
  void setSymbols();
  void allocateOutputs();

  PartitaSession *session;
  const CallOptions &options;
  const PartitaSignature *signature = nullptr;
  List inputs, outputs;
  std::vector<int64_t> symbols;
  PartitaCall call = {.structSize = sizeof(PartitaCall)};
};

/// Returns what the runtime takes for a tensor, which must outlive it.
PartitaTensor getView(const Tensor &tensor);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_ARGUMENTS_H
