//===- Toolkit.cpp - The optional parts of the CUDA toolkit ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Codegen/Cuda/Toolkit.h"

#include "Base/Ptxas.h"
#include "Codegen/Cuda/Ptx.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::partita;
namespace fs = llvm::sys::fs;

static std::optional<std::string> ifExists(const Twine &path) {
  return fs::exists(path) ? std::optional(path.str()) : std::nullopt;
}

std::optional<std::string> cuda::findLibdevice() {
  std::optional<std::string> ptxas = partita_base::findPtxas();
  SmallString<128> path;
  if (!ptxas || fs::real_path(*ptxas, path))
    return std::nullopt;
  StringRef root =
      llvm::sys::path::parent_path(llvm::sys::path::parent_path(path));
  // NVIDIA's installers and wheels use the first folder, Debian the second.
  for (StringRef folder : {"nvvm", "lib/nvidia-cuda-toolkit"})
    if (auto found =
            ifExists(root + "/" + folder + "/libdevice/libdevice.10.bc"))
      return found;
  return std::nullopt;
}

static std::string readFile(const Twine &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : std::string();
}

cuda::Cubin cuda::assemblePtx(StringRef ptxas, StringRef ptx, StringRef chip,
                              Location loc) {
  auto giveUp = [&](const Twine &cause) {
    emitWarning(loc) << "the kernel has PTX but no cubin, since '" << ptxas
                     << "' failed: " << cause;
    return Cubin();
  };
  SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("partita", folder))
    return giveUp("no temporary folder: " + error.message());
  llvm::scope_exit removeFolder([&] { (void)fs::remove_directories(folder); });

  std::string input = (folder + "/kernel.ptx").str();
  std::string output = (folder + "/kernel.cubin").str();
  std::string log = (folder + "/log").str();
  if (llvm::Error error = llvm::writeToOutput(input, [&](raw_ostream &os) {
        os << ptx;
        return llvm::Error::success();
      }))
    return giveUp(llvm::toString(std::move(error)));

  std::string cause;
  if (llvm::sys::ExecuteAndWait(
          ptxas,
          {ptxas, "--warn-on-spills", "--gpu-name", chip, "--output-file",
           output, input},
          /*Env=*/std::nullopt, {StringRef(), StringRef(log), StringRef(log)},
          /*SecondsToWait=*/0, /*MemoryLimit=*/0, &cause)) {
    // The driver of a GPU that is newer than the toolkit compiles the PTX.
    if (isLaterChip(chip) && StringRef(readFile(log)).contains("'gpu-name'"))
      return {};
    return giveUp(cause + StringRef(readFile(log)).trim());
  }
  return {readFile(output), StringRef(readFile(log)).contains("spill")};
}
