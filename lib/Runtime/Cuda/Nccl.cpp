//===- Nccl.cpp - Collectives through NCCL --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Nccl.h"

#include "Runtime/Installation.h"
#include "Runtime/TensorType.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace partita::runtime::cuda {
using format::CollectiveKind;
using Communicator = OpaqueCommunicator *;

static constexpr int ncclSuccess = 0, ncclInProgress = 7, ncclSum = 0,
                     ncclUint8 = 1, unsupported = -1;

/// The ncclDataType_t of each PartitaDType.
static constexpr std::array<int, dtypes.size()> ncclTypes = {
    6, 9, 7, 8, unsupported, 0, 1, unsupported, 2, 4, unsupported, unsupported};

struct NcclApi {
  template <typename Function>
  void load(Function *&function, const char *name) {
    function =
        reinterpret_cast<Function *>(library ? dlsym(library, name) : nullptr);
    isComplete &= function != nullptr;
  }

  explicit NcclApi(void *library) : library(library) {
    load(getErrorString, "ncclGetErrorString");
    load(commInitAll, "ncclCommInitAll");
    load(commDestroy, "ncclCommDestroy");
    load(commAbort, "ncclCommAbort");
    load(commGetAsyncError, "ncclCommGetAsyncError");
    load(groupStart, "ncclGroupStart");
    load(groupEnd, "ncclGroupEnd");
    load(allReduce, "ncclAllReduce");
    load(reduceScatter, "ncclReduceScatter");
    load(allGather, "ncclAllGather");
  }

  void *library;
  bool isComplete = true;
  const char *(*getErrorString)(int);
  int (*commInitAll)(Communicator *, int, const int *);
  int (*commDestroy)(Communicator);
  int (*commAbort)(Communicator);
  int (*commGetAsyncError)(Communicator, int *);
  int (*groupStart)();
  int (*groupEnd)();
  using Reduction = int(const void *, void *, size_t, int, int, Communicator,
                        StreamHandle);
  Reduction *allReduce, *reduceScatter;
  int (*allGather)(const void *, void *, size_t, int, Communicator,
                   StreamHandle);
};

static const NcclApi &loadNccl(const Api &api) {
  if (api.isSimulator()) {
    static const NcclApi simulated(openSimulator());
    return simulated;
  }
  static const NcclApi real(openNccl());
  return real;
}

/// All ranks must see collectives in one order, also across communicators.
static std::mutex ncclMutex;

std::shared_ptr<NcclGroup> NcclGroup::get(const Api &api,
                                          const std::vector<int> &ordinals) {
  static std::map<std::pair<const Api *, std::vector<int>>,
                  std::weak_ptr<NcclGroup>>
      groups;
  const NcclApi &nccl = loadNccl(api);
  if (!nccl.isComplete)
    fail(PartitaErrorUnavailable, nccl.library
                                      ? "libnccl.so.2 is too old"
                                      : "libnccl.so.2 is not installed");
  std::lock_guard lock(ncclMutex);
  std::weak_ptr<NcclGroup> &known = groups[{&api, ordinals}];
  std::shared_ptr<NcclGroup> group = known.lock();
  if (!group)
    known = group = std::make_shared<NcclGroup>(api, nccl, ordinals);
  return group;
}

bool NcclGroup::supports(const format::CollectiveT &collective) {
  return collective.kind == CollectiveKind::AllGather ||
         ncclTypes[static_cast<size_t>(collective.dtype)] != unsupported;
}

NcclGroup::NcclGroup(const Api &api, const NcclApi &nccl,
                     const std::vector<int> &ordinals)
    : nccl(nccl), ordinals(ordinals) {
  for (int ordinal : ordinals)
    gpus.push_back(std::make_unique<Gpu>(api, ordinal));
}

NcclGroup::~NcclGroup() {
  std::lock_guard lock(ncclMutex);
  for (Communicator communicator : communicators)
    nccl.commDestroy(communicator);
}

void NcclGroup::abort() {
  for (Communicator communicator : communicators)
    nccl.commAbort(communicator);
  communicators.clear();
}

int NcclGroup::getState() const {
  int state = ncclSuccess;
  for (Communicator communicator : communicators) {
    int pending = ncclSuccess;
    if (int result = nccl.commGetAsyncError(communicator, &pending))
      return result;
    if (pending != ncclSuccess && pending != ncclInProgress)
      return pending;
    state = std::max(state, pending);
  }
  return state;
}

void NcclGroup::check(int result, std::string_view call) {
  // NCCL_COMM_BLOCKING=0 makes calls return before their work is even queued.
  while (result == ncclInProgress) {
    std::this_thread::yield();
    result = getState();
  }
  if (result == ncclSuccess)
    return;
  abort();
  fail(PartitaErrorDevice, call, " failed with NCCL error ", result, ": ",
       nccl.getErrorString(result));
}

void NcclGroup::createCommunicators() {
  if (!communicators.empty())
    return;
  // NCCL may leave any of its GPUs current.
  CurrentGpu restorer(*gpus.front());
  std::vector<Communicator> created(ordinals.size());
  int result = nccl.commInitAll(
      created.data(), static_cast<int>(ordinals.size()), ordinals.data());
  if (result == ncclSuccess || result == ncclInProgress)
    communicators = std::move(created);
  check(result, "ncclCommInitAll");
}

void NcclGroup::connect() {
  std::lock_guard lock(ncclMutex);
  createCommunicators();
}

void NcclGroup::issue(const format::CollectiveT &collective, int64_t bytes,
                      std::span<const Rank> ranks) {
  std::lock_guard lock(ncclMutex);
  createCommunicators();
  CurrentGpu restorer(*gpus.front());
  auto dtype = static_cast<size_t>(collective.dtype);
  NcclApi::Reduction *reduce = collective.kind == CollectiveKind::AllReduce
                                   ? nccl.allReduce
                                   : nccl.reduceScatter;
  check(nccl.groupStart(), "ncclGroupStart");
  int result = ncclSuccess;
  auto isAccepted = [&] {
    return result == ncclSuccess || result == ncclInProgress;
  };
  for (size_t rank = 0; rank < ranks.size() && isAccepted(); ++rank) {
    auto [input, output, stream] = ranks[rank];
    result =
        collective.kind == CollectiveKind::AllGather
            ? nccl.allGather(input, output, bytes, ncclUint8,
                             communicators[rank], stream)
            : reduce(input, output, bytes / dtypes[dtype].size,
                     ncclTypes[dtype], ncclSum, communicators[rank], stream);
  }
  // The group has to be closed even after an error.
  int ended = nccl.groupEnd();
  check(isAccepted() ? ended : result,
        format::EnumNameCollectiveKind(collective.kind));
}

void NcclGroup::abortIfFailed() {
  std::lock_guard lock(ncclMutex);
  if (int state = getState(); state != ncclSuccess && state != ncclInProgress) {
    unreported = state;
    abort();
  }
}

void NcclGroup::poll() {
  abortIfFailed();
  std::lock_guard lock(ncclMutex);
  check(std::exchange(unreported, ncclSuccess), "a queued collective");
}

} // namespace partita::runtime::cuda
