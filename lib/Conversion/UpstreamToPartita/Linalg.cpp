//===- Linalg.cpp - Imports the linalg dialect ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

//
// A body's ops become ops on tensors with an element for every iteration, which
// fusion then turns back into loops. What is left is to see how each result
// accumulates.

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "Conversion/UpstreamToPartita/Accumulation.h"
#include "Conversion/UpstreamToPartita/LoopNest.h"
#include "Dialect/Partita/IR/Affine.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::upstream;

namespace {
struct Output {
  MappedTensor init;
  BlockArgument previous;
  Value next;
  /// The loops that index it, in its own order, and the others.
  Loops kept, reduced;
  std::optional<Accumulation> accumulation;
};

class LinalgImporter {
public:
  LinalgImporter(Importer &importer, linalg::LinalgOp op)
      : importer(importer), op(op), body(*op.getBlock()),
        nest(importer, SmallVector<Expr>(op.getNumLoops(), -1)) {}

  LogicalResult run();

private:
  MappedTensor getAccess(OpOperand &operand) {
    return {importer.getTensor(operand.get()),
            op.getMatchingIndexingMap(&operand)};
  }
  LogicalResult analyze();
  void bindInputs();
  FailureOr<Value> evaluate(Value value) {
    return importer.evaluateEverywhere(value, body, nest.extents);
  }
  FailureOr<Value> evaluateTerm(const Accumulation &accumulation);
  FailureOr<Value> combine(const Output &output, Value previous, Value term);
  std::optional<Partial> tryBuildProduct(const Output &output);
  FailureOr<Partial> buildReduction(const Output &output);
  FailureOr<Value> buildRestartingExtreme(const Output &output);
  FailureOr<Value> buildPrevious(const Output &output, int64_t loop);
  FailureOr<Value> buildLastChoice(const Output &output,
                                   arith::SelectOp choice);
  FailureOr<Value> buildResult(const Output &output);

  Importer &importer;
  linalg::LinalgOp op;
  Block &body;
  LoopNest nest;
  SmallVector<Output, 1> outputs;
};
} // namespace

LogicalResult LinalgImporter::analyze() {
  for (OpOperand &operand : op->getOpOperands()) {
    auto [tensor, map] = getAccess(operand);
    if (map.getNumSymbols() > 0 || !hasOnlyPositiveDivisors(map))
      return importer.refuse() << "an indexing map has symbols, or divides by "
                                  "what is not a positive constant";
    for (auto [index, size] : llvm::zip(map.getResults(), getSizes(tensor)))
      if (auto dim = dyn_cast<AffineDimExpr>(index))
        if (Expr &extent = nest.extents[dim.getPosition()];
            extent == -1 || (size.getConstant() && !extent.getConstant()))
          extent = size;
  }
  for (OpOperand &init : op.getDpsInitsMutable()) {
    Output &output = outputs.emplace_back();
    output.init = getAccess(init);
    output.next = op.getMatchingYieldValue(&init)->get();
    if (llvm::is_contained(op.getOpOperandsMatchingBBargs(), &init))
      output.previous = op.getMatchingBlockArgument(&init);
    for (auto [index, size] : llvm::zip(output.init.map.getResults(),
                                        getSizes(output.init.tensor))) {
      auto dim = dyn_cast<AffineDimExpr>(index);
      if (dim ? llvm::is_contained(output.kept, dim.getPosition())
              : index != 0 || size != 1)
        return importer.refuse() << "it writes only part of a result";
      if (dim)
        output.kept.push_back(dim.getPosition());
    }
    output.reduced = llvm::filter_to_vector(nest.getLoops(), [&](int64_t loop) {
      return !llvm::is_contained(output.kept, loop);
    });
    if (output.previous && product(nest.getExtents(output.reduced)) != 1) {
      normalizeAccumulation(*op.getMatchingYieldValue(&init), output.previous);
      output.next = op.getMatchingYieldValue(&init)->get();
    }
    output.accumulation = matchAccumulation(output.next, output.previous);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Building results
//===----------------------------------------------------------------------===//

static Value buildIdentity(TensorBuilder &b, const Accumulation &extreme,
                           Value like) {
  return b.fullLike(like,
                    extreme.combiner == Combiner::Max ? -HUGE_VAL : HUGE_VAL);
}

void LinalgImporter::bindInputs() {
  importer.forget(body);
  for (OpOperand *input : op.getDpsInputOperands())
    importer.bind(op.getMatchingBlockArgument(input),
                  nest.arrange(getAccess(*input), nest.getLoops()));
  for (const Output &output : outputs)
    if (output.previous && product(nest.getExtents(output.reduced)) == 1)
      importer.bind(output.previous,
                    nest.arrange(output.init, nest.getLoops()));
  for (auto index : body.getOps<linalg::IndexOp>())
    importer.bind(index,
                  importer.iota(nest.extents, index.getDimAttr().getInt()));
}

FailureOr<Value>
LinalgImporter::evaluateTerm(const Accumulation &accumulation) {
  bindInputs();
  FailureOr<Value> term = evaluate(accumulation.term);
  if (failed(term) || accumulation.onNaN != OnNaN::Skip)
    return term;
  TensorBuilder b = importer.build();
  return b.select(b.compare(Comparison::Eq, *term, *term), *term,
                  buildIdentity(b, accumulation, *term));
}

/// Takes one step of the body's accumulation, with other operands.
FailureOr<Value> LinalgImporter::combine(const Output &output, Value previous,
                                         Value term) {
  const Accumulation &accumulation = *output.accumulation;
  auto start = previous.getDefiningOp<FullOp>();
  if (start && accumulation.onNaN == OnNaN::Keep &&
      start.getValue() ==
          getIdentity(accumulation.combiner, start.getValue().getType()))
    return term;
  importer.forget(body);
  importer.bind(output.previous, previous);
  importer.bind(accumulation.term, term);
  if (failed(importer.evaluate(output.next, body)))
    return failure();
  return importer.getTensor(output.next);
}

std::optional<Partial> LinalgImporter::tryBuildProduct(const Output &output) {
  Operation *term = output.accumulation->term.getDefiningOp();
  if (output.accumulation->combiner != Combiner::Sum ||
      !isa_and_present<arith::MulFOp, arith::MulIOp>(term) ||
      !isMemoryEffectFree(op))
    return std::nullopt;
  SmallVector<MappedTensor> factors;
  Type element = getElementTypeOrSelf(output.init.tensor);
  for (Value factor : term->getOperands()) {
    if (Operation *cast = factor.getDefiningOp();
        isa_and_present<arith::ExtFOp, arith::ExtSIOp>(cast) &&
        !cast->getOperand(0).getType().isInteger(1))
      factor = cast->getOperand(0);
    auto argument = dyn_cast<BlockArgument>(factor);
    if (!argument || argument.getOwner() != &body ||
        argument.getArgNumber() >= op.getNumDpsInputs())
      return std::nullopt;
    factors.push_back(getAccess(op->getOpOperand(argument.getArgNumber())));
  }
  Type narrow = getElementTypeOrSelf(factors[0].tensor);
  if (narrow != getElementTypeOrSelf(factors[1].tensor) ||
      getAccumulatorType(narrow) != element)
    for (MappedTensor &factor : factors)
      factor.tensor = importer.build().cast(factor.tensor, element);
  return nest.buildProduct(factors[0], factors[1], output.kept, element);
}

FailureOr<Partial> LinalgImporter::buildReduction(const Output &output) {
  if (std::optional<Partial> sum = tryBuildProduct(output))
    return *sum;
  const Accumulation &accumulation = *output.accumulation;
  FailureOr<Value> term = evaluateTerm(accumulation);
  if (failed(term))
    return failure();
  TensorBuilder b = importer.build();
  Partial result{b.reduce(accumulation.combiner, *term, output.reduced),
                 output.kept};
  llvm::sort(result.loops);
  if (accumulation.onNaN == OnNaN::Skip) {
    // Where every term is a NaN, so is their extreme, which is then skipped
    // too.
    Value raw = importer.getTensor(accumulation.term, nest.extents);
    Value hasNumber = b.reduce(
        Combiner::Max, b.compare(Comparison::Eq, raw, raw), output.reduced);
    result.tensor =
        b.select(hasNumber, result.tensor, b.fullLike(result.tensor, NAN));
  }
  return result;
}

/// The extreme of what follows the last NaN, or NaN if nothing does.
FailureOr<Value> LinalgImporter::buildRestartingExtreme(const Output &output) {
  const Accumulation &extreme = *output.accumulation;
  FailureOr<Value> everywhere = evaluateTerm(extreme);
  if (failed(everywhere))
    return failure();
  TensorBuilder b = importer.build();
  SmallVector<Expr> shape = nest.getExtents(output.kept);
  auto last = static_cast<int64_t>(shape.size());
  shape.push_back(1);
  Value start = b.reshape(nest.arrange(output.init, output.kept), shape);
  shape.back() = product(nest.getExtents(output.reduced));
  Loops order = output.kept;
  order.append(output.reduced);
  Value terms = b.concat(
      {start,
       b.reshape(nest.reorder({*everywhere, nest.getLoops()}, order), shape)},
      last);

  Value steps = importer.iota(getSizes(terms), last);
  Value lastNaN = b.reduce(Combiner::Max,
                           b.select(b.compare(Comparison::Eq, terms, terms),
                                    b.fullLike(steps, -1), steps),
                           last);
  Value counts = b.map<OrOp>(
      b.compare(Comparison::Gt, steps, b.spread(lastNaN, last, steps)),
      b.compare(Comparison::Eq, steps, b.sizeLike(steps, shape.back())));
  return b.reduce(extreme.combiner,
                  b.select(counts, terms, buildIdentity(b, extreme, terms)),
                  last);
}

/// What an accumulation over `loop` holds as each iteration begins.
FailureOr<Value> LinalgImporter::buildPrevious(const Output &output,
                                               int64_t loop) {
  FailureOr<Value> term = evaluateTerm(*output.accumulation);
  if (failed(term))
    return failure();
  Combiner combiner = output.accumulation->combiner;
  Type type = term->getType();
  SmallVector<Expr> shift(nest.extents.size());
  shift[loop] = 1;
  Value running = importer.create<ScanOp>(type, combiner, *term, loop);
  Value identity = importer.create<FullOp>(
      withSizes(type, {}), getIdentity(combiner, getElementTypeOrSelf(type)));
  Value earlier = importer.create<PadOp>(type, running, identity, shift,
                                         SmallVector<int64_t>(shift.size(), 1));
  return combine(output, nest.arrange(output.init, nest.getLoops()), earlier);
}

/// A result that each iteration may replace, such as the index of a maximum.
FailureOr<Value> LinalgImporter::buildLastChoice(const Output &output,
                                                 arith::SelectOp choice) {
  int64_t loop = output.reduced.front();
  SmallVector<std::pair<Value, Value>> states;
  for (const Output &other : outputs) {
    if (!other.accumulation || other.accumulation->onNaN == OnNaN::Restart ||
        other.reduced != output.reduced || other.next.getType().isInteger(1))
      continue;
    FailureOr<Value> state = buildPrevious(other, loop);
    if (failed(state))
      return failure();
    states.emplace_back(other.previous, *state);
  }
  bindInputs();
  for (auto [previous, state] : states)
    importer.bind(previous, state);
  FailureOr<Value> isChosen = evaluate(choice.getCondition());
  FailureOr<Value> offered =
      failed(isChosen) ? isChosen : evaluate(choice.getTrueValue());
  if (failed(offered))
    return failure();

  TensorBuilder b = importer.build();
  Value steps = importer.iota(nest.extents, loop);
  Value last = b.reduce(
      Combiner::Max, b.select(*isChosen, steps, b.fullLike(steps, -1)), loop);
  Value least = importer.create<FullOp>(
      offered->getType(),
      getIdentity(Combiner::Max, getElementTypeOrSelf(*offered)));
  Value chosen = b.reduce(
      Combiner::Max,
      b.select(b.compare(Comparison::Eq, steps, b.spread(last, loop, steps)),
               *offered, least),
      loop);
  Loops loops = output.kept;
  llvm::sort(loops);
  Value result = b.select(b.compare(Comparison::Ge, last, b.fullLike(last, 0)),
                          chosen, nest.arrange(output.init, loops));
  return nest.reorder({result, loops}, output.kept);
}

FailureOr<Value> LinalgImporter::buildResult(const Output &output) {
  if (product(nest.getExtents(output.reduced)) == 1) {
    bindInputs();
    FailureOr<Value> value = evaluate(output.next);
    if (failed(value))
      return failure();
    return nest.reorder({*value, nest.getLoops()},
                        llvm::to_vector(llvm::concat<const int64_t>(
                            output.kept, output.reduced)));
  }
  if (output.accumulation && output.accumulation->onNaN == OnNaN::Restart)
    return buildRestartingExtreme(output);
  if (output.accumulation) {
    FailureOr<Partial> reduction = buildReduction(output);
    if (failed(reduction))
      return failure();
    return combine(output, nest.arrange(output.init, output.kept),
                   nest.reorder(*reduction, output.kept));
  }
  auto choice = output.next.getDefiningOp<arith::SelectOp>();
  if (choice && choice.getFalseValue() == output.previous &&
      output.reduced.size() == 1)
    return buildLastChoice(output, choice);
  return importer.refuse() << "result #" << &output - outputs.begin()
                           << " is not a sum, a product, a signed maximum or "
                              "minimum, or the place of one";
}

LogicalResult LinalgImporter::run() {
  if (failed(analyze()))
    return failure();
  for (auto [result, output] : llvm::zip(op->getResults(), outputs)) {
    if (result.use_empty())
      continue;
    FailureOr<Value> value = buildResult(output);
    if (failed(value))
      return failure();
    // The result has the sizes of its initial value, which must be the loops'.
    nest.arrange(output.init, output.kept);
    SmallVector<Expr> shape = llvm::map_to_vector(
        output.init.map.getResults(), [&](AffineExpr index) {
          auto dim = dyn_cast<AffineDimExpr>(index);
          return dim ? nest.extents[dim.getPosition()] : Expr(1);
        });
    importer.bind(result, importer.build().reshape(*value, shape));
  }
  return success();
}

LogicalResult upstream::importLinalgOp(Importer &importer, Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return LinalgImporter(importer, structured).run();
  auto softmax = dyn_cast<linalg::SoftmaxOp>(op);
  if (!softmax ||
      !isa<FloatType>(softmax.getInputOperandType().getElementType()))
    return importer.refuse() << "Partita has no lowering for it";
  Value input = importer.getTensor(softmax.getInput());
  importer.bind(op->getResult(0),
                importer.create<SoftmaxOp>(input.getType(), input,
                                           softmax.getDimension()));
  return success();
}
