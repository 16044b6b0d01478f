//===- MakeSteps.cpp - Turns a decoder into the engine's steps ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Partita/Transforms/StepSizes.h"
#include "partita/Dialect/Partita/IR/SamplingOps.h"
#include "partita/Dialect/Partita/IR/SequenceOps.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_MAKESTEPSPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

constexpr StringLiteral kForwardFunction = "forward";

static LogicalResult checkForward(func::FuncOp forward, int64_t stepTokens) {
  Expr tokens = Expr::symbol(step::kTokensSymbol);
  Expr rows = Expr::symbol(step::kRowsSymbol);
  auto getIndices = [&](const Expr &count) -> Type {
    return withSizes(IntegerType::get(forward.getContext(), 64), count);
  };
  SmallVector<Type> inputs = {getIndices(tokens), getIndices(tokens),
                              getIndices(rows)};
  if (!llvm::equal(forward.getArgumentTypes(), inputs))
    return forward.emitOpError()
           << "must take ids, positions and rows, as (" << inputs << ")";
  auto logits = forward.getNumResults() == 1
                    ? cast<RankedTensorType>(forward.getResultTypes().front())
                    : nullptr;
  if (!logits || logits.getRank() != 2 || getSizes(logits)[0] != rows ||
      logits.getDimSize(1) < 1 || !isa<FloatType>(logits.getElementType()))
    return forward.emitOpError(
        "must give only logits, as floats of shape [rows, vocabulary]");

  if (getDeclaredSymbols(forward).getNames().size() != 2)
    return forward.emitOpError("may have no symbols but 'tokens' and 'rows'");
  for (const Expr &symbol : {tokens, rows})
    if (Interval range = getSymbolBounds(forward).getInterval(symbol);
        range.lower > 1 || range.upper < stepTokens)
      return forward.emitOpError()
             << "must let '" << symbol << "' range from 1 to " << stepTokens;

  for (Operation &op : forward.getOps()) {
    if (isa<UpdateOp>(op))
      return op.emitOpError("cannot be in a step, which many requests share");
    if (isa<SequenceOpInterface>(op) && getSizes(op.getResult(0))[0] != tokens)
      return op.emitOpError() << "must have the row's 'tokens', but has "
                              << getSizes(op.getResult(0))[0];
  }
  return success();
}

static SmallVector<Type> getInputTypes(Builder &builder, int64_t vocabulary) {
  SmallVector<Type> types(step::kInputCount);
  auto set = [&](step::Input input, StringRef symbol,
                 ArrayRef<Expr> columns = {}, Type element = {}) {
    SmallVector<Expr> sizes = {Expr::symbol(symbol)};
    llvm::append_range(sizes, columns);
    types[input] = withSizes(builder.getI32Type(), sizes, element);
  };
  for (step::Input input :
       {step::kIds, step::kPositions, step::kOwners, step::kPlaces})
    set(input, step::kTokensSymbol);
  set(step::kRuns, step::kRunsSymbol, Expr(step::kRunFieldCount));
  set(step::kTable, step::kRunsSymbol, Expr::symbol(step::kPagesSymbol));
  set(step::kRows, step::kRowsSymbol);
  set(step::kDraws, step::kDrawnSymbol, Expr(step::kDrawFieldCount));
  set(step::kSettings, step::kDrawnSymbol, Expr(step::kSettingCount),
      builder.getF32Type());
  set(step::kAdjusted, step::kAdjustedSymbol, Expr(2));
  set(step::kAdjustments, step::kAdjustedSymbol, Expr(2), builder.getF32Type());
  set(step::kMasks, step::kMasksSymbol, ceilDiv(vocabulary, kMaskWordBits));
  set(step::kReported, step::kReportedSymbol);
  return types;
}

static void setSymbols(func::FuncOp func, SymbolsAttr symbols) {
  func->setAttr(PartitaDialect::SymbolsAttrHelper::getNameStr(), symbols);
}

/// Replaces these symbols by their values, throughout `func`.
static void fixSymbols(func::FuncOp func,
                       const llvm::StringMap<int64_t> &values) {
  auto fix = [&](const Expr &expr) {
    return expr.substitute([&](const Expr::Atom &atom) -> std::optional<Expr> {
      auto found = values.find(atom.name);
      if (found == values.end())
        return std::nullopt;
      return found->second;
    });
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](ExprAttr attr) {
    return ExprAttr::get(attr.getContext(), fix(attr.getValue()));
  });
  replacer.addReplacement([&](SizesAttr attr) {
    return SizesAttr::get(attr.getContext(),
                          llvm::map_to_vector(attr.getValues(), fix));
  });
  replacer.addReplacement([&](RankedTensorType type) {
    return withSizes(type, llvm::map_to_vector(getSizes(type), fix));
  });
  func.walk([&](Operation *op) {
    // The replacer sees no attributes that are properties.
    for (NamedAttribute attr : op->getAttrDictionary())
      if (isa<ExprAttr, SizesAttr, TypeAttr>(attr.getValue()))
        op->setAttr(attr.getName(), replacer.replace(attr.getValue()));
    replacer.replaceElementsIn(op, /*replaceAttrs=*/false,
                               /*replaceLocs=*/false,
                               /*replaceTypes=*/true);
  });
  setSymbols(func,
             filterSymbols(getDeclaredSymbols(func), [&](StringAttr name) {
               return !values.contains(name);
             }));
}

/// Whether `gather` has only one slice to choose from, and gives just that.
static bool hasNoChoice(GatherOp gather) {
  RankedTensorType type = gather.getType();
  return gather.getSource().getType() == type &&
         llvm::all_of(llvm::enumerate(gather.getFollows()),
                      [&](auto subscript) {
                        auto [dim, followed] = subscript;
                        return followed == GatherOp::kIndexed
                                   ? type.getDimSize(dim) == 1
                                   : followed == static_cast<int64_t>(dim);
                      });
}

static func::FuncOp makeSingle(func::FuncOp any) {
  func::FuncOp single = any.clone();
  single.setName(step::kSingleFunction);
  fixSymbols(single, {{step::kTokensSymbol, 1},
                      {step::kRunsSymbol, 1},
                      {step::kLongestSymbol, 1},
                      {step::kRowsSymbol, 1}});
  // The last norm can then join the head's product.
  for (auto gather : single.getOps<GatherOp>())
    if (hasNoChoice(gather))
      gather.replaceAllUsesWith(gather.getSource());
  eraseUnusedOps(single.front());
  return single;
}

namespace {
struct MakeSteps final : partita::impl::MakeStepsPassBase<MakeSteps> {
  using Base::Base;
  void runOnOperation() override;

private:
  SymbolsAttr getSymbols(int64_t mostTokens);
  void takeStepInputs(func::FuncOp func, int64_t vocabulary, StepCache &cache);
};
} // namespace

SymbolsAttr MakeSteps::getSymbols(int64_t mostTokens) {
  SmallVector<StringAttr> names;
  SmallVector<int64_t> lowers, uppers;
  auto add = [&](StringRef name, int64_t lower, int64_t upper) {
    names.push_back(StringAttr::get(&getContext(), name));
    lowers.push_back(lower);
    uppers.push_back(upper);
  };
  for (StringRef name : {step::kTokensSymbol, step::kRunsSymbol,
                         step::kLongestSymbol, step::kRowsSymbol})
    add(name, 1, mostTokens);
  add(step::kPagesSymbol, 1,
      static_cast<int64_t>(llvm::PowerOf2Ceil(
          llvm::divideCeilSigned(context.getValue(), pageTokens.getValue()))));
  for (StringRef name :
       {step::kDrawnSymbol, step::kMasksSymbol, step::kReportedSymbol})
    add(name, 0, mostTokens);
  add(step::kAdjustedSymbol, 0, INT64_MAX);
  return SymbolsAttr::get(&getContext(), names, lowers, uppers);
}

void MakeSteps::takeStepInputs(func::FuncOp func, int64_t vocabulary,
                               StepCache &cache) {
  Block &body = func.front();
  auto builder = OpBuilder::atBlockBegin(&body);
  TensorBuilder b(builder, func.getLoc());
  unsigned oldCount = body.getNumArguments();
  for (Type type : getInputTypes(builder, vocabulary))
    body.addArgument(type, func.getLoc());
  auto inputs = body.getArguments().drop_front(oldCount);
  for (auto [old, input] :
       llvm::zip(body.getArguments(),
                 std::array{step::kIds, step::kPositions, step::kRows}))
    old.replaceAllUsesWith(b.cast(inputs[input], builder.getI64Type()));
  body.eraseArguments(0, oldCount);
  func.removeArgAttrsAttr();

  // One of these is negative for a token of padding, which a scatter then
  // drops.
  Value places = body.getArgument(step::kPlaces);
  Value size = b.sizeLike(places, pageTokens.getValue());
  cache.page = b.map<DivOp>(places, size);
  cache.offset = b.map<RemOp>(places, size);
}

static void chooseTokens(func::FuncOp func) {
  Operation *terminator = func.front().getTerminator();
  Value logits = terminator->getOperand(0);
  OpBuilder builder(terminator);
  auto input = [&](step::Input which) { return func.getArgument(which); };
  Value chosen = ChooseTokensOp::create(
      builder, func.getLoc(), logits, input(step::kDraws),
      input(step::kSettings), input(step::kAdjusted), input(step::kAdjustments),
      input(step::kMasks));
  auto ranked =
      RankTokensOp::create(builder, func.getLoc(), logits, chosen,
                           input(step::kReported), step::kAlternatives);
  terminator->setOperands(
      {chosen, ranked.getLogProbabilities(), ranked.getLikeliest()});
  func.removeResAttrsAttr();
  func.setType(builder.getFunctionType(func.front().getArgumentTypes(),
                                       terminator->getOperandTypes()));
}

/// A kernel of an unchecked function reports nothing. This also spares it the
/// work of the checks that stand in the source.
static void dropChecks(func::FuncOp func) {
  for (Operation &op : func.getOps()) {
    if (auto gather = dyn_cast<GatherOp>(op))
      gather.setIndicesChecked(true);
    else if (auto scatter = dyn_cast<ScatterOp>(op))
      scatter.setIndicesChecked(true);
    else if (auto check = dyn_cast<AssertOp>(op))
      check.replaceAllUsesWith(check.getInput());
  }
  eraseUnusedOps(func.front());
  for (StringRef name : {kScratchAttrName, kUncheckedAttrName, kInPlaceAttrName,
                         kNoBatchAttrName})
    func->setAttr(name, UnitAttr::get(func.getContext()));
}

void MakeSteps::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTable symbols(module);
  auto refuse = [&](const Twine &problem) {
    emitError(module.getLoc(), problem);
    signalPassFailure();
  };
  if (std::min<int64_t>({context, pageTokens, slots}) < 1 ||
      std::min<int64_t>(
          {cacheTokens, cacheBytes, memoryBytes, deviceBytes, stepTokens}) < 0)
    return refuse("steps need a context and counts that are positive");
  if (cacheBits != 0 && cacheBits != 8)
    return refuse("a cache can be narrowed only to 8 bits, not to " +
                  Twine(cacheBits.getValue()));
  auto func = symbols.lookup<func::FuncOp>(kForwardFunction);
  if (!func)
    return refuse("there is no function @forward to make steps of");
  for (Operation &op : module.getOps())
    if (auto name =
            op.getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
        name && (name == step::kSingleFunction ||
                 name.getValue().split('.').first == step::kAnyFunction))
      return refuse("steps need the name @" + name.getValue() + " themselves");
  MakeStepsPassOptions options = {context,    cacheTokens, cacheBytes,
                                  cacheBits,  memoryBytes, deviceBytes,
                                  pageTokens, slots,       stepTokens};
  int64_t mostTokens = chooseStepTokens(func, options);
  if (failed(checkForward(func, mostTokens)))
    return signalPassFailure();

  int64_t vocabulary = cast<ShapedType>(func.getResultTypes()[0]).getDimSize(1);
  StepCache cache;
  cache.pageTokens = pageTokens;
  cache.isQuantized = cacheBits == 8;
  func.setName(step::kAnyFunction);
  setSymbols(func, getSymbols(mostTokens));
  takeStepInputs(func, vocabulary, cache);
  for (auto op : llvm::to_vector(func.getOps<SequenceOpInterface>())) {
    OpBuilder builder(op);
    StepBuilder b(builder, op.getLoc(), cache);
    op->getResult(0).replaceAllUsesWith(op.page(b));
  }
  chooseTokens(func);
  auto [pageCount, slotCount] = chooseCacheCounts(func, cache, options);
  fixSymbols(func, {{StepCache::kPageCount, pageCount},
                    {StepCache::kSlotCount, slotCount}});

  std::array<int64_t, step::kLimitCount> limits{};
  limits[step::kVersion] = step::kCurrentVersion;
  limits[step::kVocabulary] = vocabulary;
  limits[step::kContext] = context;
  limits[step::kPageTokens] = pageTokens;
  limits[step::kPages] = pageCount;
  limits[step::kSlots] = slotCount;
  limits[step::kStepTokens] = mostTokens;
  OpBuilder builder(func);
  auto value = cast<ElementsAttr>(builder.getI64TensorAttr(limits));
  GlobalOp::create(builder, func.getLoc(), step::kLimitsGlobal,
                   cast<RankedTensorType>(value.getType()), value);
  for (ReadOp read : llvm::concat<ReadOp>(cache.pages, cache.slots))
    GlobalOp::create(builder, read.getLoc(), read.getGlobal(), read.getType(),
                     ElementsAttr());
  dropChecks(func);
  builder.setInsertionPointAfter(func);
  builder.insert(makeSingle(func));
}
