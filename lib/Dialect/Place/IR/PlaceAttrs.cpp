//===- PlaceAttrs.cpp - The place dialect and its attributes --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Place/IR/Place.h"

#include "Dialect/Place/IR/ShortForms.h"
#include "Support/InlineEverywhere.h"
#include "Support/Saturating.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita::place;

#include "partita/Dialect/Place/IR/PlaceDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "partita/Dialect/Place/IR/PlaceAttrs.cpp.inc"

void PlaceDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "partita/Dialect/Place/IR/PlaceAttrs.cpp.inc"
      >();
  addInterfaces<partita::InlineEverywhere>();
  addOperations<AllReduceOp,
#define GET_OP_LIST
#include "partita/Dialect/Place/IR/PlaceOps.cpp.inc"
                >();
}

//===----------------------------------------------------------------------===//
// MeshAttr
//===----------------------------------------------------------------------===//

/// Parses `gpu 0`, `[gpu 0, gpu 1]` with any axes, or a whole mesh attribute or
/// its alias.
static MeshAttr parseMesh(AsmParser &parser) {
  SMLoc start = parser.getCurrentLocation();
  SmallVector<int64_t> devices, shape;
  SmallVector<StringAttr> axes;
  auto parseDevice = [&] {
    return failure(parser.parseKeyword("gpu") ||
                   parser.parseInteger(devices.emplace_back()));
  };
  auto parseAxis = [&]() -> ParseResult {
    StringRef name;
    if (parser.parseKeyword(&name) || parser.parseEqual())
      return failure();
    axes.push_back(parser.getBuilder().getStringAttr(name));
    return parser.parseInteger(shape.emplace_back());
  };
  if (succeeded(parser.parseOptionalKeyword("gpu"))) {
    if (parser.parseInteger(devices.emplace_back()))
      return {};
  } else if (succeeded(parser.parseOptionalLSquare())) {
    if (parser.parseCommaSeparatedList(parseDevice) || parser.parseRSquare())
      return {};
  } else {
    MeshAttr mesh;
    OptionalParseResult parsed = parser.parseOptionalAttribute(mesh);
    if (!parsed.has_value())
      parser.emitError(start, "expected a device, such as 'gpu 0', or a mesh");
    return mesh;
  }
  if (failed(parser.parseOptionalKeyword("as"))) {
    axes.push_back(parser.getBuilder().getStringAttr(MeshAttr::kTensorAxis));
    shape.push_back(static_cast<int64_t>(devices.size()));
  } else if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                            parseAxis)) {
    return {};
  }
  return parser.getChecked<MeshAttr>(start, parser.getContext(),
                                     ArrayRef(devices), ArrayRef(axes),
                                     ArrayRef(shape));
}

Attribute MeshAttr::parse(AsmParser &parser, Type) {
  MeshAttr mesh;
  if (parser.parseLess() || !(mesh = parseMesh(parser)) ||
      parser.parseGreater())
    return {};
  return mesh;
}

void MeshAttr::print(AsmPrinter &printer) const {
  printer << '<' << str() << '>';
}

std::string MeshAttr::str() const {
  std::string list = llvm::join(
      llvm::map_range(getDevices(),
                      [](int64_t id) { return "gpu " + std::to_string(id); }),
      ", ");
  if (getDevices().size() > 1)
    list = "[" + list + "]";
  if (!namesAxes())
    return list;
  SmallVector<std::string> axes;
  for (auto [name, size] : llvm::zip_equal(getAxes(), getShape()))
    axes.push_back(name.str() + " = " + std::to_string(size));
  return list + " as [" + llvm::join(axes, ", ") + "]";
}

std::optional<size_t> MeshAttr::findAxis(StringRef name) const {
  const StringAttr *found = llvm::find(getAxes(), name);
  if (found == getAxes().end())
    return std::nullopt;
  return found - getAxes().begin();
}

int64_t MeshAttr::getCoordinate(size_t rank, size_t axis) const {
  int64_t stride = llvm::product_of(getShape().drop_front(axis + 1));
  return static_cast<int64_t>(rank) / stride % getShape()[axis];
}

SmallVector<size_t> MeshAttr::getGroup(size_t rank, size_t axis) const {
  size_t stride = llvm::product_of(getShape().drop_front(axis + 1));
  size_t first = rank - getCoordinate(rank, axis) * stride;
  return llvm::map_to_vector(llvm::seq<size_t>(getShape()[axis]),
                             [&](size_t at) { return first + at * stride; });
}

LogicalResult MeshAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               ArrayRef<int64_t> devices,
                               ArrayRef<StringAttr> axes,
                               ArrayRef<int64_t> shape) {
  if (devices.empty())
    return emitError() << "a mesh needs at least one device";
  for (auto [index, device] : llvm::enumerate(devices)) {
    if (device < 0 || device >= kMaxDevices)
      return emitError() << "device " << device << " is not between 0 and "
                         << kMaxDevices - 1;
    if (llvm::is_contained(devices.take_front(index), device))
      return emitError() << "a mesh lists gpu " << device << " twice";
  }
  if (axes.empty() || axes.size() != shape.size())
    return emitError() << "a mesh needs one or more axes, each with a size";
  int64_t count = 1;
  for (auto [index, name, size] : llvm::enumerate(axes, shape)) {
    if (llvm::is_contained(axes.take_front(index), name))
      return emitError() << "a mesh lists the axis " << name << " twice";
    count = partita::saturatingMul(count, std::max<int64_t>(size, 0));
  }
  if (count != static_cast<int64_t>(devices.size()))
    return emitError() << "a mesh has " << devices.size()
                       << " devices, but its axes have room for " << count;
  return success();
}

//===----------------------------------------------------------------------===//
// OnAttr
//===----------------------------------------------------------------------===//

/// Parses what follows `split` or `partial`.
static ParseResult parseSpread(AsmParser &parser, MeshAttr mesh, bool isSplit,
                               MutableArrayRef<int64_t> spread) {
  auto parseEntry = [&](size_t axis) -> ParseResult {
    if (spread[axis] != OnAttr::kWhole)
      return parser.emitError(parser.getCurrentLocation())
             << "the axis " << mesh.getAxes()[axis]
             << " may have only one of 'split' and 'partial'";
    uint8_t dim = 0;
    if (isSplit && (parser.parseEqual() || parser.parseInteger(dim)))
      return failure();
    spread[axis] = isSplit ? dim : OnAttr::kPartial;
    return success();
  };
  if (!mesh.namesAxes())
    return parseEntry(0);
  auto parseNamed = [&]() -> ParseResult {
    SMLoc start = parser.getCurrentLocation();
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    if (std::optional<size_t> axis = mesh.findAxis(name))
      return parseEntry(*axis);
    return parser.emitError(start) << "the mesh has no axis \"" << name << "\"";
  };
  return failure(parser.parseEqual() ||
                 parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                                parseNamed, " of axes"));
}

Attribute OnAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  MeshAttr mesh;
  if (parser.parseLess() || !(mesh = parseMesh(parser)))
    return {};
  SmallVector<int64_t> spread(mesh.getAxes().size(), kWhole);
  bool offloaded = false;
  while (succeeded(parser.parseOptionalComma())) {
    StringRef word;
    if (succeeded(parser.parseOptionalKeyword(&word, {"split", "partial"}))) {
      if (parseSpread(parser, mesh, word == "split", spread))
        return {};
    } else if (parser.parseKeyword("memory",
                                   ", or else one of 'split' and 'partial'") ||
               parser.parseEqual() || parser.parseKeyword("host")) {
      return {};
    } else {
      offloaded = true;
    }
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<OnAttr>(start, parser.getContext(), mesh,
                                   ArrayRef(spread), offloaded);
}

void OnAttr::print(AsmPrinter &printer) const {
  printer << '<' << getMesh().str();
  SmallVector<std::string> splits, partials;
  for (auto [name, entry] : llvm::zip_equal(getMesh().getAxes(), getSpread()))
    if (entry == kPartial)
      partials.push_back(name.str());
    else if (entry != kWhole)
      splits.push_back(name.str() + " = " + std::to_string(entry));
  if (getMesh().namesAxes()) {
    if (!splits.empty())
      printer << ", split = [" << llvm::join(splits, ", ") << ']';
    if (!partials.empty())
      printer << ", partial = [" << llvm::join(partials, ", ") << ']';
  } else if (!splits.empty()) {
    printer << ", split = " << getSpread().front();
  } else if (!partials.empty()) {
    printer << ", partial";
  }
  printer << (getOffloaded() ? ", memory = host>" : ">");
}

LogicalResult OnAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                             MeshAttr mesh, ArrayRef<int64_t> spread, bool) {
  if (spread.size() != mesh.getAxes().size())
    return emitError() << "a placement needs an entry for each axis";
  for (auto [axis, dim] : llvm::enumerate(spread))
    if (dim >= 0 && llvm::is_contained(spread.take_front(axis), dim))
      return emitError() << "two axes split dimension " << dim;
  return success();
}

OnAttr OnAttr::getWhole(MeshAttr mesh, bool offloaded) {
  SmallVector<int64_t> spread(mesh.getAxes().size(), kWhole);
  return get(mesh.getContext(), mesh, spread, offloaded);
}

OnAttr OnAttr::with(size_t axis, int64_t entry) const {
  SmallVector<int64_t> spread(getSpread());
  spread[axis] = entry;
  return with(spread);
}

SmallVector<size_t> OnAttr::getSplitAxes() const {
  SmallVector<size_t> axes;
  for (auto [axis, dim, size] :
       llvm::enumerate(getSpread(), getMesh().getShape()))
    if (dim >= 0 && size > 1)
      axes.push_back(axis);
  return axes;
}

std::string OnAttr::str() const {
  return getOffloaded() ? "the host (offloaded from " + getMesh().str() + ")"
                        : getMesh().str();
}
