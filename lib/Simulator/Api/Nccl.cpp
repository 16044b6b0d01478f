//===- Nccl.cpp - The API of NCCL -----------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Entry.h"
#include "Simulator/Nccl/Declarations.h"

#include <cstring>
#include <utility>

using namespace partita::sim;

namespace {
/// What the calling thread has asked for since its outermost ncclGroupStart.
struct Group {
  unsigned depth = 0;
  /// The first error, which spoils the whole group.
  ncclResult_t error = ncclSuccess;
  std::vector<Collective> collectives;
  std::vector<Communicator> joining;
  std::vector<ncclComm_t *> results;
};
} // namespace

static thread_local Group group;

static Handle toHandle(const void *pointer) {
  return reinterpret_cast<Handle>(pointer);
}

static ncclResult_t call(const char *name, const Body &body,
                         CallKind kind = CallKind::Ordinary) {
  switch (enter(name, body, kind)) {
  case Status::Success:
    return ncclSuccess;
  case Status::InvalidValue:
  case Status::InvalidDevice:
  case Status::InvalidHandle:
    return ncclInvalidArgument;
  case Status::IllegalState:
    return ncclInvalidUsage;
  default:
    return ncclUnhandledCudaError;
  }
}

/// Returns what the call that ends the group gives, if nothing fails.
static ncclResult_t issue(Machine &machine, const Group &calls) {
  if (!calls.joining.empty() && !calls.collectives.empty())
    fail(Status::IllegalState,
         "creating communicators needs a group of its own");
  std::vector<Handle> used;
  if (calls.joining.empty()) {
    machine.network.run(calls.collectives);
    for (const Collective &part : calls.collectives)
      used.push_back(part.communicator);
  } else {
    used = machine.network.connect(calls.joining);
    for (size_t index = 0; index < used.size(); ++index)
      *calls.results[index] = reinterpret_cast<ncclComm_t>(used[index]);
  }
  if (machine.config.ncclBlocks || used.empty())
    return ncclSuccess;
  for (Handle handle : used)
    machine.network.get(handle).pendingPolls = 2;
  return ncclInProgress;
}

/// Lets `add` put a call into the open group, or into one that ends at once.
template <typename Fn>
static ncclResult_t callInGroup(const char *name, Fn add) {
  ncclResult_t issued = ncclSuccess;
  ncclResult_t result = call(name, [&](Machine &machine) {
    Group alone;
    add(machine, group.depth ? group : alone);
    if (!group.depth)
      issued = issue(machine, alone);
  });
  if (group.depth && group.error == ncclSuccess)
    group.error = result;
  return result == ncclSuccess ? issued : result;
}

static void addRank(Group &calls, ncclComm_t *result, Handle clique, int rank,
                    int ranks, unsigned device) {
  if (rank < 0 || rank >= ranks || ranks > 1 << 16)
    fail(Status::InvalidValue, "there is no rank ", rank, " among ", ranks);
  required(result) = nullptr;
  calls.joining.push_back({clique, unsigned(rank), unsigned(ranks), device});
  calls.results.push_back(result);
}

static ncclResult_t addCollective(const char *name, Collective::Kind kind,
                                  const void *input, void *output, size_t count,
                                  unsigned type, unsigned reduction,
                                  ncclComm_t communicator,
                                  cudaStream_t stream) {
  // In the order of ncclDataType_t.
  static constexpr std::string_view types[] = {
      "s8", "u8", "s32", "u32", "s64", "u64", "f16", "f32", "f64", "bf16"};
  return callInGroup(name, [&](Machine &machine, Group &calls) {
    if (type >= std::size(types) || reduction > Collective::Average)
      fail(Status::InvalidValue, "unsupported data type ", type,
           " or reduction ", reduction);
    Handle handle = toHandle(stream);
    if (Machine::isDefaultStream(handle))
      handle = machine.getPrimaryContext(
          machine.network.get(toHandle(communicator)).device);
    Collective part{{kind, count, *Type::parse(types[type]),
                     Collective::Operator(reduction)},
                    toHandle(input),
                    toHandle(output),
                    toHandle(communicator),
                    handle};
    machine.network.check(part);
    calls.collectives.push_back(part);
  });
}

static ncclResult_t query(const char *name, ncclComm_t communicator,
                          unsigned Communicator::*field, int *result) {
  return call(name, [&](Machine &machine) {
    required(result) = machine.network.get(toHandle(communicator)).*field;
  });
}

static void failToFinish() {
  fail(Status::IllegalState,
       "this would hang: a communicator with an error must be aborted");
}

extern "C" {

ncclResult_t ncclGetVersion(int *version) {
  setIfWanted(version, 22809);
  return version ? ncclSuccess : ncclInvalidArgument;
}

const char *ncclGetErrorString(ncclResult_t result) {
  const char *texts[] = {"no error",
                         "unhandled CUDA error",
                         "system error",
                         "internal error",
                         "invalid argument",
                         "invalid usage",
                         "a remote rank has failed",
                         "the call is in progress"};
  return unsigned(result) < std::size(texts) ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t) {
  thread_local char text[1024];
  partitaSimLastFault(text, sizeof(text));
  return text;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return call(__func__, [&](Machine &machine) {
    Handle clique = machine.newHandle();
    required(id) = {};
    std::memcpy(id->internal, &clique, sizeof(clique));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int ranks,
                              ncclUniqueId id, int rank) {
  return callInGroup(__func__, [&](Machine &machine, Group &calls) {
    Handle clique;
    std::memcpy(&clique, id.internal, sizeof(clique));
    addRank(calls, communicator, clique, rank, ranks,
            machine.getCurrentDevice());
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t *communicators, int ranks,
                             const int *devices) {
  return callInGroup(__func__, [&](Machine &machine, Group &calls) {
    if (ranks < 1)
      fail(Status::InvalidValue, "a communicator needs at least one rank");
    Handle clique = machine.newHandle();
    for (int rank = 0; rank < ranks; ++rank)
      addRank(calls, communicators + rank, clique, rank, ranks,
              machine.checkDevice(devices ? devices[rank] : rank));
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  return call(__func__, [&](Machine &machine) {
    if (machine.network.get(toHandle(communicator)).hasFailed)
      failToFinish();
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  auto destroy = [&](Machine &machine) {
    if (communicator && machine.network.get(toHandle(communicator)).hasFailed)
      failToFinish();
    if (communicator)
      machine.network.destroy(toHandle(communicator));
  };
  return call(__func__, destroy, CallKind::Releases);
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  auto abort = [&](Machine &machine) {
    if (communicator)
      machine.network.destroy(toHandle(communicator));
  };
  return call(__func__, abort, CallKind::Releases);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator,
                                   ncclResult_t *error) {
  return call(__func__, [&](Machine &machine) {
    Communicator &polled = machine.network.get(toHandle(communicator));
    required(error) = polled.hasFailed      ? ncclRemoteError
                      : polled.pendingPolls ? ncclInProgress
                                            : ncclSuccess;
    polled.pendingPolls -= polled.pendingPolls != 0;
  });
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int *count) {
  return query(__func__, communicator, &Communicator::ranks, count);
}

ncclResult_t ncclCommCuDevice(ncclComm_t communicator, int *device) {
  return query(__func__, communicator, &Communicator::device, device);
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int *rank) {
  return query(__func__, communicator, &Communicator::rank, rank);
}

ncclResult_t ncclGroupStart() {
  return call(__func__, [](Machine &) { ++group.depth; });
}

ncclResult_t ncclGroupEnd() {
  // The group closes whatever becomes of the call.
  bool wasOpen = group.depth != 0;
  Group ended =
      wasOpen && --group.depth == 0 ? std::exchange(group, {}) : Group();
  ncclResult_t issued = ncclSuccess;
  ncclResult_t result = call(__func__, [&](Machine &machine) {
    if (!wasOpen)
      fail(Status::IllegalState, "no group is open");
    if (ended.error == ncclSuccess)
      issued = issue(machine, ended);
  });
  if (ended.error != ncclSuccess)
    return ended.error;
  return result == ncclSuccess ? issued : result;
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count,
                           ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t communicator, cudaStream_t stream) {
  return addCollective(__func__, Collective::AllReduce, input, output, count,
                       type, reduction, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count,
                               ncclDataType_t type, ncclRedOp_t reduction,
                               ncclComm_t communicator, cudaStream_t stream) {
  return addCollective(__func__, Collective::ReduceScatter, input, output,
                       count, type, reduction, communicator, stream);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count,
                           ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return addCollective(__func__, Collective::AllGather, input, output, count,
                       type, Collective::Sum, communicator, stream);
}

} // extern "C"
