//===- ShortForms.td - Ops that stand for others --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "partita/Dialect/Place/IR/PlaceAttrs.td"

// The dialect's parser makes the collective at once. Generic text and bytecode
// have no such hook, so they give this op.
def Place_AllReduceOp : Op<Place_Dialect, "all_reduce"> {
  let summary = "Short for `place.collective all_reduce over \"dp\" processes`";
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
}
