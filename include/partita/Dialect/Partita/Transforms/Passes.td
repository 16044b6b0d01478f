//===- Passes.td - Passes on the partita dialect --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_TRANSFORMS_PASSES_TD
#define PARTITA_DIALECT_PARTITA_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Partita_Pass<string name, string anchor> : Pass<name, anchor> {
  // A function that only returns its inputs has not loaded the dialect.
  let dependentDialects = ["::mlir::partita::PartitaDialect"];
}

def CheckInputPass : Partita_Pass<"partita-check-input", "::mlir::ModuleOp"> {
  let summary = "Refuses what the pipelines cannot compile";
  let description = [{
    Reports, each at its location, every op that does not describe itself by
    Partita's interfaces, every value that is not a valid tensor, and every size
    symbol that is not declared.
  }];
  let options = [
    Option<"isLaterPhase", "later-phase", "bool", "false",
           "Advises running the graph pipeline, which must have been skipped">
  ];
}

def RequireSizesPass
    : Partita_Pass<"partita-require-sizes", "::mlir::func::FuncOp"> {
  let summary = "Makes each call check the sizes that cannot be proved right";
  let description = [{
    Adds a `partita.require` wherever the symbols' ranges do not show that a
    size is not negative, that a reshape keeps its element count, or that an op
    stays within its input. Later rewrites may then rely on all three.
  }];
}

def RecognizeMasksPass
    : Partita_Pass<"partita-recognize-masks", "::mlir::func::FuncOp"> {
  let summary = "Moves what sizes alone decide from an attention's mask to the op";
  let description = [{
    Comparisons of a key's position with a query's become `causal`, with an
    `offset` and a `window`, and those that hide nothing go. They are found in
    boolean masks, and in biases that hide with minus infinity. What depends on
    data stays, so the mask of a padded batch shrinks to one row of keys for each
    sequence. Kernels skip the blocks that either hides.
  }];
}

def AbsorbLatentsPass
    : Partita_Pass<"partita-absorb-latents", "::mlir::func::FuncOp"> {
  let summary = "Attends to the latent from which keys and values are expanded";
  let description = [{
    Finds a `partita.sequence_attention` whose values, and the leading columns of
    whose keys, are one product of a narrow latent, while all heads share the rest
    of each key. That product moves to the queries and to the result. The op then
    has one key head, the latent and the shared columns, and its values are a
    slice of that.
  }];
}

def NarrowToRowsPass
    : Partita_Pass<"partita-narrow-to-rows", "::mlir::func::FuncOp"> {
  let summary = "Computes only the rows that a gather takes";
  let description = [{
    Moves a gather of as many whole rows as the symbol `rows` ahead of the ops that
    work row by row and serve only it, if a product is among them. In a decoder,
    only those tokens then pass what follows the last attention.
  }];
}

def MakeStepsPass : Partita_Pass<"partita-make-steps", "::mlir::ModuleOp"> {
  let summary = "Turns a decoder without a cache into the engine's steps";
  let description = [{
    Replaces `@forward` by `@step`, which takes the tokens of many requests, and
    `@single`, which takes one token. Sequence ops get pages and slots as globals,
    and the logits become chosen tokens.
  }];
  let options = [
    Option<"context", "context", "int64_t", "0",
           "The most tokens that a request may reach">,
    Option<"cacheTokens", "cache-tokens", "int64_t", "0",
           "The tokens that all pages hold; by default, as memory allows">,
    Option<"cacheBytes", "cache-bytes", "int64_t", "0",
           "If not zero, pages and slots shrink to this size in all">,
    Option<"cacheBits", "cache-bits", "int64_t", "0",
           "If 8, pages hold integers and scales instead of floats">,
    Option<"memoryBytes", "memory-bytes", "int64_t", "0",
           "If not zero, the memory of all devices, to which defaults shrink">,
    Option<"deviceBytes", "device-bytes", "int64_t", "0",
           "If not zero, the memory of the smallest device">,
    Option<"pageTokens", "page-tokens", "int64_t", "32",
           "The tokens that one page holds">,
    Option<"slots", "slots", "int64_t", "64",
           "The states that each recurrence keeps">,
    Option<"stepTokens", "step-tokens", "int64_t", "0",
           "The most tokens in one step; by default 512, if memory allows">
  ];
}

def ShareLogSumExpPass
    : Partita_Pass<"partita-share-logsumexp", "::mlir::func::FuncOp"> {
  let summary = "Takes a log-sum-exp from the attention that has the same scores";
  let description = [{
    The attention gets a second result, and the `partita.attention_logsumexp`
    goes. A training step then computes the scores once less.
  }];
}

def DecomposePass : Partita_Pass<"partita-decompose", "::mlir::func::FuncOp"> {
  let summary = "Rewrites ops into those that kernels are built from";
  let description = [{
    Each op that has a decomposition and no kernel is replaced, and so are the
    ops that it gives. Softmax and the norms become reductions and elementwise
    ops, which fusion joins again, along with their neighbours. Attention stays
    whole unless its head size is symbolic, or the target has no kernel for it.
    A long reduction with few results is split in two, so that it runs in
    parallel.
  }];
}

#endif // PARTITA_DIALECT_PARTITA_TRANSFORMS_PASSES_TD
