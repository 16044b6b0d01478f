//===- Bufferize.cpp - From tensors to buffers and steps ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Schedule/IR/State.h"
#include "Dialect/Schedule/Transforms/ChecksFirst.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "Dialect/Schedule/Transforms/PreparedKeys.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

static bool isComputed(Value storage) {
  return isa_and_present<DispatchOp, place::TransferOp, place::CollectiveOp>(
      storage.getDefiningOp());
}

/// Whether `op` is a sum over processes that may overwrite its operand.
static bool reducesInPlace(Operation *op) {
  if (!place::spansProcesses(op))
    return false;
  Value input = op->getOperand(0);
  while (input.hasOneUse() && input.getDefiningOp<ReshapeOp>())
    input = input.getDefiningOp()->getOperand(0);
  return input.hasOneUse() && isComputed(input);
}

/// The tensor whose bytes `tensor` shares.
static Value getStorage(Value tensor) {
  while (isa_and_present<ReshapeOp, FrozenOp>(tensor.getDefiningOp()) ||
         reducesInPlace(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

/// The tensor that a dispatch's result starts as; null for any other value.
static Value getInitial(Value tensor) {
  auto dispatch = tensor.getDefiningOp<DispatchOp>();
  if (!dispatch)
    return {};
  unsigned number = cast<OpResult>(tensor).getResultNumber();
  return number < dispatch.getInto().size() ? dispatch.getInto()[number]
                                            : Value();
}

static int64_t getDevice(Value tensor) {
  return place::getPlacement(tensor.getType()).getDevice();
}

namespace {
class Bufferizer {
public:
  Bufferizer(func::FuncOp source, schedule::FuncOp target,
             const SymbolTable &symbols)
      : source(source), target(target), symbols(symbols), keys(symbols),
        declarations(OpBuilder::atBlockEnd(target.getBody())),
        steps(source.getContext()) {}

  LogicalResult run();

private:
  void findPrepared();
  void findScatterChains();
  void declareSignature();
  LogicalResult convert(Operation *op);
  void convert(DispatchOp dispatch);
  void convertUndo(DispatchOp undo);
  void convert(place::TransferOp transfer);
  void convert(place::CollectiveOp collective);
  void sumOverProcesses(place::CollectiveOp reduction);
  LogicalResult convert(ReadOp read);
  void convert(func::ReturnOp terminator);

  Value getBuffer(Value tensor);
  void copy(Value tensor, Value destination, uint64_t stream, Location loc);
  bool runsInPlace(Value result) const;
  Value addTemporary(int64_t device, const Expr &bytes, Location loc) {
    return TemporaryOp::create(declarations, loc, device, bytes, nullptr);
  }

  func::FuncOp source;
  schedule::FuncOp target;
  const SymbolTable &symbols;
  PreparedKeys keys;
  OpBuilder declarations, steps;
  DenseMap<Value, Value> buffers;
  SmallVector<Value> outputs;
  /// The parts of each global, by its name and the device.
  DenseMap<std::pair<StringAttr, int64_t>, Value> globalParts;
  llvm::StringMap<Value> persistentByKey;
  /// The ops that run once, and those of their results that calls then read.
  DenseSet<Operation *> prepared;
  SetVector<Value> persistent;
  /// The updates that a check needs, and that nothing can undo.
  DenseSet<Operation *> irreversible;
  DenseMap<Value, Operation *> lastReaders;
  /// For each input or weight that the call changes, what it ends up holding.
  llvm::MapVector<Value, Value> updates;
  /// For each scatter of a chain that makes such a value of its target, that
  /// target.
  DenseMap<Value, Value> scatterTargets;
};
} // namespace

void Bufferizer::findPrepared() {
  for (Operation &op : llvm::reverse(source.front())) {
    bool isPrepared = isa<FrozenOp>(op) || prepared.contains(&op);
    for (Value operand : op.getOperands()) {
      if (Operation *producer = operand.getDefiningOp(); producer && isPrepared)
        prepared.insert(producer);
      if (isa<ReshapeOp, FrozenOp>(op) ||
          (isUndo(&op) && operand == getInitial(op.getResult(0))))
        continue;
      // Updates are made last, and do not read their targets.
      if (auto update = dyn_cast<UpdateOp>(op)) {
        lastReaders[getStorage(update.getValue())] = &op;
        updates[update.getTarget()] = getStorage(update.getValue());
      } else {
        lastReaders.try_emplace(getStorage(operand), &op);
      }
      if (!isPrepared)
        persistent.insert(getStorage(operand));
    }
  }
  persistent.remove_if([&](Value storage) {
    return !prepared.contains(storage.getDefiningOp());
  });
}

void Bufferizer::findScatterChains() {
  for (auto [changed, value] : updates) {
    SmallVector<Value> chain = {value};
    while (Value initial = getInitial(chain.back()))
      chain.push_back(getStorage(initial));
    if (chain.pop_back_val() == changed)
      for (Value link : chain)
        scatterTargets[link] = changed;
  }
}

template <typename OpTy>
static Value declare(OpBuilder &builder, Value tensor, DictionaryAttr attrs) {
  if (!attrs)
    attrs = builder.getDictionaryAttr({});
  return OpTy::create(builder, tensor.getLoc(),
                      cast<RankedTensorType>(tensor.getType()),
                      attrs.getAs<IntegerAttr>(place::kPositionAttrName),
                      attrs.getAs<DenseI64ArrayAttr>(place::kShardAttrName));
}

void Bufferizer::declareSignature() {
  for (auto [index, argument] : llvm::enumerate(source.getArguments()))
    buffers[argument] =
        declare<InputOp>(declarations, argument, source.getArgAttrDict(index));
  for (auto [index, result] :
       llvm::enumerate(source.front().getTerminator()->getOperands())) {
    outputs.push_back(declare<OutputOp>(declarations, result,
                                        source.getResultAttrDict(index)));
    Value storage = getStorage(result);
    if (isComputed(storage) && !persistent.contains(storage))
      buffers.try_emplace(storage, outputs.back());
  }
}

Value Bufferizer::getBuffer(Value tensor) {
  Value storage = getStorage(tensor);
  Value &buffer = buffers[storage];
  if (buffer)
    return buffer;
  Expr bytes = getByteSize(storage.getType());
  if (!persistent.contains(storage))
    return buffer = addTemporary(getDevice(storage), bytes, storage.getLoc());
  StringAttr key = keys.get(storage);
  buffer = PersistentOp::create(declarations, storage.getLoc(),
                                getDevice(storage), *bytes.getConstant(), key);
  return persistentByKey[key] = buffer;
}

void Bufferizer::copy(Value tensor, Value destination, uint64_t stream,
                      Location loc) {
  CopyOp::create(steps, loc, getBufferDevice(destination), stream,
                 getBuffer(tensor), destination, getByteSize(tensor.getType()),
                 /*source_offset=*/nullptr, /*destination_offset=*/nullptr);
}

/// Whether a dispatch's result can take over the buffer that it starts from.
bool Bufferizer::runsInPlace(Value result) const {
  auto dispatch = result.getDefiningOp<DispatchOp>();
  if (persistent.contains(result) || irreversible.contains(dispatch))
    return false;
  Value storage = getStorage(getInitial(result));
  auto sharesStorage = [&](Value other) {
    return getStorage(other) == storage;
  };
  if (lastReaders.lookup(storage) != dispatch ||
      llvm::count_if(dispatch.getOperands(), sharesStorage) > 1)
    return false;
  Value changed = scatterTargets.lookup(result);
  return (changed && buffers.lookup(changed) == buffers.lookup(storage)) ||
         (!buffers.contains(result) &&
          isa_and_present<TemporaryOp>(
              buffers.lookup(storage).getDefiningOp()));
}

void Bufferizer::convertUndo(DispatchOp undo) {
  Value target = getBuffer(undo.getInto().front());
  if (!isState(target))
    return;
  SmallVector<Value> reads = llvm::map_to_vector(
      undo.getInputs(), [&](Value input) { return getBuffer(input); });
  LaunchOp::create(steps, undo.getLoc(), getDevice(undo.getResult(0)),
                   kComputeStream, undo.getKernel(), reads, target,
                   /*offsets=*/nullptr, /*undoes=*/true);
}

void Bufferizer::convert(DispatchOp dispatch) {
  if (isUndo(dispatch))
    return convertUndo(dispatch);
  Location loc = dispatch.getLoc();
  int64_t device = getDevice(dispatch.getResult(0));
  for (auto [initial, result] :
       llvm::zip(dispatch.getInto(), dispatch.getResults())) {
    if (runsInPlace(result)) {
      Value buffer = getBuffer(initial);
      buffers[result] = buffer;
    } else {
      copy(initial, getBuffer(result), kComputeStream, loc);
    }
  }
  SmallVector<Value> reads = llvm::map_to_vector(
      dispatch.getInputs(), [&](Value input) { return getBuffer(input); });
  SmallVector<Value> writes = llvm::map_to_vector(
      dispatch.getResults(), [&](Value result) { return getBuffer(result); });
  if (ArrayAttr checks = dispatch.getChecksAttr())
    for (StringRef message : checks.getAsValueRange<StringAttr>())
      writes.push_back(StatusOp::create(declarations, loc, device, message));
  LaunchOp::create(steps, loc, device, kComputeStream, dispatch.getKernel(),
                   reads, writes, /*offsets=*/nullptr);
}

void Bufferizer::convert(place::TransferOp transfer) {
  Value input = transfer.getInput();
  bool isOffloaded = place::getPlacement(input.getType()).getOffloaded();
  copy(input, getBuffer(transfer),
       isOffloaded ? kOffloadStream : kTransferStream, transfer.getLoc());
}

void Bufferizer::convert(place::CollectiveOp collective) {
  if (collective.getSpansProcesses())
    return sumOverProcesses(collective);
  Type part = collective.getKind() == place::CollectiveKind::AllGather
                  ? collective.getOperand(0).getType()
                  : collective.getType(0);
  auto getBuffers = [&](ValueRange tensors) {
    return llvm::map_to_vector(tensors,
                               [&](Value tensor) { return getBuffer(tensor); });
  };
  schedule::CollectiveOp::create(
      steps, collective.getLoc(), getDevice(collective.getResult(0)),
      kComputeStream, collective.getKind(), collective.getAxis(),
      /*spans_processes=*/false, getElementTypeOrSelf(part),
      ArrayRef<Expr>(product(getSizes(part))),
      getBuffers(collective.getInputs()), getBuffers(collective.getOutputs()));
}

void Bufferizer::sumOverProcesses(place::CollectiveOp reduction) {
  Value sum = reduction.getResult(0), buffer = getBuffer(sum);
  Location loc = reduction.getLoc();
  if (!reducesInPlace(reduction))
    copy(reduction.getOperand(0), buffer, kComputeStream, loc);
  schedule::CollectiveOp::create(
      steps, loc, getDevice(sum), kProcessStream, reduction.getKind(),
      reduction.getAxis(), /*spans_processes=*/true, getElementTypeOrSelf(sum),
      ArrayRef<Expr>(product(getSizes(sum))),
      /*inputs=*/ValueRange(), buffer);
}

void Bufferizer::convert(func::ReturnOp terminator) {
  for (auto [result, output] : llvm::zip(terminator.getOperands(), outputs))
    if (getBuffer(result) != output)
      copy(result, output, kComputeStream, terminator.getLoc());

  // A value that lives in another update's target is saved before that changes.
  Location loc = terminator.getLoc();
  DenseMap<Value, Value> targets;
  DenseSet<Value> overwritten;
  for (auto [changed, value] : updates) {
    targets[changed] = getBuffer(changed);
    if (getBuffer(value) != targets[changed])
      overwritten.insert(targets[changed]);
  }
  for (auto [changed, value] : updates) {
    if (!overwritten.contains(getBuffer(value)))
      continue;
    Value saved =
        addTemporary(getDevice(value), getByteSize(value.getType()), loc);
    copy(value, saved, kComputeStream, loc);
    buffers[value] = saved;
  }
  for (auto [changed, value] : updates)
    if (getBuffer(value) != targets[changed])
      copy(value, targets[changed], kComputeStream, loc);
}

/// A function that reads any part of a global lists them all.
LogicalResult Bufferizer::convert(ReadOp read) {
  StringAttr name = read.getGlobalAttr().getAttr();
  Type type = symbols.lookup<GlobalOp>(name).getType();
  if (place::OnAttr placement = place::getPlacement(type);
      placement && placement.getSplitAxes().size() < 2 &&
      !globalParts.contains({name, placement.getDevice()}))
    for (auto [rank, device] :
         llvm::enumerate(placement.getMesh().getDevices()))
      globalParts[{name, device}] = schedule::WeightOp::create(
          declarations, read.getLoc(), name,
          place::withPlacement(read.getType(),
                               place::OnAttr::get(name.getContext(), device)),
          place::getShard(placement, rank), /*global=*/true);
  buffers[read] = globalParts.lookup({name, getDevice(read)});
  if (!buffers[read])
    return read.emitOpError() << "is on gpu " << getDevice(read) << ", where "
                              << name << " has no part; run "
                              << "--partita-place-pipeline first";
  return success();
}

LogicalResult Bufferizer::convert(Operation *op) {
  // A weight that two products use is packed once.
  if (isa<DispatchOp, place::TransferOp>(op) && op->getNumResults() == 1 &&
      persistent.contains(op->getResult(0)))
    if (Value known = persistentByKey.lookup(keys.get(op->getResult(0)))) {
      buffers[op->getResult(0)] = known;
      return success();
    }
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<DispatchOp, place::TransferOp, place::CollectiveOp, func::ReturnOp>(
          [&](auto step) {
            convert(step);
            return success();
          })
      .Case([&](partita::WeightOp weight) {
        buffers[weight] = schedule::WeightOp::create(
            declarations, op->getLoc(), weight.getName(), weight.getType(),
            op->getAttrOfType<DenseI64ArrayAttr>(place::kShardAttrName));
        return success();
      })
      .Case([&](ReadOp read) { return convert(read); })
      .Case([&](partita::ConstantOp constant) {
        buffers[constant] = schedule::ConstantOp::create(
            declarations, op->getLoc(), getDevice(constant),
            constant.getValue());
        return success();
      })
      .Case([&](RequireOp) { return success(declarations.clone(*op)); })
      .Case<ReshapeOp, FrozenOp, UpdateOp>([](auto) { return success(); })
      .Default([](Operation *other) {
        return other->emitOpError(
            "is not in a kernel; run --partita-fuse-pipeline first");
      });
}

static LogicalResult checkCopiesNoGlobal(schedule::FuncOp func) {
  for (auto copy : func.getOps<CopyOp>())
    for (Value buffer : copy->getOperands())
      if (auto global = buffer.getDefiningOp<schedule::WeightOp>();
          global && global.getGlobal())
        return emitError(copy.getLoc())
               << "global " << global.getNameAttr() << " would be copied, but @"
               << SymbolTable::getSymbolName(func).getValue()
               << " must use it in place";
  return success();
}

LogicalResult Bufferizer::run() {
  if (hasScratchState(source))
    target->setDiscardableAttr(kScratchAttrName, steps.getUnitAttr());
  else
    irreversible = putChecksFirst(source.front());
  findPrepared();
  findScatterChains();
  declareSignature();
  auto prepare = PrepareOp::create(declarations, source.getLoc());
  Block &once = prepare.getRegion().emplaceBlock();
  declarations.setInsertionPoint(prepare);
  for (Operation &op : source.getOps()) {
    steps.setInsertionPointToEnd(prepared.contains(&op) ? &once
                                                        : target.getBody());
    if (failed(convert(&op)))
      return failure();
  }
  if (once.empty())
    prepare.erase();
  return source->hasAttr(kInPlaceAttrName) ? checkCopiesNoGlobal(target)
                                           : success();
}

namespace {
struct Bufferize final : schedule::impl::BufferizePassBase<Bufferize> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    for (auto func :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
      if (failed(place::verifyPlaced(func)))
        return signalPassFailure();
      OpBuilder builder(func);
      auto target = schedule::FuncOp::create(
          builder, func.getLoc(), func.getName(), getDeclaredSymbols(func));
      target.getRegion().emplaceBlock();
      if (failed(Bufferizer(func, target, symbols).run()))
        return signalPassFailure();
      func.erase();
    }
  }
};
} // namespace
