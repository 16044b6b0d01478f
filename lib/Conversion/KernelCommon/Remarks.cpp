//===- Remarks.cpp - Why a kernel takes a slow path -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/Remarks.h"

#include "Dialect/Kernel/IR/QuantizedOperand.h"
#include "partita/Support/Remarks.h"

using namespace mlir;
using namespace mlir::partita;

void lowering::remarkSlowDecoding(kernel::FuncOp func) {
  for (Block *member : func.getMembers()) {
    auto matmul = dyn_cast<kernel::MatmulOp>(member->back());
    if (!matmul)
      continue;
    Region &rhs = matmul.getRhs();
    if (!rhs.getOps<kernel::DecodeOp>().empty() &&
        !kernel::QuantizedOperand::match(rhs, rhs.getArgument(1)))
      remarkDeclined(
          matmul, kKernelRemarks,
          "the quantised kernels need a depth that falls into runs of " +
              Twine(kernel::QuantizedOperand::kShortestRun) +
              " adjacent codes, each with one scale");
  }
}
