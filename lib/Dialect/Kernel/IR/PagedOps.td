//===- PagedOps.td - Attention over pages ------------------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_PAGEDOPS_TD
#define PARTITA_LIB_DIALECT_KERNEL_IR_PAGEDOPS_TD

include "Dialect/Kernel/IR/KernelBase.td"

def Kernel_PagedAttentionOp
    : Kernel_RegionOp<"paged_attention", [Kernel_IsRoot]> {
  let summary = "Attention whose limits are data, and whose keys lie in pages";
  let description = [{
    The extents and the first six regions are those of `kernel.attention`, but
    the numbers of queries and keys are only bounds. Entry `b` of the batch has
    `count(b)` queries, and nothing is evaluated for the others. A query sees the
    keys from `first(b, h, i)` up to `end(b, h, i)`, neither of which is negative
    or falls as `i` grows. Keys and values from the last query's `end` on may
    hold anything.

    `key` and `value` can be evaluated anywhere within the extents, and find their
    pages by loads of `i32`. `score` reads no memory.
  }];
  let arguments = (ins Partita_SizesAttr:$extents);
  let regions = (region SizedRegion<1>:$query, SizedRegion<1>:$key,
                        SizedRegion<1>:$value, SizedRegion<1>:$score,
                        SizedRegion<1>:$epilogue, SizedRegion<1>:$statistics,
                        SizedRegion<1>:$count, SizedRegion<1>:$first,
                        SizedRegion<1>:$end);
  let assemblyFormat = [{
    custom<Exprs>($extents) attr-dict
    `count` `` custom<ScalarRegion>($count)
    `first` `` custom<ScalarRegion>($first) `end` `` custom<ScalarRegion>($end)
    `query` `` custom<ScalarRegion>($query) `key` `` custom<ScalarRegion>($key)
    `value` `` custom<ScalarRegion>($value)
    `score` `` custom<ScalarRegion>($score)
    `epilogue` `` custom<ScalarRegion>($epilogue)
    `statistics` `` custom<ScalarRegion>($statistics)
  }];
  let extraClassDeclaration = [{
    const Expr &getBatch() { return getExtents()[0]; }
    const Expr &getHeads() { return getExtents()[1]; }
    const Expr &getQueries() { return getExtents()[2]; }
    const Expr &getKeys() { return getExtents()[3]; }
    int64_t getHeadSize() { return *getExtents()[4].getConstant(); }
    int64_t getValueSize() { return *getExtents()[5].getConstant(); }
    Type getOperandType() { return getYieldedValue(getQuery()).getType(); }
  }];
}

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_PAGEDOPS_TD
