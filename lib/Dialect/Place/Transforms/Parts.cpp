//===- Parts.cpp - A tensor on a mesh, device by device -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/Parts.h"

#include "Dialect/Partita/Transforms/Factors.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

RankedTensorType place::getLocalType(Type whole, size_t rank) {
  OnAttr placement = getPlacement(whole);
  MeshAttr mesh = placement.getMesh();
  for (size_t axis : placement.getSplitAxes())
    whole = getPartType(whole, placement.getSpread()[axis], 1,
                        mesh.getShape()[axis]);
  return withPlacement(whole,
                       OnAttr::get(whole.getContext(), mesh.getDevices()[rank],
                                   placement.getOffloaded()));
}

/// The order that moves a leading dimension to position `dim`.
static SmallVector<int64_t> moveFirstTo(int64_t dim, size_t rank) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(rank));
  std::rotate(order.begin(), order.begin() + 1, order.begin() + dim + 1);
  return order;
}

/// An axis with one device neither splits nor sums anything.
static OnAttr dropUnitAxes(OnAttr placement) {
  for (auto [axis, ranks] : llvm::enumerate(placement.getMesh().getShape()))
    if (ranks == 1)
      placement = placement.with(axis, OnAttr::kWhole);
  return placement;
}

namespace {
/// Changes the placement of a tensor, one axis at a time.
class Mover {
public:
  Mover(OpBuilder &builder, Location loc, Parts source)
      : builder(builder), loc(loc), b(builder, loc),
        placement(dropUnitAxes(source.placement)),
        values(std::move(source.values)), mesh(placement.getMesh()) {}

  SmallVector<Value> run(OnAttr destination) &&;

private:
  void exchange(CollectiveKind kind, size_t axis, ArrayRef<Expr> resultSizes);
  void reduce(size_t axis, int64_t dim);
  void allGather(size_t axis);
  Value copyTo(Value value, int64_t device);
  Value collect(size_t rank, ArrayRef<size_t> axes, int64_t device);
  void copyTo(OnAttr destination);

  OpBuilder &builder;
  Location loc;
  TensorBuilder b;
  OnAttr placement;
  SmallVector<Value> values;
  MeshAttr mesh;
};
} // namespace

/// Runs a collective in each group of devices along `axis`.
void Mover::exchange(CollectiveKind kind, size_t axis,
                     ArrayRef<Expr> resultSizes) {
  for (size_t first = 0; first < values.size(); ++first) {
    if (mesh.getCoordinate(first, axis) != 0)
      continue;
    SmallVector<size_t> group = mesh.getGroup(first, axis);
    SmallVector<Value> inputs;
    SmallVector<Type> types;
    for (size_t rank : group) {
      inputs.push_back(values[rank]);
      types.push_back(withSizes(values[rank].getType(), resultSizes));
    }
    auto collective =
        CollectiveOp::create(builder, loc, types, kind, mesh.getAxes()[axis],
                             /*spans_processes=*/false, inputs);
    for (auto [rank, output] : llvm::zip_equal(group, collective.getOutputs()))
      values[rank] = output;
  }
}

/// Adds the partial sums along `axis`, and leaves the sum split along `dim`.
void Mover::reduce(size_t axis, int64_t dim) {
  SmallVector<Expr> sizes = getSizes(values.front());
  placement = placement.with(axis, dim);
  if (dim == OnAttr::kWhole)
    return exchange(CollectiveKind::AllReduce, axis, sizes);

  int64_t ranks = mesh.getShape()[axis];
  sizes[dim] = floorDiv(sizes[dim], ranks);
  SmallVector<Expr> blocked = sizes;
  blocked.insert(blocked.begin() + dim, ranks);
  SmallVector<int64_t> order =
      invertPermutationVector(moveFirstTo(dim, blocked.size()));
  for (Value &value : values)
    value = b.transpose(b.reshape(value, blocked), order);
  exchange(CollectiveKind::ReduceScatter, axis, sizes);
}

void Mover::allGather(size_t axis) {
  int64_t dim = placement.getSpread()[axis], ranks = mesh.getShape()[axis];
  SmallVector<Expr> whole = getSizes(values.front()), stacked = whole;
  whole[dim] = whole[dim] * ranks;
  stacked.insert(stacked.begin(), ranks);
  exchange(CollectiveKind::AllGather, axis, stacked);
  for (Value &value : values)
    value =
        b.reshape(b.transpose(value, moveFirstTo(dim, stacked.size())), whole);
  placement = placement.with(axis, OnAttr::kWhole);
}

Value Mover::copyTo(Value value, int64_t device) {
  Type type =
      withPlacement(value.getType(), OnAttr::get(value.getContext(), device));
  if (type == value.getType())
    return value;
  return TransferOp::create(builder, loc, type, value);
}

/// Joins, on one device, the part of `rank` and its neighbours along `axes`.
Value Mover::collect(size_t rank, ArrayRef<size_t> axes, int64_t device) {
  if (axes.empty())
    return copyTo(values[rank], device);
  SmallVector<Value> blocks;
  for (size_t neighbour : mesh.getGroup(rank, axes.front()))
    blocks.push_back(collect(neighbour, axes.drop_front(), device));
  return b.concat(blocks, placement.getSpread()[axes.front()]);
}

/// Leaves the tensor on the destination's mesh: split as that wants, or whole.
void Mover::copyTo(OnAttr destination) {
  MeshAttr target = destination.getMesh();
  SmallVector<size_t> axes = placement.getSplitAxes();
  bool isAlike = !axes.empty() && mesh.getShape() == target.getShape() &&
                 placement.getSpread() == destination.getSpread();
  SmallVector<Value> copies;
  for (auto [rank, device] : llvm::enumerate(target.getDevices())) {
    size_t nearest =
        llvm::find(mesh.getDevices(), device) - mesh.getDevices().begin();
    // Each device of a mesh copies from a different one of the mesh before it.
    if (nearest == values.size())
      nearest = device % values.size();
    copies.push_back(isAlike ? copyTo(values[rank], device)
                             : collect(nearest, axes, device));
  }
  values = std::move(copies);
  mesh = target;
  placement = isAlike ? destination : OnAttr::getWhole(target);
}

SmallVector<Value> Mover::run(OnAttr destination) && {
  destination = dropUnitAxes(destination);
  ArrayRef<int64_t> wanted = destination.getSpread();
  bool staysOnMesh = mesh == destination.getMesh() && !placement.getOffloaded();
  for (size_t axis = 0; axis < mesh.getAxes().size(); ++axis) {
    if (placement.getSpread()[axis] != OnAttr::kPartial)
      continue;
    bool scatters =
        staysOnMesh && !llvm::is_contained(placement.getSpread(), wanted[axis]);
    reduce(axis, scatters ? wanted[axis] : OnAttr::kWhole);
  }
  if (!staysOnMesh)
    copyTo(destination);
  for (size_t axis : placement.getSplitAxes())
    if (placement.getSpread()[axis] != wanted[axis])
      allGather(axis);

  for (size_t axis : destination.getSplitAxes()) {
    if (placement.getSpread()[axis] == wanted[axis])
      continue;
    Expr size =
        floorDiv(getSizes(values.front())[wanted[axis]], mesh.getShape()[axis]);
    for (auto [rank, value] : llvm::enumerate(values))
      value = b.slice(value, wanted[axis],
                      size * mesh.getCoordinate(rank, axis), size);
  }
  return std::move(values);
}

Parts place::moveParts(OpBuilder &builder, Location loc, Parts source,
                       OnAttr destination) {
  return {destination, Mover(builder, loc, std::move(source)).run(destination)};
}
