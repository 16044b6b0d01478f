//===- StateScan.td - The root of linear recurrences ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_STATESCAN_TD
#define PARTITA_LIB_DIALECT_KERNEL_IR_STATESCAN_TD

include "Dialect/Kernel/IR/KernelBase.td"

def Kernel_StateScanOp : Kernel_RegionOp<"state_scan", [Kernel_IsRoot]> {
  let summary = "Takes a matrix through each of several runs of tokens";
  let description = [{
    `extents` is `[runs, tokens, heads, width, depth]`, of which the last three
    are constants. `start(r)`, `end(r)` and `limit(r)` yield tokens as `i32`,
    which do not descend. There is at least one token. All other values are
    `f32`.

    Each run, head and `e < width` has a line of state of its own, which starts
    as `initial(r, h, e, d)`. For each token `t` from the start up to the end:

        line *= decay(t, h, d)
        u = value(t, h, e), or else rate(t, h) * (value(t, h, e) - line . key)
        line += u * key(t, h, d)
        epilogue(t, h, e, line . query(t, h, d))

    The tokens from the end up to the limit get the epilogue of zero.
    `final(r, h, e, d, element)` stores the state, and may overwrite what
    `initial` has read for that line.
  }];
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$start, SizedRegion<1>:$end,
                        SizedRegion<1>:$limit, SizedRegion<1>:$initial,
                        SizedRegion<1>:$query, SizedRegion<1>:$key,
                        SizedRegion<1>:$value, SizedRegion<1>:$decay,
                        MaxSizedRegion<1>:$rate, SizedRegion<1>:$epilogue,
                        SizedRegion<1>:$final);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict
    `start` `` custom<ScalarRegion>($start) `end` `` custom<ScalarRegion>($end)
    `limit` `` custom<ScalarRegion>($limit)
    `initial` `` custom<ScalarRegion>($initial)
    `query` `` custom<ScalarRegion>($query) `key` `` custom<ScalarRegion>($key)
    `value` `` custom<ScalarRegion>($value)
    `decay` `` custom<ScalarRegion>($decay)
    (`rate` `` custom<ScalarRegion>($rate)^)?
    `epilogue` `` custom<ScalarRegion>($epilogue)
    `final` `` custom<ScalarRegion>($final)
  }];
  let extraClassDeclaration = [{
    const Expr &getRuns() { return getExtents()[0]; }
    const Expr &getTokens() { return getExtents()[1]; }
    int64_t getHeads() { return *getExtents()[2].getConstant(); }
    int64_t getWidth() { return *getExtents()[3].getConstant(); }
    int64_t getDepth() { return *getExtents()[4].getConstant(); }
    bool hasRate() { return !getRate().empty(); }
  }];
}

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_STATESCAN_TD
