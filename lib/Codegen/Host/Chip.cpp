//===- Chip.cpp - The CPU that code is generated for ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Codegen/Host/Chip.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;
using mlir::partita::host::Chip;

static Triple getTriple() { return Triple(sys::getProcessTriple()); }

static const Target &getNativeTarget() {
  static const Target *target = [] {
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
    std::string error;
    return TargetRegistry::lookupTarget(getTriple(), error);
  }();
  return *target;
}

static std::unique_ptr<MCSubtargetInfo> getSubtarget(StringRef cpu,
                                                     StringRef features) {
  return std::unique_ptr<MCSubtargetInfo>(
      getNativeTarget().createMCSubtargetInfo(getTriple(), cpu, features));
}

/// A virtual machine may hide features that its CPU's name implies.
static std::string getNativeFeatures() {
  SmallVector<std::string> features;
  for (const auto &feature : sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  sort(features);
  return join(features, ",");
}

Expected<Chip> Chip::get(StringRef name) {
  Chip chip;
  if (name == "native") {
    chip.cpu = sys::getHostCPUName();
    chip.features = getNativeFeatures();
  } else {
    chip.cpu = name;
  }
  auto refuse = [&] {
    return createStringError("unknown host chip '" + name +
                             "'; expected 'native' or LLVM's name of a " +
                             getTriple().getArchName() + " CPU, such as '" +
                             sys::getHostCPUName() + "'");
  };
  if (!getSubtarget("", "")->isCPUStringValid(chip.cpu))
    return refuse();

  if (getTriple().isX86()) {
    auto subtarget = getSubtarget(chip.cpu, chip.features);
    if (!subtarget->checkFeatures("+64bit"))
      return refuse();
    if (subtarget->checkFeatures("+avx512bw")) {
      chip.vectorBits = 512;
      chip.vectorRegisters = 32;
    } else if (subtarget->checkFeatures("+avx")) {
      chip.vectorBits = 256;
    }
    chip.convertsF16 = subtarget->checkFeatures("+f16c");
    chip.hasAVX2 = subtarget->checkFeatures("+avx2");
    chip.hasVNNI = subtarget->checkFeatures(
        chip.vectorBits == 512 ? "+avx512vnni" : "+avxvnni");
    // On Intel's CPUs it does no more in a cycle than multiply-adds of f32.
    chip.hasFastBF16Dot = subtarget->checkFeatures("+avx512bf16") &&
                          StringRef(chip.cpu).starts_with("znver");
  } else if (getTriple().isAArch64()) {
    chip.vectorRegisters = 32;
    chip.convertsF16 = true;
  }
  return chip;
}

std::unique_ptr<TargetMachine> Chip::createTargetMachine() const {
  return std::unique_ptr<TargetMachine>(getNativeTarget().createTargetMachine(
      getTriple(), cpu, features, TargetOptions(), Reloc::PIC_, std::nullopt,
      CodeGenOptLevel::Default));
}

SmallVector<std::string> Chip::getRequiredFeatures() const {
  SmallVector<std::string> names;
  for (const SubtargetFeatureKV &feature :
       getSubtarget(cpu, features)->getEnabledProcessorFeatures())
    names.push_back(feature.Key);
  return names;
}
