//===- Modules.cpp - The driver API: modules and functions ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Decode/Module.h"
#include "Simulator/Driver/Entry.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>

namespace partita::sim {

static bool isBinary(const char *image) {
  // A cubin, a fat binary, or the wrapper that nvcc puts around one.
  for (const char *magic : {"\177ELF", "\x50\xed\x55\xba", "\xb1\x43\x62\x46"})
    if (!std::strncmp(image, magic, 4))
      return true;
  return false;
}

static Handle load(Machine &machine, const char *image) {
  Handle context = machine.getCurrent();
  if (isBinary(&required(image)))
    throw Fault{Status::NoBinaryForGpu};
  Handle handle = machine.newHandle();
  Module &module =
      machine.modules.emplace(handle, Module{context}).first->second;
  auto allocate = [&](std::string_view name, uint64_t bytes) {
    uint64_t address = machine.allocate(bytes, Region::Variable, handle);
    module.variables.emplace(name, Span{address, address + bytes});
    return reinterpret_cast<std::byte *>(address);
  };
  try {
    for (Kernel &kernel :
         loadModule(image, machine.getChip(context), allocate)) {
      auto [entry, isNew] =
          module.functions.emplace(kernel.name, machine.newHandle());
      if (!isNew)
        fail(Status::InvalidPtx, "kernel '", kernel.name, "' is defined twice");
      unsigned room = defaultSharedBytes - kernel.staticSharedBytes;
      machine.functions.emplace(entry->second,
                                Function{context, std::move(kernel), room});
    }
  } catch (...) {
    machine.unloadModule(handle);
    throw;
  }
  return handle;
}

/// Of the options of cuModuleLoadDataEx, only the logs mean anything here.
static void writeLogs(unsigned count, const int *options, void **values,
                      const std::string &errors) {
  enum { InfoLog = 3, ErrorLog = 5 };
  auto find = [&](int option) {
    size_t index = std::find(options, options + count, option) - options;
    return index < count ? values[index] : nullptr;
  };
  for (int log : {InfoLog, ErrorLog})
    if (auto *buffer = static_cast<char *>(find(log)))
      std::snprintf(buffer,
                    unsigned(reinterpret_cast<uintptr_t>(find(log + 1))), "%s",
                    log == ErrorLog ? errors.c_str() : "");
}

template <typename Map>
static auto findByName(const Map &entries, const char *name) {
  auto it = entries.find(std::string_view(&required(name)));
  if (it == entries.end())
    throw Fault{Status::NotFound};
  return it->second;
}

static Module &getCurrentModule(Machine &machine, Handle handle) {
  Module &module = machine.getModule(handle);
  machine.requireCurrent(module.context, "the module");
  return module;
}

namespace {
/// CUfunction_attribute.
enum FunctionAttribute {
  MaxThreads,
  StaticSharedBytes,
  ConstantBytes,
  LocalBytes,
  Registers,
  PtxTarget,
  BinaryTarget,
  CacheMode,
  MaxDynamicSharedBytes,
  SharedCarveout,
};
} // namespace

static int getAttribute(const Chip &chip, const Function &function,
                        int attribute) {
  switch (attribute) {
  case MaxThreads:
    return function.kernel.maxThreads;
  case StaticSharedBytes:
    return function.kernel.staticSharedBytes;
  case LocalBytes:
    return function.kernel.localBytes;
  case PtxTarget:
  case BinaryTarget:
    return chip.capability;
  case MaxDynamicSharedBytes:
    return function.maxDynamicSharedBytes;
  case ConstantBytes:
  case Registers: // Only ptxas knows.
  case CacheMode:
  case SharedCarveout:
    return 0;
  default:
    fail(Status::InvalidValue, "function attribute ", attribute,
         " is not supported");
  }
}

extern "C" {

Status cuModuleLoadDataEx(Handle *module, const char *image, unsigned count,
                          const int *options, void **values) {
  return enter(__func__, [&](Machine &machine) {
    try {
      Handle &result = required(module);
      result = load(machine, image);
      writeLogs(count, options, values, "");
    } catch (const Fault &fault) {
      writeLogs(count, options, values, fault.message);
      throw;
    }
  });
}

Status cuModuleLoadData(Handle *module, const char *image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

Status cuModuleLoadFatBinary(Handle *module, const char *image) {
  return cuModuleLoadData(module, image);
}

Status cuModuleLoad(Handle *module, const char *path) {
  return enter(__func__, [&](Machine &machine) {
    Handle &result = required(module);
    std::ifstream file(&required(path));
    if (!file)
      fail(Status::FileNotFound, "cannot read '", path, "'");
    result = load(machine, concat(file.rdbuf()).c_str());
  });
}

Status cuModuleUnload(Handle module) {
  auto unload = [&](Machine &machine) { machine.unloadModule(module); };
  return enter(__func__, unload, CallKind::Releases);
}

Status cuModuleGetFunction(Handle *function, Handle module, const char *name) {
  return enter(__func__, [&](Machine &machine) {
    required(function) =
        findByName(getCurrentModule(machine, module).functions, name);
  });
}

Status cuModuleGetGlobal_v2(uint64_t *address, size_t *bytes, Handle module,
                            const char *name) {
  return enter(__func__, [&](Machine &machine) {
    Span span = findByName(getCurrentModule(machine, module).variables, name);
    setIfWanted(address, span.begin);
    setIfWanted(bytes, span.size());
  });
}

Status cuFuncGetAttribute(int *value, int attribute, Handle function) {
  return enter(__func__, [&](Machine &machine) {
    required(value) =
        getAttribute(machine.getChip(machine.getFunction(function).context),
                     machine.getFunction(function), attribute);
  });
}

Status cuFuncSetAttribute(Handle handle, int attribute, int value) {
  return enter(__func__, [&](Machine &machine) {
    Function &function = machine.getFunction(handle);
    if (attribute == SharedCarveout)
      return;
    if (attribute != MaxDynamicSharedBytes)
      fail(Status::InvalidValue, "function attribute ", attribute,
           " cannot be set");
    const Chip &chip = machine.getChip(function.context);
    if (unsigned(value) >
        chip.sharedBytesPerBlock - function.kernel.staticSharedBytes)
      fail(Status::InvalidValue, "kernel '", function.kernel.name,
           "' asks for ", int64_t(value) + function.kernel.staticSharedBytes,
           " bytes of shared memory, but ", chip.name, " allows ",
           chip.sharedBytesPerBlock);
    function.maxDynamicSharedBytes = value;
  });
}

Status cuFuncSetCacheConfig(Handle function, int) {
  return enter(__func__,
               [&](Machine &machine) { machine.getFunction(function); });
}

/// An upper bound, since registers are not counted.
Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Handle function,
                                                   int threads,
                                                   size_t dynamicSharedBytes) {
  return enter(__func__, [&](Machine &machine) {
    if (threads <= 0)
      fail(Status::InvalidValue, "a block needs at least one thread");
    const Chip &chip = machine.getChip(machine.getFunction(function).context);
    uint64_t shared = machine.getFunction(function).kernel.staticSharedBytes +
                      dynamicSharedBytes + reservedSharedBytes;
    required(blocks) = std::min<uint64_t>(
        {chip.blocksPerMultiprocessor,
         chip.threadsPerMultiprocessor / alignTo(threads, warpSize),
         (chip.sharedBytesPerBlock + reservedSharedBytes) / shared});
  });
}

} // extern "C"

PARTITA_SIM_UNVERSIONED(cuModuleGetGlobal);

} // namespace partita::sim
