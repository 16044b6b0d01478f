//===- SamplingOps.cpp - Ops that choose tokens ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

//
// Nothing here sorts the vocabulary. Cuts and ranks are found in rounds that
// differ only in their data, so all rounds of a search share two kernels.

#include "partita/Dialect/Partita/IR/SamplingOps.h"

#include "Base/Step.h"
#include "Dialect/Partita/IR/OrderedKeys.h"
#include "partita/Dialect/Partita/IR/Verification.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::partita;
namespace step = partita_base::step;

static LogicalResult verifyLogits(Operation *op, RankedTensorType logits) {
  if (logits.getDimSize(1) < 1 || logits.getDimSize(1) > (1 << 24))
    return op->emitOpError("needs a fixed vocabulary of 1 to 2^24 tokens");
  return success();
}

namespace {
/// Works on tensors whose last dimension is the vocabulary.
class RowBuilder : public TensorBuilder {
public:
  explicit RowBuilder(const TensorBuilder &b) : TensorBuilder(b) {}

  Value toF32(Value input) { return cast(input, getBuilder().getF32Type()); }
  Value toI64(Value input) { return cast(input, getBuilder().getI64Type()); }
  Value is(Value input, Comparison comparison, double number) {
    return compare(comparison, input, fullLike(input, number));
  }
  template <typename OpTy>
  Value with(Value input, double number) {
    return map<OpTy>(input, fullLike(input, number));
  }
  Value selectOr(Value condition, Value input, double otherwise) {
    return select(condition, input, fullLike(input, otherwise));
  }
  Value column(Value table, int64_t number) {
    return reshape(slice(table, 1, number, 1), getSizes(table)[0]);
  }
  Value repeat(Value ofRows, Value like) { return spread(ofRows, 1, like); }

  /// Pads rows of logits to whole pieces.
  Value padRows(Value rows);
  /// Combines each piece of a row. There are few rows, so it is pieces that
  /// keep a device busy.
  Value reducePieces(Combiner combiner, Value rows);
  Value reduceRows(Combiner combiner, Value rows) {
    return reduce(combiner, reducePieces(combiner, rows), 1);
  }

  /// Distinct integers in the order of `keys`, and else of falling tokens.
  Value rank(Value keys) {
    return map<SubOp>(with<ShlOp>(toI64(keys), 32), iotaLike(keys, 1));
  }
  Value getToken(Value rank) {
    return cast(map<NegOp>(rank), getBuilder().getI32Type());
  }
  Value findGreatest(Value rows) {
    return getToken(
        reduceRows(Combiner::Max, rank(buildOrderedKeys(*this, rows))));
  }

  Value findCut(Value keys, Value weights, Value needed);

private:
  static Expr getPieceSize(Value rows) {
    return min(getSizes(rows).back(), 2048);
  }
  Value padRows(Value rows, Combiner combiner);
};
} // namespace

Value RowBuilder::padRows(Value rows, Combiner combiner) {
  SmallVector<Expr> sizes = getSizes(rows);
  Expr piece = getPieceSize(rows);
  return pad(rows, static_cast<int64_t>(sizes.size()) - 1,
             ceilDiv(sizes.back(), piece) * piece,
             getIdentity(combiner, getElementTypeOrSelf(rows)));
}

Value RowBuilder::padRows(Value rows) { return padRows(rows, Combiner::Max); }

Value RowBuilder::reducePieces(Combiner combiner, Value rows) {
  SmallVector<Expr> sizes = getSizes(rows);
  auto rank = static_cast<int64_t>(sizes.size());
  Expr piece = getPieceSize(rows);
  sizes.back() = ceilDiv(sizes.back(), piece);
  sizes.push_back(piece);
  return materialize(
      reduce(combiner, reshape(padRows(rows, combiner), sizes), rank));
}

/// For each row, the greatest key such that it and those above it weigh at
/// least `needed`; if there is none, the least integer. Without `weights` each
/// weighs one. Each round settles two bits.
Value RowBuilder::findCut(Value keys, Value weights, Value needed) {
  constexpr int64_t kBits = 2, kWays = 1 << kBits;
  SmallVector<Expr> sizes = getSizes(keys);
  SmallVector<Expr> grid = {sizes[0], kWays - 1, sizes[1]};
  auto getProbes = [&](Value cut, uint32_t stride) {
    SmallVector<uint32_t> offsets;
    for (uint32_t way : llvm::seq<uint32_t>(kWays))
      offsets.push_back(way * stride);
    auto type = RankedTensorType::get(kWays, getBuilder().getI32Type());
    Value table =
        create<ConstantOp>(withSizes(cut.getType(), Expr(kWays)),
                           llvm::cast<ElementsAttr>(
                               DenseElementsAttr::get(type, ArrayRef(offsets))),
                           StringAttr());
    return materialize(map<AddOp>(broadcast(cut, 0, {sizes[0], kWays}),
                                  broadcast(table, 1, {sizes[0], kWays})));
  };

  Value cut = full(withSizes(keys.getType(), sizes[0]), INT32_MIN);
  for (int64_t bit = 32 - kBits; bit >= 0; bit -= kBits) {
    Value probes = getProbes(cut, 1U << bit);
    Value isAbove =
        compare(Comparison::Ge, broadcast(keys, {0, 2}, grid),
                broadcast(slice(probes, 1, 1, kWays - 1), {0, 1}, grid));
    Value pieces = reducePieces(
        Combiner::Sum,
        weights ? selectOr(isAbove, broadcast(weights, {0, 2}, grid), 0)
                : toF32(isAbove));
    cut = column(probes, 0);
    for (int64_t way : llvm::seq<int64_t>(1, kWays)) {
      Value weight =
          reduce(Combiner::Sum, slice(pieces, 1, way - 1, 1), {1, 2});
      cut = select(compare(Comparison::Ge, weight, needed), column(probes, way),
                   cut);
    }
  }
  return cut;
}

//===----------------------------------------------------------------------===//
// ChooseTokensOp
//===----------------------------------------------------------------------===//

LogicalResult ChooseTokensOp::verify() {
  if (failed(verifyLogits(*this, getLogits().getType())))
    return failure();
  auto isWrong = [&](StringRef name, Value table, Value like,
                     const Expr &columns) {
    return failed(
        verifyShape(*this, name, table, {getSizes(like)[0], columns}));
  };
  return failure(
      isWrong("draws", getDraws(), getDraws(), step::kDrawFieldCount) ||
      isWrong("settings", getSettings(), getDraws(), step::kSettingCount) ||
      isWrong("adjusted", getAdjusted(), getAdjusted(), 2) ||
      isWrong("adjustments", getAdjustments(), getAdjusted(), 2) ||
      isWrong("masks", getMasks(), getMasks(),
              ceilDiv(getSizes(getLogits())[1], kMaskWordBits)));
}

LogicalResult ChooseTokensOp::inferReturnTypes(MLIRContext *context,
                                               std::optional<Location>,
                                               Adaptor adaptor,
                                               SmallVectorImpl<Type> &types) {
  Value logits = adaptor.getLogits();
  types.push_back(withSizes(logits.getType(), getSizes(logits)[0],
                            IntegerType::get(context, 32)));
  return success();
}

static Value adjust(RowBuilder &b, ChooseTokensOp op, Value logits) {
  SmallVector<Value> at = {b.column(op.getAdjusted(), 0),
                           b.column(op.getAdjusted(), 1)};
  SmallVector<int64_t> follows(2, GatherOp::kIndexed);
  Value penalty = b.column(op.getAdjustments(), 0);
  Value old = b.create<GatherOp>(penalty.getType(), logits, at, follows,
                                 /*indices_checked=*/true);
  Value adjusted = b.map<AddOp>(b.select(b.is(old, Comparison::Gt, 0),
                                         b.map<DivOp>(old, penalty),
                                         b.map<MulOp>(old, penalty)),
                                b.column(op.getAdjustments(), 1));
  // The scatter runs in place only if it does not read the logits itself.
  return b.create<ScatterOp>(logits.getType(), b.materialize(adjusted), logits,
                             at, follows, /*accumulate=*/false,
                             /*ordered=*/false, /*indices_checked=*/true);
}

/// Leaves minus infinity where the mask forbids a token, and else a finite
/// logit, so that a draw obeys its mask whatever the model gives.
static Value applyMasks(RowBuilder &b, ChooseTokensOp op, Value logits) {
  SmallVector<Expr> sizes = getSizes(logits);
  Value number = b.column(op.getDraws(), step::kMask);
  Value words = b.takeRows(op.getMasks(), number);
  words =
      b.selectOr(b.is(b.repeat(number, words), Comparison::Ge, 0), words, -1);
  Expr count = getSizes(words)[1];
  words = b.broadcast(words, {0, 1}, {sizes[0], count, kMaskWordBits});
  Value shifts = b.cast(b.iotaLike(words, 2), getElementTypeOrSelf(words));
  Value bits = b.reshape(b.with<AndOp>(b.map<ShrOp>(words, shifts), 1),
                         {sizes[0], count * kMaskWordBits});
  Value finite = b.with<MinOp>(
      b.selectOr(b.is(logits, Comparison::Ge, -FLT_MAX), logits, -FLT_MAX),
      FLT_MAX);
  return b.selectOr(b.is(b.slice(bits, 1, 0, sizes[1]), Comparison::Ne, 0),
                    finite, -HUGE_VAL);
}

/// Exponentially distributed times, one for each token of each draw.
static Value drawTimes(RowBuilder &b, Value draws, Value like) {
  auto getWord = [&](step::DrawField field) {
    return b.with<AndOp>(b.toI64(b.repeat(b.column(draws, field), like)),
                         UINT32_MAX);
  };
  Value seed = b.map<OrOp>(b.with<ShlOp>(getWord(step::kSeedHigh), 32),
                           getWord(step::kSeedLow));
  Value bits =
      b.map<PhiloxOp>(seed, getWord(step::kCounter), b.iotaLike(like, 1));
  bits = b.with<AndOp>(b.cast(bits, getElementTypeOrSelf(draws)), INT32_MAX);
  // Short times decide a race, so it is near zero that this must be precise.
  Value uniform = b.with<MulOp>(b.with<AddOp>(b.toF32(bits), 0.5), 0x1p-31);
  return b.map<NegOp>(
      b.map<Log1pOp>(b.map<NegOp>(b.with<MinOp>(uniform, 1 - 0x1p-24))));
}

/// The token with the greatest weight over its time wins. That is the
/// Gumbel-max trick, with one logarithm less.
static Value draw(RowBuilder &b, ChooseTokensOp op, Value logits) {
  auto getSetting = [&](step::Setting setting) {
    return b.column(op.getSettings(), setting);
  };
  Value keys = b.materialize(buildOrderedKeys(b, logits));
  auto reaches = [&](Value cut) {
    return b.compare(Comparison::Ge, keys, b.repeat(cut, keys));
  };
  Value topK = b.toF32(b.column(op.getDraws(), step::kTopK));
  topK =
      b.materialize(b.selectOr(b.is(topK, Comparison::Gt, 0), topK, HUGE_VAL));
  Value isKept = b.map<AndOp>(reaches(b.findCut(keys, {}, topK)),
                              b.is(logits, Comparison::Ge, -FLT_MAX));

  Value temperature = b.repeat(getSetting(step::kTemperature), logits);
  Value gaps = b.map<SubOp>(
      logits, b.repeat(b.reduceRows(Combiner::Max, logits), logits));
  Value weights = b.selectOr(b.is(gaps, Comparison::Lt, 0),
                             b.map<ExpOp>(b.map<DivOp>(gaps, temperature)), 1);
  weights = b.materialize(b.selectOr(isKept, weights, 0));

  // The likeliest token weighs one, and always stays.
  Value topP = getSetting(step::kTopP);
  Value needed = b.with<MaxOp>(
      b.map<MulOp>(topP, b.reduceRows(Combiner::Sum, weights)), 1);
  needed = b.materialize(
      b.selectOr(b.is(topP, Comparison::Lt, 1), needed, HUGE_VAL));
  isKept = b.map<AndOp>(
      reaches(b.findCut(keys, weights, needed)),
      b.compare(Comparison::Ge, weights,
                b.with<MinOp>(b.repeat(getSetting(step::kMinP), weights), 1)));

  Value times = b.selectOr(b.is(temperature, Comparison::Gt, 0),
                           drawTimes(b, op.getDraws(), weights), 1);
  return b.findGreatest(b.selectOr(isKept, b.map<DivOp>(weights, times), 0));
}

SmallVector<Value> ChooseTokensOp::decompose(TensorBuilder &builder) {
  RowBuilder b(builder);
  Value rows = b.column(getDraws(), step::kDrawnRow);
  Value logits = adjust(b, *this, b.toF32(b.takeRows(getLogits(), rows)));
  logits = b.materialize(b.padRows(applyMasks(b, *this, logits)));
  Value drawn = b.materialize(draw(b, *this, logits));
  return {b.scatter(drawn, b.findGreatest(b.toF32(getLogits())), rows,
                    ScatterOp::kIndexed)};
}

//===----------------------------------------------------------------------===//
// RankTokensOp
//===----------------------------------------------------------------------===//

LogicalResult RankTokensOp::verify() {
  return failure(failed(verifyLogits(*this, getLogits().getType())) ||
                 failed(verifyShape(*this, "chosen", getChosen(),
                                    getSizes(getLogits())[0])));
}

LogicalResult RankTokensOp::inferReturnTypes(MLIRContext *context,
                                             std::optional<Location>,
                                             Adaptor adaptor,
                                             SmallVectorImpl<Type> &types) {
  Type like = adaptor.getRows().getType();
  Expr rows = getSizes(like)[0], count = adaptor.getCountAttr().getInt();
  types.append({withSizes(like, {rows, count + 1}, Float32Type::get(context)),
                withSizes(like, {rows, count})});
  return success();
}

SmallVector<Value> RankTokensOp::decompose(TensorBuilder &builder) {
  RowBuilder b(builder);
  Expr rows = getSizes(getRows())[0];
  int64_t count = getCountAttr().getInt();
  Value logits =
      b.materialize(b.padRows(b.toF32(b.takeRows(getLogits(), getRows()))));
  Value keys = b.materialize(buildOrderedKeys(b, logits));

  SmallVector<Value> ranked;
  Type i64 = b.getBuilder().getI64Type();
  Value last =
      b.materialize(b.create<FullOp>(withSizes(getRows().getType(), rows, i64),
                                     getIdentity(Combiner::Min, i64)));
  while (static_cast<int64_t>(ranked.size()) <
         std::min(count, getLogits().getType().getDimSize(1))) {
    Value ranks = b.rank(keys);
    Value isLeft = b.compare(Comparison::Lt, ranks, b.repeat(last, ranks));
    ranks = b.select(isLeft, ranks,
                     b.fullLike(ranks, getIdentity(Combiner::Max, i64)));
    last = b.materialize(b.reduceRows(Combiner::Max, ranks));
    ranked.push_back(b.reshape(last, {rows, 1}));
  }
  Value likeliest =
      b.materialize(b.pad(b.getToken(b.concat(ranked, 1)), 1, count,
                          b.getBuilder().getI32IntegerAttr(-1)));

  Value chosen = b.reshape(b.takeRows(getChosen(), getRows()), {rows, 1});
  Value tokens = b.concat({chosen, likeliest}, 1);
  Value peak = b.reduceRows(Combiner::Max, logits);
  auto subtract = [&](Value from, Value ofRows) {
    return b.map<SubOp>(from, b.repeat(ofRows, from));
  };
  Value sum = b.reduceRows(Combiner::Sum, b.map<ExpOp>(subtract(logits, peak)));
  Value logarithms = subtract(subtract(b.takeAlong(logits, 1, tokens), peak),
                              b.map<LogOp>(sum));
  return {b.selectOr(b.is(tokens, Comparison::Ge, 0), logarithms, -HUGE_VAL),
          likeliest};
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SamplingOps.cpp.inc"

void partita::addSamplingOps(Dialect &dialect) {
  RegisteredOperationName::insert<ChooseTokensOp>(dialect);
  RegisteredOperationName::insert<RankTokensOp>(dialect);
}
