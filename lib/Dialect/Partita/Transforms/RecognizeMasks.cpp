//===- RecognizeMasks.cpp - Finds the bands of attention's masks ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A mask is followed backward from one element, whose index is symbolic. Every
// comparison that must hold for a key to be seen, and that bounds `j - i` by
// sizes alone, moves from the mask into the op. The rest of the mask stays.

#include "mlir/IR/Matchers.h"
#include "partita/Dialect/Partita/IR/Causality.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::partita {
#define GEN_PASS_DEF_RECOGNIZEMASKSPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

/// Bounds the work on a mask whose ops are reached along many paths.
constexpr int kMaxVisits = 512;

namespace {
/// How the elements of a tensor let a key be seen.
enum class Role : uint8_t { IfNotZero, IfZero, AsBias };

class MaskAnalysis {
public:
  MaskAnalysis(Operation *attention, Value mask)
      : space(getSymbolBounds(attention)),
        point(space.addLoops(getSizes(mask))) {}

  /// Gives what is left of `mask` within the band: null if that hides nothing
  /// and adds nothing.
  Value strip(Value mask) {
    bool isBias = isa<FloatType>(getElementTypeOrSelf(mask));
    return strip(mask, point, isBias ? Role::AsBias : Role::IfNotZero);
  }

  /// Hides key `j` from query `i` unless `slack >= 0`, if a band can say that.
  bool tryRequire(const Expr &slack);
  /// `j - i`.
  Expr getDistance() const { return point[3] - point[2]; }

  /// The least and the greatest `j - i` of a key that is seen.
  std::optional<Expr> least, greatest;

private:
  Value strip(Value tensor, ArrayRef<Expr> index, Role role);
  Value stripBoth(Operation *op, ArrayRef<Expr> index, Role role);
  Value stripSelect(SelectOp op, ArrayRef<Expr> index, Role role);
  Value stripCompare(CompareOp op, ArrayRef<Expr> index, Role role);
  Value stripInput(Operation *op, ArrayRef<Expr> index, Role role);
  std::optional<Index> seeThrough(Operation *op, ArrayRef<Expr> index);
  std::optional<Expr> evaluate(Value tensor, ArrayRef<Expr> index);
  std::optional<Expr> evaluateUnchecked(Operation *op, ArrayRef<Expr> index);

  IndexSpace space;
  /// The batch, head, query and key of the element that is followed.
  Index point;
  int visits = 0;
};
} // namespace

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

/// If `op` only shows its input, the element that it shows at `index`.
std::optional<Index> MaskAnalysis::seeThrough(Operation *op,
                                              ArrayRef<Expr> index) {
  if (isa<MaterializeOp>(op))
    return Index(index);
  if (!isa<ReshapeOp, TransposeOp, BroadcastOp, SliceOp>(op))
    return std::nullopt;
  return cast<IndexingOpInterface>(op)
      .getAccess(op->getOpOperand(0), index, space)
      .index;
}

std::optional<Expr> MaskAnalysis::evaluateUnchecked(Operation *op,
                                                    ArrayRef<Expr> index) {
  if (std::optional<Index> inner = seeThrough(op, index))
    return evaluate(op->getOperand(0), *inner);
  SmallVector<Expr> operands;
  if (isa<AddOp, SubOp, MulOp, NegOp, CastOp>(op)) {
    for (Value operand : op->getOperands()) {
      std::optional<Expr> value = evaluate(operand, index);
      if (!value)
        return std::nullopt;
      operands.push_back(*value);
    }
  }
  return TypeSwitch<Operation *, std::optional<Expr>>(op)
      .Case([&](IotaOp iota) { return index[iota.getDim()]; })
      .Case([&](SizeOp size) { return size.getValue(); })
      .Case([&](FullOp full) {
        return Expr(cast<IntegerAttr>(full.getValue()).getInt());
      })
      .Case([&](AddOp) { return operands[0] + operands[1]; })
      .Case([&](SubOp) { return operands[0] - operands[1]; })
      .Case([&](MulOp) { return operands[0] * operands[1]; })
      .Case([&](NegOp) { return -operands[0]; })
      .Case([&](CastOp) { return operands[0]; })
      .Default([](Operation *) { return std::nullopt; });
}

/// The element of a tensor of positions, unless it could have wrapped around.
std::optional<Expr> MaskAnalysis::evaluate(Value tensor, ArrayRef<Expr> index) {
  Type element = getElementTypeOrSelf(tensor);
  Operation *op = tensor.getDefiningOp();
  if (!op || !element.isInteger() || isUnsigned(element) ||
      ++visits > kMaxVisits)
    return std::nullopt;
  std::optional<Expr> value = evaluateUnchecked(op, index);
  if (!value)
    return std::nullopt;
  // Sizes and indices are far below 2^63, and so are small multiples of them.
  // Constants are also kept small enough to be multiplied.
  constexpr int64_t kMaxConstant = INT32_MAX, kMaxFactor = 16;
  for (const Expr::Term &term : value->getTerms()) {
    int64_t most = term.factors.empty() ? kMaxConstant : kMaxFactor;
    if (term.factors.size() > 1 || term.coefficient > most ||
        term.coefficient < -most)
      return std::nullopt;
  }
  Interval range = space.getBounds().getInterval(*value);
  int64_t largest = llvm::maxIntN(element.getIntOrFloatBitWidth());
  if (range.lower < -largest || range.upper > largest)
    return std::nullopt;
  return value;
}

bool MaskAnalysis::tryRequire(const Expr &slack) {
  const Bounds &bounds = space.getBounds();
  Expr simple = bounds.simplify(slack);
  if (bounds.isNonNegative(simple))
    return true;
  if (Expr limit = simple + getDistance(); !limit.usesVariables()) {
    greatest = bounds.simplify(min(limit, greatest.value_or(limit)));
    return true;
  }
  if (Expr limit = getDistance() - simple; !limit.usesVariables()) {
    least = bounds.simplify(max(limit, least.value_or(limit)));
    return true;
  }
  return false;
}

//===----------------------------------------------------------------------===//
// Conditions
//===----------------------------------------------------------------------===//

/// Gives `op` on other operands, or itself if they are its own.
static Value rebuild(Operation *op, ValueRange operands) {
  if (llvm::equal(op->getOperands(), operands))
    return op->getResult(0);
  Operation *copy = OpBuilder(op).clone(*op);
  copy->setOperands(operands);
  return copy->getResult(0);
}

static Attribute getSplat(Value tensor) {
  auto full = tensor.getDefiningOp<FullOp>();
  return full ? full.getValue() : Attribute();
}

static bool isZero(Attribute number) {
  return number && (matchPattern(number, m_Zero()) ||
                    matchPattern(number, m_AnyZeroFloat()));
}

static bool hidesAll(Value tensor, Role role) {
  Attribute number = getSplat(tensor);
  if (!number)
    return false;
  return role == Role::AsBias ? matchPattern(number, m_NegInfFloat())
                              : isZero(number) == (role == Role::IfNotZero);
}

static bool changesNothing(Value tensor, Role role) {
  Attribute number = getSplat(tensor);
  return number && isZero(number) != (role == Role::IfNotZero);
}

static Role invert(Role role) {
  return role == Role::IfZero ? Role::IfNotZero : Role::IfZero;
}

/// For an op that hides just what its first operand does in `role`.
Value MaskAnalysis::stripInput(Operation *op, ArrayRef<Expr> index, Role role) {
  SmallVector<Value> operands = op->getOperands();
  operands[0] = strip(operands[0], index, role);
  return operands[0] ? rebuild(op, operands) : Value();
}

/// For an op that hides what either operand does.
Value MaskAnalysis::stripBoth(Operation *op, ArrayRef<Expr> index, Role role) {
  Value lhs = strip(op->getOperand(0), index, role);
  Value rhs = strip(op->getOperand(1), index, role);
  if (lhs && rhs)
    return rebuild(op, {lhs, rhs});
  return lhs ? lhs : rhs;
}

Value MaskAnalysis::stripSelect(SelectOp op, ArrayRef<Expr> index, Role role) {
  bool seesIfTrue = hidesAll(op.getOnFalse(), role);
  if (!seesIfTrue && !hidesAll(op.getOnTrue(), role))
    return op;
  SmallVector<Value> operands = op->getOperands();
  operands[0] =
      strip(operands[0], index, seesIfTrue ? Role::IfNotZero : Role::IfZero);
  Value &seen = operands[seesIfTrue ? 1 : 2];
  Value rest = strip(seen, index, role);
  if (!operands[0])
    return rest;
  if (rest) {
    seen = rest;
  } else if (!changesNothing(seen, role)) {
    OpBuilder builder(op);
    seen = TensorBuilder(builder, op.getLoc())
               .fullLike(seen, role == Role::IfNotZero ? 1 : 0);
  }
  return rebuild(op, operands);
}

Value MaskAnalysis::stripCompare(CompareOp op, ArrayRef<Expr> index,
                                 Role role) {
  Comparison kind = op.getComparison();
  if (kind == Comparison::Eq || kind == Comparison::Ne) {
    if (!isZero(getSplat(op.getRhs())))
      return op;
    return stripInput(op, index, kind == Comparison::Ne ? role : invert(role));
  }

  // A key is seen if `lesser + gap <= greater`.
  Value lesser = op.getLhs(), greater = op.getRhs();
  bool holds = role == Role::IfNotZero;
  if ((kind == Comparison::Gt || kind == Comparison::Ge) == holds)
    std::swap(lesser, greater);
  int64_t gap =
      (kind == Comparison::Lt || kind == Comparison::Gt) == holds ? 1 : 0;

  auto magnitude = lesser.getDefiningOp<AbsOp>();
  std::optional<Expr> low =
      evaluate(magnitude ? magnitude.getInput() : lesser, index);
  std::optional<Expr> high = evaluate(greater, index);
  if (!low || !high)
    return op;
  bool isInBand = tryRequire(*high - gap - *low);
  if (magnitude)
    isInBand &= tryRequire(*high - gap + *low);
  return isInBand ? Value() : op.getResult();
}

Value MaskAnalysis::strip(Value tensor, ArrayRef<Expr> index, Role role) {
  Operation *op = tensor.getDefiningOp();
  if (!op || ++visits > kMaxVisits)
    return tensor;
  if (changesNothing(tensor, role))
    return {};
  if (std::optional<Index> inner = seeThrough(op, index))
    return stripInput(op, *inner, role);
  if (auto select = dyn_cast<SelectOp>(op))
    return stripSelect(select, index, role);

  auto isBoolean = [](Value value) {
    return getElementTypeOrSelf(value).isInteger(1);
  };
  if (auto conversion = dyn_cast<CastOp>(op)) {
    Value input = conversion.getInput();
    bool keepsRole = role == Role::AsBias
                         ? isa<FloatType>(getElementTypeOrSelf(input))
                         : isBoolean(input) || isBoolean(tensor);
    return keepsRole ? stripInput(op, index, role) : tensor;
  }
  if (role == Role::AsBias)
    return isa<AddOp>(op) ? stripBoth(op, index, role) : tensor;
  if (!isBoolean(tensor))
    return tensor;
  if (auto comparison = dyn_cast<CompareOp>(op))
    return stripCompare(comparison, index, role);
  if (isa<NotOp>(op))
    return stripInput(op, index, invert(role));
  if (role == Role::IfNotZero ? isa<AndOp, MinOp>(op) : isa<OrOp, MaxOp>(op))
    return stripBoth(op, index, role);
  return tensor;
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

template <typename OpTy>
static void recognize(OpTy op) {
  Value mask = op.getMask();
  if (!mask)
    return;
  MaskAnalysis analysis(op, mask);
  for (const Expr &slack :
       Causality::getSlacks(op.getCausalAttr(), analysis.getDistance()))
    analysis.tryRequire(slack);
  if (Value rest = analysis.strip(mask))
    op.getMaskMutable().assign(rest);
  else
    op.getMaskMutable().clear();

  op.removeCausalAttr();
  if (!analysis.least && !analysis.greatest)
    return;
  Causality band;
  band.offset = analysis.greatest.value_or(getSizes(op.getKey())[2] - 1);
  if (analysis.least)
    band.window = band.offset - *analysis.least + 1;
  op.setCausalAttr(band.getAttr(op.getContext()));
}

namespace {
struct RecognizeMasks final
    : partita::impl::RecognizeMasksPassBase<RecognizeMasks> {
  void runOnOperation() override {
    for (Operation &op : getOperation().getOps())
      TypeSwitch<Operation *>(&op)
          .Case<AttentionOp, AttentionLogSumExpOp>(
              [](auto own) { recognize(own); })
          .Case([](AttentionGradientOp gradient) {
            if (gradient.getOf() != AttentionOperand::Mask)
              recognize(gradient);
          });
  }
};
} // namespace
