//===- PagedRoots.cpp - The kernel of paged attention ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The kernel's batch is the runs, and its heads are the parts of each key head.
// Its queries are a run's tokens, each with all the heads that share the keys,
// which are therefore read once.
//
//===----------------------------------------------------------------------===//

#include "Base/Step.h"
#include "Conversion/PartitaToKernel/RootBuilder.h"
#include "Dialect/Kernel/IR/PagedOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "partita/Dialect/Partita/IR/PagedOps.h"
#include "partita/Dialect/Partita/IR/ScalarBuilder.h"

using namespace mlir;
using namespace mlir::partita;
namespace step = partita_base::step;

/// The first key that the token at `position` sees.
static Expr getFirstSeen(PagedAttentionPartsOp op, const Expr &position) {
  Expr first;
  if (IntegerAttr chunk = op.getChunkAttr())
    first = position - mod(position, chunk.getInt());
  if (IntegerAttr window = op.getWindowAttr())
    first = max(first, position + (1 - window.getInt()));
  return first;
}

/// Where a part starts for the token at `position`.
static Expr getPartStart(PagedAttentionPartsOp op, const Expr &position,
                         const Expr &part) {
  constexpr int64_t kAlignment = PagedAttentionPartsOp::kAlignment;
  Expr origin = floorDiv(getFirstSeen(op, position), kAlignment) * kAlignment;
  Expr share =
      ceilDiv(getReachOfParts(op, position + 1), op.getParts() * kAlignment);
  return origin + part * max(share * kAlignment, op.getStretchAttr().getInt());
}

static Value emitPagedScore(ScalarBuilder b, PagedAttentionPartsOp op,
                            Value dot) {
  auto scale = [&](Value value, double factor) {
    return b.make<arith::MulFOp>(value,
                                 b.constant(getNumber(dot.getType(), factor)));
  };
  double factor = op.getScale().convertToDouble();
  FloatAttr softCap = op.getSoftCapAttr();
  if (!softCap)
    return scale(dot, factor);
  double cap = softCap.getValueAsDouble();
  return scale(b.make<math::TanhOp>(scale(dot, factor / cap)), cap);
}

void RootBuilder::build(PagedAttentionPartsOp op) {
  PagedSizes s(op);
  Expr parts = op.getParts(), group = s.getGroup();
  Type wide = getElementTypeOrSelf(op.getOutputs());
  auto paged = kernel::PagedAttentionOp::create(
      builder, loc,
      SmallVector<Expr>{s.runs, s.keyHeads * parts, op.getLongest() * group,
                        s.getKeys(), s.headSize, s.valueSize});

  auto read = [&](Scope &scope, step::RunField field) {
    return emitter.emitVariable(scope, op.getRuns(),
                                {scope.index[0], int64_t{field}});
  };
  // Gives the part, the token and the head, and then any column.
  auto locateQuery = [&](Scope &scope) {
    Index index = scope.index;
    index[0] = mod(scope.index[1], parts);
    index[1] = read(scope, step::kStart) + floorDiv(scope.index[2], group);
    index[2] =
        floorDiv(scope.index[1], parts) * group + mod(scope.index[2], group);
    return index;
  };
  auto buildPages = [&](Region &region, Value pages, Value scales) {
    Scope scope = emitter.open(region);
    Index at = scope.index;
    Expr page = emitter.emitVariable(scope, op.getTable(),
                                     {at[0], floorDiv(at[2], s.pageTokens)});
    Index place = {page, floorDiv(at[1], parts), mod(at[2], s.pageTokens),
                   at[3]};
    Value element = emitter.emit(scope, pages, place);
    if (!scales)
      return close(scope, element);
    place[3] = floorDiv(at[3], getColumnsOfScale(pages, scales));
    ScalarBuilder b(scope.builder, loc);
    Type f32 = builder.getF32Type();
    element = b.cast(element, getElementTypeOrSelf(pages), f32);
    element =
        b.make<arith::MulFOp>(element, emitter.emit(scope, scales, place));
    close(scope, b.cast(element, f32, getElementTypeOrSelf(op.getQuery())));
  };
  auto buildLimit = [&](Region &region, bool isEnd) {
    Scope scope = emitter.open(region);
    Expr past = read(scope, step::kPast), part = mod(scope.index[1], parts);
    Expr position = past + floorDiv(scope.index[2], group);
    Expr limit = isEnd ? position + 1 : getFirstSeen(op, position);
    if (parts != 1)
      limit = isEnd ? min(limit, getPartStart(op, position, part + 1))
                    : max(limit, getPartStart(op, position, part));
    close(scope, emitter.emit(scope, limit));
  };

  Scope count = emitter.open(paged.getCount());
  close(count, emitter.emit(count, read(count, step::kLength) * group));
  buildLimit(paged.getFirst(), /*isEnd=*/false);
  buildLimit(paged.getEnd(), /*isEnd=*/true);

  Scope query = emitter.open(paged.getQuery());
  close(query, emitter.emit(query, op.getQuery(),
                            ArrayRef<Expr>(locateQuery(query)).drop_front()));
  buildPages(paged.getKey(), op.getKeys(), op.getKeyScales());
  if (op.getValues())
    buildPages(paged.getValue(), op.getValues(), op.getValueScales());
  else
    buildPages(paged.getValue(), op.getKeys(), op.getKeyScales());
  Scope score = emitter.open(paged.getScore(), wide);
  close(score, emitPagedScore(ScalarBuilder(score.builder, loc), op,
                              paged.getScore().getArguments().back()));

  Scope epilogue = emitter.open(paged.getEpilogue(), wide);
  emitter.store(epilogue, op.getOutputs(),
                paged.getEpilogue().getArguments().back(),
                locateQuery(epilogue));
  close(epilogue);

  Scope statistics = emitter.open(paged.getStatistics(), wide);
  ScalarBuilder b(statistics.builder, loc);
  Value greatest = paged.getStatistics().getArgument(3);
  Value total = paged.getStatistics().getArgument(4);
  Value logarithm = b.make<arith::AddFOp>(greatest, b.make<math::LogOp>(total));
  emitter.store(statistics, op.getLogsumexp(), logarithm,
                locateQuery(statistics));
  close(statistics);
}
