//===- CudaDriver.cpp - A function loaded onto GPUs -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/CudaDriver.h"
#include "Base/Step.h"

#include "Runtime/Cuda/CallerCapture.h"
#include "Runtime/Cuda/CudaChannels.h"
#include "Runtime/Cuda/CudaRunner.h"
#include "Runtime/Cuda/GpuInfo.h"
#include "Runtime/Cuda/MatmulRoutine.h"
#include "Runtime/TensorType.h"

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
Owned<ModuleHandle>
CudaDriver::loadModule(const Gpu &gpu, const format::BinaryT &binary) const {
  ModuleHandle module = nullptr;
  Result result =
      binary.object.empty()
          ? Result::NoBinaryForGpu
          : api.moduleLoadData.attempt(&module, binary.object.data());
  if (result == Result::NoBinaryForGpu || result == Result::InvalidImage ||
      result == Result::InvalidSource ||
      result == Result::UnsupportedPtxVersion) {
    // The simulator is meant to run PTX.
    if (!binary.object.empty() && !api.isSimulator())
      fallbacks.add(concat("the driver compiled PTX for GPU ", gpu.ordinal,
                           ": it refused the program's cubin with error ",
                           static_cast<int>(result)));
    result = api.moduleLoadData.attempt(&module, binary.ptx.c_str());
  }
  api.moduleLoadData.check(result);
  return {module, {&gpu, &api.moduleUnload}};
}

CudaDriver::CudaDriver(CudaPlatform &platform, const Loading &loading)
    : api(platform.api), devices(loading.devices), function(loading.function),
      processGroup(loading.processGroup), fallbacks(loading.fallbacks),
      platform(platform), loaded(function.getDeviceCount()) {
  const format::ProgramT &program = loading.program;
  for (int32_t device : function.usedDevices)
    checkChip(api, platform.getOrdinal(device), program.chip);
  for (int32_t device : function.usedDevices) {
    loaded[device].gpu = &platform.open(device);
    loaded[device].kernels.resize(function.format.kernels.size());
  }
  std::set<uint32_t> localChannels;
  for (const Function::Step &step : function.steps) {
    if (const format::CopyT *copy = step.format->action.AsCopy()) {
      connect(*copy);
    } else if (step.fallbackSize) {
      localChannels.insert(step.format->action.AsCollective()->channel);
    } else if (const format::LaunchT *launch =
                   findLaunch(step.format->action)) {
      Device &device = loaded[step.format->device];
      const format::KernelT &kernel = *function.format.kernels[launch->kernel];
      withPlace(concat("loading kernel '", kernel.name, "' on GPU ",
                       device.gpu->ordinal),
                [&] {
                  loadKernel(program, device, launch->kernel);
                  if (step.format->action.AsLibraryCall())
                    loadLibraryCall(program, &step - function.steps.data());
                });
    }
  }

  isGraphableStep =
      std::ranges::any_of(program.globals,
                          [](const auto &global) {
                            return global->name ==
                                   partita_base::step::kLimitsGlobal;
                          }) &&
      std::ranges::all_of(peers,
                          [](const auto &route) {
                            return route.second == PeerCopies::InGraphsToo;
                          }) &&
      std::ranges::none_of(function.getWeights(),
                           &Function::External::isOffloaded);

  for (uint32_t channel : localChannels)
    if (NcclGroup *group = findNcclGroup(*function.format.channels[channel]))
      ncclGroups[channel] = group;
  for (const Function::Step &step : function.steps)
    if (const format::CollectiveT *collective =
            step.format->action.AsCollective();
        collective && ncclGroups.contains(collective->channel) &&
        !NcclGroup::supports(*collective))
      nccl.noteFallback(
          concat("it cannot sum ",
                 dtypes[static_cast<size_t>(collective->dtype)].name));
}

void CudaDriver::loadKernel(const format::ProgramT &program, Device &device,
                            uint32_t index) {
  if (!device.kernels[index].empty())
    return;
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

std::unique_ptr<GpuRoutine> CudaDriver::createRoutine(const std::string &name,
                                                      uint32_t device) {
  if (name == "cublaslt.matmul")
    return blasLt.isOn()
               ? createMatmulRoutine(platform, devices, device, blasLt)
               : nullptr;
  fallbacks.add(concat("generated kernels ran in place of ", name,
                       ": this runtime has no such routine"));
  return nullptr;
}

void CudaDriver::loadLibraryCall(const format::ProgramT &program,
                                 uint32_t step) {
  const format::StepT &source = *function.steps[step].format;
  const format::LibraryCallT &call = *source.action.AsLibraryCall();
  Device &device = loaded[source.device];
  auto [found, isNew] = device.routines.try_emplace(call.routine);
  std::unique_ptr<GpuRoutine> &routine = found->second;
  if (isNew)
    routine = createRoutine(call.routine, source.device);
  if (!routine)
    return;
  stepRoutines.resize(function.steps.size());
  stepRoutines[step] = routine.get();
  if (call.finish && routine->refusal.empty())
    loadKernel(program, device, call.finish->kernel);
}

void CudaDriver::connect(const format::CopyT &copy) {
  int32_t from = function.buffers[copy.source].device;
  if (from == PARTITA_OFFLOADED)
    return;
  const Gpu &source = getGpu(from);
  const Gpu &destination = getGpu(function.buffers[copy.destination].device);
  if (&source != &destination)
    peers[{source.ordinal, destination.ordinal}] =
        platform.connect(source, destination, graphs.isOn());
}

NcclGroup *CudaDriver::findNcclGroup(const format::ChannelT &channel) {
  std::vector<int> ordinals;
  for (uint32_t device : channel.devices)
    ordinals.push_back(getGpu(device).ordinal);
  // NCCL is for ranks that each have a GPU.
  if (!nccl.isOn() ||
      std::set(ordinals.begin(), ordinals.end()).size() < ordinals.size())
    return nullptr;

  auto isCorrupted = [&](const auto &route) {
    return route.second == PeerCopies::Corrupted &&
           std::ranges::count(ordinals, route.first.first) &&
           std::ranges::count(ordinals, route.first.second);
  };
  NcclGroup *group = nullptr;
  if (std::ranges::any_of(peers, isCorrupted))
    nccl.noteFallback("it would trust peer access that corrupted a test copy");
  // No order holds between our collectives and the group's.
  else if (processGroup.takesGpuMemory)
    nccl.noteFallback(
        "it can deadlock beside the process group's own communicators");
  else
    nccl.attempt([&] { group = &platform.getNccl(ordinals); });
  return group;
}

Channels CudaDriver::createChannels(bool isForCaptures) const {
  Channels channels;
  for (const auto &channel : function.format.channels) {
    auto group = ncclGroups.find(channels.size());
    if (channel->spans_processes && processGroup.takesGpuMemory) {
      channels.push_back(std::make_unique<ProcessChannel>(processGroup));
    } else if (channel->spans_processes) {
      channels.push_back(
          std::make_unique<StagedProcessChannel>(api, processGroup));
    } else if (group != ncclGroups.end() && !isForCaptures) {
      channels.push_back(std::make_unique<NcclChannel>(*group->second));
    } else {
      if (group != ncclGroups.end())
        nccl.noteFallback("with several GPUs in a process, it can deadlock in "
                          "a captured graph");
      channels.emplace_back();
    }
  }
  return channels;
}

bool CudaDriver::prefersCopies(const format::CollectiveT &collective,
                               int64_t bytes) const {
  const format::ChannelT &channel = function.getChannel(collective);
  if (!isGraphableStep || !graphs.isOn() || channel.spans_processes)
    return false;
  // Each rank copies every other's whole part. For a sum among more than two,
  // that is more than NCCL moves, which only a long prompt notices.
  constexpr int64_t mostExtraBytes = 8 << 20;
  return collective.kind != format::CollectiveKind::AllReduce ||
         bytes * (std::ssize(channel.devices) - 2) <= mostExtraBytes;
}

void CudaDriver::pollNccl() const {
  for (const auto &[channel, group] : ncclGroups)
    group->poll();
}

std::unique_ptr<Capture>
CudaDriver::findCapture(const PartitaCall &call) const {
  return findCallerCapture(*this, call);
}

std::unique_ptr<Runner> CudaDriver::createRunner(bool isForCaptures) {
  return createCudaRunner(*this, isForCaptures);
}

} // namespace partita::runtime::cuda
