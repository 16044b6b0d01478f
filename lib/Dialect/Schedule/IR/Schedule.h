//===- Schedule.h - The schedule dialect ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_IR_SCHEDULE_H
#define PARTITA_LIB_DIALECT_SCHEDULE_IR_SCHEDULE_H

#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "partita/Dialect/Partita/IR/Partita.h"

#include "Dialect/Schedule/IR/ScheduleDialect.h.inc"
#include "Dialect/Schedule/IR/ScheduleInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Dialect/Schedule/IR/ScheduleTypes.h.inc"

#define GET_OP_CLASSES
#include "Dialect/Schedule/IR/ScheduleOps.h.inc"

namespace mlir::partita::schedule {

/// The streams of each device.
constexpr uint64_t kComputeStream = 0;
constexpr uint64_t kTransferStream = 1;
constexpr uint64_t kOffloadStream = 2;
constexpr uint64_t kProcessStream = 3;

/// The device of an offloaded weight.
constexpr int64_t kHostMemory = -1;

int64_t getBufferDevice(Value buffer);
Expr getBufferSize(Value buffer);

} // namespace mlir::partita::schedule

#endif // PARTITA_LIB_DIALECT_SCHEDULE_IR_SCHEDULE_H
