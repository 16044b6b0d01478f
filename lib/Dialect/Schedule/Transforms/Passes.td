//===- Passes.td - Passes that make a schedule ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PASSES_TD
#define PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def SplitAttentionPass : Pass<"schedule-split-attention", "::mlir::ModuleOp"> {
  let summary = "Spreads attention with few queries over a GPU";
  let description = [{
    Heads that share their keys become the queries of one head, so that a cache
    is read once. If that leaves too few blocks, and the keys may be many, each
    block takes a stretch of them, and a second kernel weighs the results.
  }];
}

def BufferizePass : Pass<"schedule-bufferize", "::mlir::ModuleOp"> {
  let summary = "Turns each function of dispatches into buffers and steps";
  let description = [{
    Each value gets a buffer of its own, a reshape shares its input's, and a
    result is written straight to the caller's. Copies between devices go on
    streams of their own.
  }];
  let dependentDialects = ["ScheduleDialect"];
}

def GroupLaunchesPass : Pass<"schedule-group-launches", "::mlir::ModuleOp"> {
  let summary = "Runs small kernels that are independent in one launch";
  let description = [{
    Products of the same few rows, such as a layer's queries, keys and values,
    form one kind of group, and small maps and reductions another. A launch
    moves up past a few others to join a group, but never past a copy or a
    collective of its device, which would make the group wait for that.
  }];
  let dependentDialects = ["kernel::KernelDialect"];
}

def FindProductsPass : Pass<"schedule-find-products", "::mlir::ModuleOp"> {
  let summary = "Lets cuBLASLt stand in for kernels that are large products";
  let description = [{
    Makes a `schedule.library_call` of each launch that multiplies plain
    matrices, if they can be large. The library gets as much of the epilogue as
    it can do with the same roundings, and a new kernel gets any rest.
  }];
  let options = [
    Option<"workspaceBytes", "workspace-bytes", "int64_t", "4 << 20",
           "The room that the library gets on each device">
  ];
  let dependentDialects = ["ScheduleDialect"];
}

def ExpandCollectivesPass
    : Pass<"schedule-expand-collectives", "::mlir::ModuleOp"> {
  let summary = "Gives each collective within a process its fallback";
  let description = [{
    The ranks meet, each copies what it needs of the others' inputs and sums it
    in the order of the ranks, and they meet again.
  }];
  let options = [
    Option<"sharesMemory", "shares-memory", "bool", "false",
           "Whether a kernel can read other devices' buffers in place">
  ];
  let dependentDialects = ["kernel::KernelDialect"];
}

def BucketPass : Pass<"schedule-bucket", "FuncOp"> {
  let summary = "Joins the all-reduces among processes into buckets";
  let description = [{
    A bucket has one device and one element type. It is sent as soon as it is
    full, or where another step needs one of its results.
  }];
  let options = [
    Option<"bytes", "bytes", "int64_t", "25 << 20", "The size of a full bucket">
  ];
}

def PrefetchPass : Pass<"schedule-prefetch", "FuncOp"> {
  let summary = "Starts the copy of each offloaded weight one use early";
  let description = [{
    The copy then overlaps the work on the weights before it.
  }];
}

def PlanMemoryPass : Pass<"schedule-plan-memory", "FuncOp"> {
  let summary = "Reuses temporaries, and lays them out in each device's arena";
  let description = [{
    Temporaries whose lives do not meet become one, as large as the largest.
    Sizes and offsets stay expressions, so the plan holds for every call.
  }];
}

def SynchronizePass : Pass<"schedule-synchronize", "FuncOp"> {
  let summary = "Orders steps on different streams that touch the same buffer";
  let description = [{
    Adds only the waits that those before them do not imply.
  }];
}

def VerifyPass : Pass<"schedule-verify", "FuncOp"> {
  let summary = "Checks that a schedule is safe to run";
  let description = [{
    No two steps race on a buffer, every read follows a write, every output is
    written, and no two temporaries overlap. That holds whether or not a library
    carries the collectives.
  }];
}

#endif // PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PASSES_TD
