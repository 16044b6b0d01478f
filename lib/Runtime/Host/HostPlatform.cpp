//===- HostPlatform.cpp - Runs programs on the CPU ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Host/HostPlatform.h"

#include "Runtime/Channels/ProcessChannel.h"
#include "Runtime/Host/Cpu.h"
#include "Runtime/Host/HostMemory.h"
#include "Runtime/Host/HostRunner.h"

#include <cstring>
#include <map>

namespace partita::runtime {

static void checkCpu(const format::ProgramT &program) {
  std::string missing;
  for (const std::string &feature : program.cpu_features)
    if (lacksCpuFeature(feature))
      missing += concat(missing.empty() ? "" : ", ", feature);
  if (!missing.empty())
    fail(PartitaErrorUnavailable, "the program was compiled for the CPU '",
         program.chip, "', but this one lacks ", missing,
         "; pass it to partita-compile here");
}

namespace {
class HostDriver final : public Driver {
public:
  HostDriver(const Loading &loading, unsigned threadsPerDevice)
      : function(loading.function), processGroup(loading.processGroup),
        threadsPerDevice(threadsPerDevice) {
    const format::ProgramT &program = loading.program;
    checkCpu(program);
    for (const auto &kernel : function.format.kernels) {
      std::vector<HostKernel> &variants = kernels.emplace_back();
      for (const auto &variant : kernel->variants) {
        const std::vector<uint8_t> &object =
            program.binaries[variant->binary]->object;
        KernelLibrary &library =
            libraries.try_emplace(variant->binary, object).first->second;
        variants.push_back(library.getKernel(variant->symbol));
      }
    }
  }

  std::unique_ptr<Runner> createRunner(bool) override {
    Channels channels;
    for (const auto &channel : function.format.channels) {
      if (channel->spans_processes)
        channels.push_back(std::make_unique<ProcessChannel>(processGroup));
      else
        channels.emplace_back();
    }
    return createHostRunner(function, kernels, std::move(channels),
                            threadsPerDevice);
  }

private:
  const Function &function;
  const PartitaProcessGroup &processGroup;
  unsigned threadsPerDevice;
  std::map<uint32_t, KernelLibrary> libraries;
  HostKernels kernels;
};

class HostPlatform final : public Platform {
public:
  explicit HostPlatform(unsigned threadsPerDevice)
      : threadsPerDevice(threadsPerDevice) {}

  Memory allocate(uint32_t, int64_t bytes) override {
    return allocateHostMemory(bytes);
  }
  Memory adopt(uint32_t, Memory memory, int64_t bytes) override {
    preferHugePages(memory.get(), bytes);
    return memory;
  }

  void write(uint32_t, char *destination, const void *source,
             int64_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void read(uint32_t, void *destination, const char *source,
            int64_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void clear(uint32_t, char *destination, int64_t bytes) override {
    std::memset(destination, 0, bytes);
  }

  bool sharesHostMemory() const override { return true; }
  bool hasClock() const override { return true; }

  std::unique_ptr<Driver> load(const Loading &loading) override {
    return std::make_unique<HostDriver>(loading, threadsPerDevice);
  }

private:
  unsigned threadsPerDevice;
};
} // namespace

std::unique_ptr<Platform> createHostPlatform(unsigned threadsPerDevice) {
  return std::make_unique<HostPlatform>(threadsPerDevice);
}

} // namespace partita::runtime
