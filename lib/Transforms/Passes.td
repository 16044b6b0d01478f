//===- Passes.td - Rewrites of tensor programs for a target ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_TRANSFORMS_PASSES_TD
#define PARTITA_LIB_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def MarkMutablePass : Pass<"partita-mark-mutable", "::mlir::ModuleOp"> {
  let summary = "Keeps the weights that any function writes from being frozen";
  let description = [{
    If one function updates a weight or marks it `partita.mutable`, every
    function gets that mark on it.
  }];
}

def ChannelsLastPass : Pass<"partita-channels-last", "::mlir::func::FuncOp"> {
  let summary = "Runs convolutions with frozen filters on interleaved channels";
  let description = [{
    Such a convolution becomes the product of windows of the image, which are
    read in place, and the filter, which can then be packed like any weight. The
    ops between convolutions keep the channels last too, so an image is
    transposed only on its way in and out.
  }];
  let options = [
    Option<"forGpu", "for-gpu", "bool", "false",
           "Leave padding to masked loads, and reorder the filters once">
  ];
  let dependentDialects = ["schedule::ScheduleDialect"];
}

def PackWeightsPass : Pass<"partita-pack-weights", "::mlir::func::FuncOp"> {
  let summary = "Prepares frozen weights once, in the layout that kernels want";
  let description = [{
    A weight that another device uses is copied there once. With a panel width,
    a weight on the right of a product is laid out as panels of that many
    columns, which the host's kernels then read in place.
  }];
  let options = [
    Option<"panelWidth", "panel-width", "int64_t", "0",
           "The columns in a panel; 0 leaves the layout alone">
  ];
  let dependentDialects = ["schedule::ScheduleDialect"];
}

def SplitProductsPass : Pass<"partita-split-products", "::mlir::func::FuncOp"> {
  let summary = "Spreads products with a small result and a great depth over a GPU";
  let description = [{
    Cuts the depth of a product or a convolution of fixed sizes into equal parts,
    which become a batch. A second kernel adds their unrounded results, always in
    the same order.
  }];
}

def DecodeOncePass : Pass<"partita-decode-once", "::mlir::func::FuncOp"> {
  let summary = "Decodes a quantised matrix ahead of a product with many rows";
  let description = [{
    A GPU's product would decode it again for each block of rows. The copy lives
    only until the product ends, which a library may then run.
  }];
}

def SplitPagedAttentionPass
    : Pass<"partita-split-paged-attention", "::mlir::func::FuncOp"> {
  let summary = "Spreads paged attention over stretches of the keys";
  let description = [{
    One kernel attends to each stretch, and a second weighs the results, adds the
    sinks and clears the padding. On the host, a token's stretches depend only on
    its position. On a GPU, there is one once runs and heads make enough blocks.
  }];
  let options = [
    Option<"forGpu", "for-gpu", "bool", "false",
           "Make enough parts for a GPU, and leave f64 to be decomposed">
  ];
}

def HoistChecksPass : Pass<"partita-hoist-checks", "::mlir::func::FuncOp"> {
  let summary = "Checks indices ahead of the first product, where inputs give them";
  let description = [{
    On a GPU, the host waits for a call's last check, so that a bad index fails
    its own call. With the positions in a cache or the labels of a loss checked
    first, the host prepares the next call while this one runs.
  }];
}

#endif // PARTITA_LIB_TRANSFORMS_PASSES_TD
