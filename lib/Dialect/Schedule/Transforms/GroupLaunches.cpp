//===- GroupLaunches.cpp - Runs small kernels in one launch ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Access.h"
#include "Dialect/Schedule/IR/State.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_GROUPLAUNCHESPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// Work beyond these fills a GPU by itself.
constexpr int64_t kMaxRows = 64, kMaxPoints = 1 << 21;
/// How far a launch may move, which bounds the growth of its result's life.
constexpr size_t kMaxGroupsPassed = 8;
constexpr size_t kMaxMembers = 8, kMaxBuffers = 64;

namespace {
/// What the launches of a group have in common.
struct Kind {
  bool operator==(const Kind &other) const { return rows == other.rows; }

  /// For products, the first buffer that their rows come from.
  Value rows;
};

struct Group {
  bool conflictsWith(LaunchOp launch) const {
    auto isWritten = [&](Value buffer) { return writes.contains(buffer); };
    auto isRead = [&](Value buffer) { return reads.contains(buffer); };
    return llvm::any_of(launch.getOperands(), isWritten) ||
           llvm::any_of(launch.getWrites(), isRead);
  }

  bool hasRoomFor(LaunchOp launch) const {
    return members.size() < kMaxMembers &&
           reads.size() + writes.size() + launch.getNumOperands() <=
               kMaxBuffers;
  }

  void add(LaunchOp launch) {
    members.push_back(launch);
    reads.insert_range(launch.getReads());
    writes.insert_range(launch.getWrites());
  }

  /// None for a launch that stays alone.
  std::optional<Kind> kind;
  SmallVector<LaunchOp> members;
  SetVector<Value> reads, writes;
};
} // namespace

static bool isSmall(kernel::FuncOp kernel) {
  Expr points =
      product(kernel::getIndexExtents(kernel.getRoot()->getRegion(0)));
  Expr longestPass = 1;
  for (Operation &pass : kernel.getRoot()->getRegion(0).front())
    for (Region &region : pass.getRegions())
      longestPass = max(longestPass, product(kernel::getIndexExtents(region)));
  return kernel::getBounds(kernel).getTypicalValue(points * longestPass) <=
         kMaxPoints;
}

static std::optional<Kind> getKind(LaunchOp launch, kernel::FuncOp kernel) {
  if (!kernel || isUndo(launch))
    return std::nullopt;
  if (isa<kernel::MapOp, kernel::RowsOp>(kernel.getRoot()))
    return isSmall(kernel) ? std::optional(Kind()) : std::nullopt;
  auto matmul = dyn_cast<kernel::MatmulOp>(kernel.getRoot());
  if (!matmul || matmul.getM().getConstant().value_or(INT64_MAX) > kMaxRows)
    return std::nullopt;
  // A norm's weight comes first, and is as good a sign of siblings as its
  // input.
  auto loads = matmul.getLhs().getOps<kernel::LoadOp>();
  if (loads.empty())
    return std::nullopt;
  auto buffer = cast<BlockArgument>((*loads.begin()).getBuffer());
  return Kind{launch.getOperand(buffer.getArgNumber())};
}

/// Each launch joins the earliest group that it can, so that those which depend
/// on it can join one too.
static std::vector<Group> findGroups(schedule::FuncOp func,
                                     SymbolTable &symbols) {
  std::vector<Group> groups;
  DenseMap<int64_t, SmallVector<size_t>> openByDevice;
  // No write to state may join or pass a check, on any device.
  size_t afterChecks = 0;
  for (auto step : func.getOps<StepOp>()) {
    auto launch = dyn_cast<LaunchOp>(*step);
    if (!launch) {
      openByDevice.erase(step.getDevice());
      for (Value operand : step->getOperands())
        if (isa<BufferType>(operand.getType()))
          openByDevice.erase(getBufferDevice(operand));
      continue;
    }

    std::optional<Kind> kind =
        getKind(launch, symbols.lookup<kernel::FuncOp>(launch.getKernel()));
    SmallVector<size_t> &open = openByDevice[launch.getDevice()];
    size_t chosen = groups.size();
    for (size_t at :
         llvm::reverse(ArrayRef(open).take_back(kMaxGroupsPassed))) {
      if (!kind || groups[at].conflictsWith(launch) ||
          (at < afterChecks && writesState(step)))
        break;
      if (groups[at].kind == kind && groups[at].hasRoomFor(launch))
        chosen = at;
    }
    if (chosen == groups.size()) {
      groups.emplace_back().kind = kind;
      open.push_back(chosen);
    }
    groups[chosen].add(launch);
    if (isCheck(step))
      afterChecks = std::max(afterChecks, chosen + 1);
  }
  return groups;
}

/// Those of `declared` that any of `kernels` takes.
static SymbolsAttr uniteSymbols(SymbolsAttr declared,
                                ArrayRef<kernel::FuncOp> kernels) {
  return filterSymbols(declared, [&](StringAttr name) {
    return llvm::any_of(kernels, [&](kernel::FuncOp kernel) {
      return llvm::is_contained(kernel.getSymbols().getNames(), name);
    });
  });
}

static void merge(const Group &group, SymbolTable &symbols) {
  LaunchOp first = group.members.front();
  auto parent = first->getParentOfType<schedule::FuncOp>();
  auto kernels = llvm::map_to_vector(group.members, [&](LaunchOp launch) {
    return symbols.lookup<kernel::FuncOp>(launch.getKernel());
  });
  OpBuilder builder(first.getContext());
  Location loc = kernels.front().getLoc();
  auto merged = kernel::FuncOp::create(
      builder, loc, group.kind->rows ? "matmuls_kernel" : "group_kernel",
      uniteSymbols(parent.getSymbols(), kernels));
  Block *body = builder.createBlock(&merged.getRegion());
  auto root = kernel::GroupOp::create(builder, loc, kernels.size());

  // Each argument gets its type from the kernels that take it.
  DenseMap<Value, Value> arguments;
  for (Value buffer : llvm::concat<const Value>(group.reads, group.writes))
    arguments[buffer] = body->addArgument(buffer.getType(), loc);
  for (auto [launch, kernel, region] :
       llvm::zip_equal(group.members, kernels, root.getMembers())) {
    IRMapping mapping;
    for (auto [own, buffer] : llvm::zip_equal(
             kernel::FuncOp(kernel).getBuffers(), launch->getOperands())) {
      arguments[buffer].setType(own.getType());
      mapping.map(own, arguments[buffer]);
    }
    kernel->getRegion(0).cloneInto(&region, mapping);
  }

  first.setKernel(symbols.insert(merged, parent->getIterator()));
  first.getReadsMutable().assign(group.reads.getArrayRef());
  first.getWritesMutable().assign(group.writes.getArrayRef());
  for (LaunchOp launch : llvm::drop_begin(group.members))
    launch.erase();
}

static void eraseUnusedKernels(ModuleOp module) {
  DenseSet<StringAttr> used;
  for (auto func : module.getOps<schedule::FuncOp>())
    func.walk([&](Operation *op) {
      if (auto name = op->getAttrOfType<FlatSymbolRefAttr>("kernel"))
        used.insert(name.getAttr());
    });
  for (auto kernel :
       llvm::make_early_inc_range(module.getOps<kernel::FuncOp>()))
    if (!used.contains(kernel.getSymNameAttr()))
      kernel.erase();
}

namespace {
struct GroupLaunches final
    : schedule::impl::GroupLaunchesPassBase<GroupLaunches> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    for (auto func : module.getOps<schedule::FuncOp>())
      for (const Group &group : findGroups(func, symbols))
        if (group.members.size() > 1)
          merge(group, symbols);
    eraseUnusedKernels(module);
  }
};
} // namespace
