//===- CudaDriver.cpp - Runs programs on GPUs -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/CudaDriver.h"

#include "Runtime/Cuda/Activations.h"
#include "Runtime/Cuda/CudaRunner.h"
#include "Runtime/Cuda/Devices.h"
#include "Runtime/MappedPages.h"

#include <algorithm>
#include <charconv>

namespace partita::runtime::cuda {

static void checkChip(const Api &api, int ordinal, std::string_view chip) {
  int needed = 0;
  if (!chip.starts_with("sm_") ||
      std::from_chars(chip.begin() + 3, chip.end(), needed).ec != std::errc())
    failProgram("its chip, '", chip, "', is not a GPU");
  int capability = getComputeCapability(api, ordinal);
  // Code for a chip such as sm_90a runs on no later one.
  if (capability < needed || (chip.ends_with('a') && capability != needed))
    fail(PartitaErrorUnavailable, "the program was compiled for ", chip,
         ", but GPU ", ordinal, " is sm_", capability,
         capability < 80
             ? "; Partita needs sm_80 or later, so use the target host"
             : "; compile it again for that chip",
         api.isSimulator() ? ", or set PARTITA_SIM_CHIP" : "");
}

/// Prefers the cubin, which needs no compiling and no driver as new as the PTX.
static Owned<ModuleHandle> loadModule(const Gpu &gpu,
                                      const format::BinaryT &binary) {
  const Api &api = gpu.api;
  ModuleHandle module = nullptr;
  Result result =
      binary.object.empty()
          ? Result::NoBinaryForGpu
          : api.moduleLoadData.attempt(&module, binary.object.data());
  if (result == Result::NoBinaryForGpu || result == Result::InvalidImage ||
      result == Result::InvalidSource ||
      result == Result::UnsupportedPtxVersion)
    result = api.moduleLoadData.attempt(&module, binary.ptx.c_str());
  api.moduleLoadData.check(result);
  return {module, {&gpu, &api.moduleUnload}};
}

CudaDriver::CudaDriver(const Api &api, const format::ProgramT &program,
                       const Function &function,
                       std::span<const int32_t> ordinals)
    : api(api), function(function) {
  bindDevices(program, ordinals);
  for (const Function::Step &step : function.steps) {
    if (const format::CopyT *copy = step.format->action.AsCopy()) {
      connect(*copy);
    } else if (const format::LaunchT *launch = step.format->action.AsLaunch()) {
      Device &device = devices[step.format->device];
      const format::KernelT &kernel = *function.format.kernels[launch->kernel];
      if (!device.kernels[launch->kernel].empty())
        continue;
      withPlace(concat("loading kernel '", kernel.name, "' on GPU ",
                       device.gpu->ordinal),
                [&] {
                  loadKernel(program, device, launch->kernel);
                  if (kernel.product && blasLt.isOn())
                    offerProduct(program, step.format->device, launch->kernel);
                });
    }
  }
  for (const Function::Step &step : function.steps)
    if (step.expansionSize)
      findNcclGroup(*step.format->action.AsCollective());
}

void CudaDriver::bindDevices(const format::ProgramT &program,
                             std::span<const int32_t> ordinals) {
  int count = countGpus(api);
  for (int32_t ordinal : ordinals) {
    if (ordinal < 0 || ordinal >= count)
      fail(PartitaErrorUnavailable, "logical device ", devices.size(),
           " is bound to GPU ", ordinal, ", but there ",
           count == 1 ? "is only " : "are only ", count,
           "; bind several logical devices to one GPU, as with devices 0,0",
           api.isSimulator() ? ", or set PARTITA_SIM_DEVICES" : "");
    checkChip(api, ordinal, program.chip);
    Device &device = devices.emplace_back();
    device.gpu = &gpus.try_emplace(ordinal, api, ordinal).first->second;
    device.kernels.resize(function.format.kernels.size());
  }
}

void CudaDriver::loadKernel(const format::ProgramT &program, Device &device,
                            uint32_t index) {
  constexpr int64_t defaultSharedLimit = 48 << 10;
  const format::KernelT &kernel = *function.format.kernels[index];
  ExprValues values;
  values.evaluate(kernel.exprs, {});
  CurrentGpu current(*device.gpu);
  for (const auto &variant : kernel.variants) {
    Owned<ModuleHandle> &module =
        modules[{device.gpu->ordinal, variant->binary}];
    if (!module)
      module = loadModule(*device.gpu, *program.binaries[variant->binary]);
    KernelHandle &handle = device.kernels[index].emplace_back();
    api.moduleGetFunction(&handle, module.get(), variant->symbol.c_str());

    std::optional<int64_t> sharedBytes = values.getConstant(variant->scratch);
    if (!sharedBytes || *sharedBytes > INT32_MAX)
      failProgram("a kernel's shared memory has no fixed size");
    if (*sharedBytes > defaultSharedLimit)
      api.funcSetAttribute(handle, attributeMaxDynamicSharedBytes,
                           static_cast<int>(*sharedBytes));
  }
}

void CudaDriver::offerProduct(const format::ProgramT &program, uint32_t device,
                              uint32_t kernel) {
  const format::ProductT &product = *function.format.kernels[kernel]->product;
  const Gpu &gpu = getGpu(device);
  bool isFirst = !blasLts.contains(&gpu);
  std::optional<BlasLt> &library = blasLts[&gpu];
  if (isFirst)
    blasLt.attempt([&] { library.emplace(gpu); });
  if (!library)
    return;
  auto [tested, isNew] = exactActivations.try_emplace(
      {&gpu, product.operand_type, product.result_type, product.activation});
  bool &isExact = tested->second;
  if (isNew)
    blasLt.attempt([&] { isExact = hasExactActivation(*library, product); });
  if (!isExact)
    return;

  if (!product.result && devices[device].kernels[product.finish].empty())
    loadKernel(program, devices[device], product.finish);
  libraries.resize(devices.size(), {.takes = std::vector<bool>(
                                        function.format.kernels.size())});
  libraries[device].workspaceBytes = library->workspaceBytes;
  libraries[device].takes[kernel] = true;
}

void CudaDriver::connect(const format::CopyT &copy) {
  int32_t from = function.buffers[copy.source].device;
  if (from == PARTITA_OFFLOADED)
    return;
  const Gpu &source = getGpu(from);
  const Gpu &destination = getGpu(function.buffers[copy.destination].device);
  std::pair route(source.ordinal, destination.ordinal);
  if (&source != &destination && !peers.contains(route))
    peers[route] = connectPeers(source, destination, graphs.isOn());
}

void CudaDriver::findNcclGroup(const format::CollectiveT &collective) {
  std::vector<int> ordinals;
  for (uint32_t input : collective.inputs) {
    int ordinal = getGpu(function.buffers[input].device).ordinal;
    // NCCL refuses ranks that share a GPU, and would trust peer access that
    // failed our test.
    for (int other : ordinals)
      if (other == ordinal ||
          (peers.at({other, ordinal}) == PeerCopies::Nowhere &&
           claimsPeerAccess(api, other, ordinal)))
        return;
    ordinals.push_back(ordinal);
  }
  if (!NcclGroup::supports(collective))
    return;
  if (std::shared_ptr<NcclGroup> group = NcclGroup::get(api, ordinals)) {
    ncclCollectives[&collective] = group.get();
    ncclGroups.insert(std::move(group));
  }
}

NcclGroup *
CudaDriver::getNcclGroup(const format::CollectiveT &collective) const {
  auto found = ncclCollectives.find(&collective);
  return found == ncclCollectives.end() ? nullptr : found->second;
}

void CudaDriver::pollNccl() const {
  for (const std::shared_ptr<NcclGroup> &group : ncclGroups)
    group->poll();
}

void CudaDriver::drain() const {
  for (const std::shared_ptr<NcclGroup> &group : ncclGroups)
    group->abortIfFailed();
  for (const auto &[ordinal, gpu] : gpus)
    gpu.drain();
}

Memory CudaDriver::freeAfterWork(Owned<char *> memory) const {
  // A call may return with work queued, and any of the GPUs may be copying.
  Memory::deleter_type release = [this,
                                  free = memory.get_deleter()](char *address) {
    drain();
    free(address);
  };
  return {memory.release(), std::move(release)};
}

Memory CudaDriver::allocate(uint32_t device, int64_t bytes) {
  return bytes ? freeAfterWork(allocateOnGpu(getGpu(device), bytes)) : nullptr;
}

Memory CudaDriver::allocateStatuses(uint32_t device, int64_t bytes) {
  // Kernels write them only on an error, so host memory costs nothing, and
  // saves each call a memset and a copy.
  return freeAfterWork(allocatePinned(getGpu(device), bytes));
}

Memory CudaDriver::upload(uint32_t device, const void *data, int64_t bytes,
                          PartitaMemory memory) {
  constexpr int64_t pieceBytes = 16 << 20;
  Memory copy = allocate(device, bytes);
  CurrentGpu current(getGpu(device));
  for (int64_t offset = 0; offset < bytes; offset += pieceBytes) {
    const char *piece = static_cast<const char *>(data) + offset;
    int64_t size = std::min(pieceBytes, bytes - offset);
    api.memcpyHtoDAsync(copy.get() + offset, piece, size, nullptr);
    api.streamSynchronize(nullptr);
    if (memory == PartitaMemoryMappedFile)
      dropMappedPages(piece, size);
  }
  return copy;
}

std::unique_ptr<Runner> CudaDriver::createRunner() {
  return createCudaRunner(*this);
}

} // namespace partita::runtime::cuda
