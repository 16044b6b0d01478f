//===- PeerAccess.h - Decides how two GPUs exchange data ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_PEERACCESS_H
#define PARTITA_LIB_RUNTIME_CUDA_PEERACCESS_H

#include "Runtime/Cuda/Gpu.h"

namespace partita::runtime::cuda {

/// Where copies from one GPU to another can go directly.
enum class PeerCopies {
  Unsupported,
  /// The driver offers them, but a test copy arrived wrong.
  Corrupted,
  InStreams,
  InGraphsToo
};

/// Enables direct access between two GPUs. Some machines claim access and then
/// corrupt data, and none promises it to graphs, so this tries copies.
PeerCopies connectPeers(const Gpu &source, const Gpu &destination,
                        bool triesGraphs);

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_PEERACCESS_H
