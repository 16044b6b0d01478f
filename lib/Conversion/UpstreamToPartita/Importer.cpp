//===- Importer.cpp - What upstream's values have become ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/UpstreamToPartita/Importer.h"

#include "Support/Locations.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::upstream;

static bool isImportable(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    type = tensor.getElementType();
  return type.isIndex() || isElementType(type);
}

static bool isOwn(Operation *op) {
  return isa<ShardingRuleOpInterface>(op) ||
         isa_and_present<PartitaDialect, place::PlaceDialect>(op->getDialect());
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

RankedTensorType Importer::getType(Type original, ArrayRef<Expr> shape) {
  Type element = getElementTypeOrSelf(original);
  return withSizes(RankedTensorType::get(
                       {}, element.isIndex() ? builder.getI64Type() : element),
                   shape);
}

std::optional<Expr> Importer::getSize(OpFoldResult original) const {
  if (auto attribute = dyn_cast<Attribute>(original))
    return Expr(cast<IntegerAttr>(attribute).getInt());
  auto found = sizes.find(cast<Value>(original));
  return found == sizes.end() ? std::optional<Expr>() : found->second;
}

FailureOr<SmallVector<Expr>>
Importer::requireSizes(ArrayRef<OpFoldResult> originals) {
  SmallVector<Expr> result;
  for (OpFoldResult original : originals) {
    std::optional<Expr> size = getSize(original);
    if (!size)
      return refuse() << "a size or an offset depends on data";
    result.push_back(*size);
  }
  return result;
}

Value Importer::getTensor(Value original) {
  std::optional<Expr> size = getSize(original);
  if (!size)
    return tensors.lookup(original);
  RankedTensorType type = getType(original.getType(), {});
  Type i64 = builder.getI64Type();
  Value integer;
  if (std::optional<int64_t> constant = size->getConstant())
    integer =
        create<FullOp>(type.clone(i64), builder.getI64IntegerAttr(*constant));
  else
    integer = create<SizeOp>(type.clone(i64), *size);
  return build().cast(integer, type.getElementType());
}

Value Importer::getTensor(Value original, ArrayRef<Expr> shape) {
  Value tensor = getTensor(original);
  if (getSizes(tensor).size() == shape.size())
    return conform(tensor, shape);
  if (auto full = tensor.getDefiningOp<FullOp>())
    return create<FullOp>(withSizes(full.getType(), shape), full.getValue());
  return build().broadcast(tensor, {}, shape);
}

void Importer::forget(Block &body) {
  for (Value argument : body.getArguments())
    tensors.erase(argument);
  for (Operation &op : body) {
    for (Value result : op.getResults()) {
      tensors.erase(result);
      sizes.erase(result);
    }
  }
}

void Importer::require(const Expr &slack, const Twine &message) {
  if (!bounds.isNonNegative(slack))
    create<RequireOp>(ExprAttr::get(builder.getContext(), slack),
                      builder.getStringAttr(describe(current, message)));
}

Value Importer::conform(Value tensor, ArrayRef<Expr> shape) {
  for (auto [dim, own, wanted] : llvm::enumerate(getSizes(tensor), shape)) {
    if (own == wanted)
      continue;
    std::string message =
        llvm::formatv("needs {0} to equal {1}", own.str(), wanted.str());
    require(own - wanted, message);
    require(wanted - own, message);
    tensor = build().slice(tensor, static_cast<int64_t>(dim), 0, wanted);
  }
  return tensor;
}

Value Importer::iota(ArrayRef<Expr> shape, int64_t dim) {
  return create<IotaOp>(getType(builder.getI64Type(), shape), dim);
}

StringAttr Importer::takeConstantName() {
  return builder.getStringAttr("constant_" + Twine(constantCount++));
}

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

LogicalResult Importer::evaluate(Value value, Block &body) {
  DenseSet<Value> needed = {value};
  auto isMissing = [&](Value each) {
    return needed.contains(each) && !tensors.contains(each) &&
           !sizes.contains(each);
  };
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(body)) {
    if (llvm::none_of(op.getResults(), isMissing))
      continue;
    if (op.getNumRegions() > 0)
      return op.emitOpError("cannot be compiled inside a loop nest");
    ops.push_back(&op);
    needed.insert_range(op.getOperands());
  }
  if (llvm::any_of(body.getArguments(), isMissing))
    return refuse()
           << "each iteration depends on the one before, in a way that is not "
              "a sum, a product, a maximum, a minimum or the place of one";
  for (Operation *op : llvm::reverse(ops))
    if (failed(import(op)))
      return failure();
  return success();
}

Value Importer::applyAssertions(Value tensor, Block &block) {
  for (auto assertion : block.getOps<cf::AssertOp>())
    if (!getSize(assertion.getArg()))
      tensor = AssertOp::create(builder, assertion.getLoc(), tensor.getType(),
                                getTensor(assertion.getArg(), getSizes(tensor)),
                                tensor, assertion.getMsg());
  return tensor;
}

FailureOr<Value> Importer::evaluateEverywhere(Value value, Block &body,
                                              ArrayRef<Expr> extents) {
  for (Operation &op : body.without_terminator()) {
    if (isMemoryEffectFree(&op))
      continue;
    if (!isa<cf::AssertOp>(op))
      return op.emitOpError("cannot be compiled inside a loop nest");
    if (failed(evaluate(op.getOperand(0), body)) || failed(import(&op)))
      return failure();
  }
  if (failed(evaluate(value, body)))
    return failure();
  return applyAssertions(getTensor(value, extents), body);
}

/// TOSA broadcasts a `?` of 1 in this way. Both branches are computed.
LogicalResult Importer::importConditional(Operation *op) {
  auto conditional = cast<scf::IfOp>(op);
  std::optional<Expr> condition = getSize(conditional.getCondition());
  if (!condition || !isMemoryEffectFree(op))
    return refuse() << "only a choice of values by sizes is supported";
  SmallVector<ValueRange> choices;
  Expr conditions[] = {*condition, 1 - *condition};
  for (auto [isTaken, region] : llvm::zip(conditions, op->getRegions())) {
    if (isTaken == 0)
      continue;
    for (Operation &inner : region.front().without_terminator())
      if (failed(import(&inner)))
        return failure();
    choices.push_back(region.front().getTerminator()->getOperands());
  }
  auto choose = [&](const Expr &first, const Expr &second) {
    return bounds.simplify(second + *condition * (first - second));
  };
  for (auto [result, first, second] :
       llvm::zip(op->getResults(), choices.front(), choices.back())) {
    if (getSize(first) && getSize(second)) {
      bind(result, choose(*getSize(first), *getSize(second)));
      continue;
    }
    Value values[] = {getTensor(first), getTensor(second)};
    for (auto [dim, lhs, rhs] :
         llvm::enumerate(getSizes(values[0]), getSizes(values[1])))
      for (Value &value : values)
        value = build().pad(value, static_cast<int64_t>(dim), choose(lhs, rhs),
                            getNumber(getElementTypeOrSelf(value), 0));
    bind(result, build().select(
                     getTensor(conditional.getCondition(), getSizes(values[0])),
                     values[0], values[1]));
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

void Importer::importOwn(Operation *op) {
  for (OpOperand &operand : op->getOpOperands())
    operand.set(conform(getTensor(operand.get()), getSizes(operand.get())));
  for (Value result : op->getResults())
    bind(result, result);
}

LogicalResult Importer::import(Operation *op) {
  llvm::SaveAndRestore scope(current, op);
  for (Type type :
       llvm::concat<const Type>(llvm::to_vector(op->getOperandTypes()),
                                llvm::to_vector(op->getResultTypes())))
    if (!isImportable(type))
      return refuse() << "the type " << type << " is not supported";
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    if (std::optional<Expr> holds = getSize(assertion.getArg()))
      require(*holds - 1, "fails: " + assertion.getMsg());
    return success();
  }
  if (isa<scf::IfOp>(op))
    return importConditional(op);
  if (tryImportSize(*this, op))
    return success();
  StringRef dialect = op->getName().getDialectNamespace();
  if (dialect == "arith" || dialect == "math")
    return importElementwise(*this, op);
  if (dialect == "tensor")
    return importTensorOp(*this, op);
  if (dialect == "linalg")
    return importLinalgOp(*this, op);
  return refuse() << "Partita has no lowering for it";
}

void Importer::importArguments() {
  SymbolsAttr declared = getDeclaredSymbols(func);
  SmallVector<StringAttr> names(declared.getNames());
  SmallVector<int64_t> lowers(declared.getLowers()),
      uppers(declared.getUppers());
  for (BlockArgument argument : func.getArguments()) {
    bind(argument, argument);
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (type &&
        llvm::any_of(place::getEncodingParts(type), llvm::IsaPred<SizesAttr>))
      continue;
    SmallVector<Expr> shape;
    for (int64_t size : type ? type.getShape() : ArrayRef<int64_t>()) {
      if (ShapedType::isStatic(size)) {
        shape.push_back(size);
        continue;
      }
      names.push_back(builder.getStringAttr("arg" +
                                            Twine(argument.getArgNumber()) +
                                            "_dim" + Twine(shape.size())));
      lowers.push_back(0);
      uppers.push_back(INT64_MAX);
      shape.push_back(Expr::symbol(names.back()));
    }
    argument.setType(
        place::withPlacement(getType(argument.getType(), shape),
                             place::getPlacement(argument.getType())));
  }
  // No tensor is larger, which decides comparisons with "the end" of a slice.
  for (auto [name, lower, upper] : llvm::zip(names, lowers, uppers))
    bounds.setSymbol(
        name, {std::max(lower, -INT64_MAX), std::min(upper, kMaxElements)});
  if (!names.empty())
    func->setDiscardableAttr(
        PartitaDialect::SymbolsAttrHelper::getNameStr(),
        SymbolsAttr::get(func.getContext(), names, lowers, uppers));
}

LogicalResult Importer::run() {
  for (Type type : func.getArgumentTypes())
    if (!isImportable(type))
      return refuse() << "the type " << type << " is not supported";
  importArguments();

  Block &body = func.front();
  SmallVector<Operation *> imported;
  for (Operation &op : body.without_terminator()) {
    builder.setInsertionPoint(&op);
    if (isOwn(&op)) {
      importOwn(&op);
      continue;
    }
    imported.push_back(&op);
    if (failed(import(&op)))
      return failure();
  }

  current = body.getTerminator();
  builder.setInsertionPoint(current);
  for (auto [operand, declared] :
       llvm::zip(current->getOpOperands(), func.getResultTypes())) {
    Value result = applyAssertions(getTensor(operand.get()), body);
    SmallVector<Expr> shape = getSizes(result);
    if (auto type = dyn_cast<RankedTensorType>(declared))
      for (auto [size, known] : llvm::zip(shape, type.getShape()))
        size = ShapedType::isStatic(known) ? known : size;
    result = conform(result, shape);
    if (place::OnAttr placement = place::getPlacement(declared))
      result = create<place::TransferOp>(
          place::withPlacement(result.getType(), placement), result);
    operand.set(result);
  }
  for (Operation *op : llvm::reverse(imported))
    op->erase();
  eraseUnusedOps(body);
  func.setType(builder.getFunctionType(body.getArgumentTypes(),
                                       current->getOperandTypes()));
  return success();
}
