//===- TensorTypes.cpp - Symbolic sizes in tensor types -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Support/Saturating.h"
#include "partita/Dialect/Partita/IR/Encoding.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;
using namespace mlir::partita;

static ArrayRef<Expr> getDynamicSizes(RankedTensorType type) {
  for (Attribute part : place::getEncodingParts(type))
    if (auto sizes = dyn_cast<SizesAttr>(part))
      return sizes.getValues();
  return {};
}

LogicalResult
partita::verifyTensorType(RankedTensorType type,
                          function_ref<InFlightDiagnostic()> emitError) {
  if (type.getRank() > kMaxRank)
    return emitError() << "has a tensor of rank " << type.getRank()
                       << ", over the limit of " << kMaxRank;
  int64_t count = 1;
  for (int64_t size : type.getShape())
    count = saturatingMul(count, std::max<int64_t>(size, 1));
  if (count > kMaxElements)
    return emitError() << "has " << type << ", with over 2^48 elements";

  ArrayRef<Expr> sizes = getDynamicSizes(type);
  if (sizes.size() != type.getNumDynamicDims())
    return emitError() << "has " << type << " with " << type.getNumDynamicDims()
                       << " '?' but " << sizes.size()
                       << " size expressions; name each, as "
                       << "in tensor<?x4xf32, #partita.sizes<batch>>";
  for (const Expr &size : sizes)
    if (size.getConstant() || size.usesVariables())
      return emitError() << "has " << type << ", whose size " << size
                         << " must be an expression over size symbols";
  if (place::OnAttr placement = place::getPlacement(type))
    for (auto [dim, ranks] :
         llvm::zip(placement.getSpread(), placement.getMesh().getShape()))
      if (dim >= type.getRank() ||
          (dim >= 0 && mod(getSizes(type)[dim], ranks) != 0))
        return emitError() << "has " << type << ", whose dimension " << dim
                           << " cannot be split into " << ranks
                           << " equal blocks";
  if (Type expected = withSizes(type, getSizes(type)); expected != type)
    return emitError() << "has " << type << ", whose encoding should be as in "
                       << expected;
  return success();
}

SmallVector<Expr> partita::getSizes(Type tensor) {
  auto type = cast<RankedTensorType>(tensor);
  const Expr *next = getDynamicSizes(type).begin();
  return llvm::map_to_vector(type.getShape(), [&](int64_t size) {
    return ShapedType::isDynamic(size) ? *next++ : Expr(size);
  });
}

RankedTensorType partita::withSizes(Type like, ArrayRef<Expr> sizes,
                                    Type elementType) {
  SmallVector<int64_t> shape;
  SmallVector<Expr> dynamicSizes;
  for (const Expr &size : sizes) {
    shape.push_back(size.getConstant().value_or(ShapedType::kDynamic));
    if (!size.getConstant())
      dynamicSizes.push_back(size);
  }
  Attribute encoding;
  if (!dynamicSizes.empty())
    encoding = SizesAttr::get(like.getContext(), dynamicSizes);
  auto type = RankedTensorType::get(
      shape, elementType ? elementType : getElementTypeOrSelf(like), encoding);
  return place::withPlacement(type, place::getPlacement(like));
}

bool partita::isElementType(Type type) {
  if (!type.isSignlessInteger())
    return type.isUnsignedInteger(8) || isFloat8(type) ||
           isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(type);
  return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                            type.getIntOrFloatBitWidth());
}

Expr partita::getByteSize(Type tensor) {
  unsigned bits = getElementTypeOrSelf(tensor).getIntOrFloatBitWidth();
  return product(getSizes(tensor)) * llvm::divideCeil(bits, 8);
}

Type partita::getAccumulatorType(Type element) {
  if (element.getIntOrFloatBitWidth() >= 32)
    return element;
  if (isa<FloatType>(element))
    return Float32Type::get(element.getContext());
  return IntegerType::get(element.getContext(), 32);
}

Type partita::getScalarType(Type element) {
  if (!element.isUnsignedInteger() && !isFloat8(element))
    return element;
  return IntegerType::get(element.getContext(),
                          element.getIntOrFloatBitWidth());
}

TypedAttr partita::getNumber(Type element, double value) {
  if (isa<FloatType>(element))
    return FloatAttr::get(element, value);
  return IntegerAttr::get(element, static_cast<int64_t>(value));
}

TypedAttr partita::getIdentity(Combiner combiner, Type element) {
  if (combiner == Combiner::Sum || combiner == Combiner::Prod)
    return getNumber(element, combiner == Combiner::Prod);
  bool isMax = combiner == Combiner::Max;
  if (isa<FloatType>(element))
    return getNumber(element, isMax ? -HUGE_VAL : HUGE_VAL);
  unsigned width = element.getIntOrFloatBitWidth();
  APInt least = isUnsigned(element) ? APInt::getZero(width)
                                    : APInt::getSignedMinValue(width);
  return IntegerAttr::get(element, isMax ? least : ~least);
}
