//===- Passes.td - Passes that place a program ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PLACE_TRANSFORMS_PASSES_TD
#define PARTITA_DIALECT_PLACE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Place_Pass<string name, string anchor> : Pass<name, anchor> {
  // A function that only returns its inputs has not loaded the dialect.
  let dependentDialects = ["::mlir::partita::PartitaDialect"];
}

def CheckMapPass : Place_Pass<"place-check-map", "::mlir::ModuleOp"> {
  let summary = "Holds the device map against the program";
  let description = [{
    A weight that no key covers is an error, unless its type places it. A key
    that names nothing gets a warning, with the nearest name.
  }];
}

def PropagatePass : Place_Pass<"place-propagate", "::mlir::ModuleOp"> {
  let summary = "Places every value, and adds the transfers between them";
  let description = [{
    Weights go where the device map says. An op runs where its own weight is;
    else where the map puts the module named in its location; else where its
    newest operand is; else where it is first used; else on `gpu 0`. Views, and
    values that need no data, such as masks, are made again wherever they are
    used. What is already placed stays. A weight or a global has one home in all
    functions, and a global that only the empty key covers lives where it is used.

    Each use of an offloaded weight gets a transfer of its own, so that the
    weight leaves the device in between. Do not run CSE after this pass.
  }];
  let options = [
    Option<"tensorParallel", "tensor-parallel", "int64_t", "1",
           "Each device of the map stands for a mesh of this many">
  ];
}

def MicrobatchPass : Place_Pass<"place-microbatch", "::mlir::func::FuncOp"> {
  let summary = "Runs the batch through the program in several parts";
  let description = [{
    The batch is the first dimension of the first input that has one. Each op
    that it reaches is repeated for each part, one whole part after another, so
    that devices work on different parts at once. Reductions over the batch are
    combined part by part; one whose result feeds back into the rows is an
    error, unless it needs only integer inputs, as a count of labels does. If
    a reshape mixes the rows, or integers computed from them do, as when tokens
    are routed to experts, the function stays whole, with a warning. A
    function with the attribute `partita.no_batch` is left alone.
  }];
  let options = [Option<"count", "count", "int64_t", "1", "How many parts">];
}

def InterleavePass : Pass<"place-interleave", "::mlir::func::FuncOp"> {
  let summary = "Orders the microbatches' ops as a pipeline would run them";
  let description = [{
    Where a microbatch returns to a device, as in a backward pass, the device
    alternates between one going forward and one coming back. A device then
    holds as many microbatches as there are stages from it on, however many
    there are in all.
  }];
}

def ShardPass : Place_Pass<"place-shard", "::mlir::ModuleOp"> {
  let summary = "Decides how each op on a mesh is split over its devices";
  let description = [{
    Along each axis, an op is split in the way that its operands are. If no
    weight is declared split, by its type or by a `place.split` attribute, a
    product of a whole input and a weight is split by columns along `tp`. A split
    that an op cannot keep, and a partial sum, are followed by a transfer.

    Weights and globals that declare nothing, and arguments that declare "auto",
    are split as their first use needs, and alike in all functions.
  }];
}

def PartitionPass : Place_Pass<"place-partition", "::mlir::func::FuncOp"> {
  let summary = "Turns each op on a mesh into one for each of its devices";
  let description = [{
    A transfer within a mesh becomes collectives and slices. An argument or a
    result with `place.split` becomes one for each device; any other is whole,
    and on the mesh's first device.
  }];
}

#endif // PARTITA_DIALECT_PLACE_TRANSFORMS_PASSES_TD
