//===- Program.cpp - Writes a compiled module as a program ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Target/Program.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Schedule/IR/State.h"
#include "Options/Chips.h"
#include "Support/Locations.h"
#include "Target/ExprTable.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using format::BufferKind;

template <typename T>
static T &append(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

static format::DType getDType(Type element) {
  using format::DType;
  if (isa<Float8E4M3FNType>(element))
    return DType::F8E4M3FN;
  if (isa<Float8E5M2Type>(element))
    return DType::F8E5M2;
  if (isa<FloatType>(element))
    return element.isF16()    ? DType::F16
           : element.isBF16() ? DType::BF16
           : element.isF32()  ? DType::F32
                              : DType::F64;
  switch (element.getIntOrFloatBitWidth()) {
  case 1:
    return DType::Bool;
  case 8:
    return element.isUnsignedInteger() ? DType::U8 : DType::I8;
  case 16:
    return DType::I16;
  case 32:
    return DType::I32;
  default:
    return DType::I64;
  }
}

static std::vector<uint8_t> getBytes(DenseElementsAttr value) {
  if (value.getElementType().isInteger(1)) {
    auto bits = value.getValues<bool>();
    return {bits.begin(), bits.end()};
  }
  std::vector<uint8_t> bytes;
  for (int64_t count = value.isSplat() ? value.size() : 1; count > 0; --count)
    llvm::append_range(bytes, value.getRawData());
  return bytes;
}

static void writeGlobal(GlobalOp op, format::GlobalT &global) {
  auto type = cast<RankedTensorType>(op.getType());
  global.name = op.getSymName();
  global.dtype = getDType(type.getElementType());
  global.shape = type.getShape().vec();
  global.from_weights = op.getFromWeights();
  if (auto value = cast_if_present<DenseElementsAttr>(op.getValueAttr());
      value && !value.empty())
    global.value =
        getBytes(value.isSplat()
                     ? value.resizeSplat(type.cloneWith(ArrayRef<int64_t>(),
                                                        type.getElementType()))
                     : value);
}

namespace {
class FunctionWriter {
public:
  FunctionWriter(schedule::FuncOp func, format::FunctionT &function,
                 const SymbolTable &symbols,
                 const llvm::StringMap<uint32_t> &binaries)
      : func(func), function(function), symbols(symbols), binaries(binaries),
        exprs(function.exprs, func.getSymbols()) {}

  void write();

private:
  void writeBuffer(Value buffer);
  format::TensorT &
  writeTensor(Value value, format::BufferT &buffer, BufferKind kind,
              std::vector<std::unique_ptr<format::TensorT>> &tensors,
              RankedTensorType type, DenseI64ArrayAttr shard);
  void writeStep(schedule::StepOp op, format::StepT &step);
  uint32_t getKernel(kernel::EntryOp entry);
  std::vector<uint32_t> getBuffers(ValueRange values) const;
  format::LaunchT getLaunch(StringRef kernel, ValueRange values);
  format::LibraryCallT getLibraryCall(schedule::LibraryCallOp op);
  format::CollectiveT getCollective(schedule::CollectiveOp op);
  uint32_t getChannel(const format::ChannelT &channel);
  void noteDevice(int64_t device) {
    arenaSizes.resize(std::max<size_t>(arenaSizes.size(), device + 1));
  }

  schedule::FuncOp func;
  format::FunctionT &function;
  const SymbolTable &symbols;
  const llvm::StringMap<uint32_t> &binaries;
  ExprTable exprs;
  DenseMap<Value, uint32_t> buffers, events;
  DenseMap<Operation *, uint32_t> kernels;
  SmallVector<Expr> arenaSizes = {0};
};
} // namespace

format::TensorT &FunctionWriter::writeTensor(
    Value value, format::BufferT &buffer, BufferKind kind,
    std::vector<std::unique_ptr<format::TensorT>> &tensors,
    RankedTensorType type, DenseI64ArrayAttr shard) {
  buffer.kind = kind;
  buffer.index = tensors.size();
  format::TensorT &tensor = append(tensors);
  if (shard) {
    tensor.split_dim = static_cast<int32_t>(shard[0]);
    tensor.split_index = shard[1];
    tensor.split_count = shard[2];
  }
  tensor.dtype = getDType(type.getElementType());
  tensor.shape = exprs.addAll(getSizes(type));
  tensor.device = buffer.device;
  tensor.mutated =
      kind != BufferKind::Output &&
      llvm::any_of(value.getUsers(), [&](Operation *user) {
        return llvm::is_contained(
            cast<schedule::StepOp>(user).getWrittenBuffers(), value);
      });
  return tensor;
}

void FunctionWriter::writeBuffer(Value value) {
  buffers.try_emplace(value, buffers.size());
  format::BufferT &buffer = append(function.buffers);
  buffer.device = static_cast<int32_t>(schedule::getBufferDevice(value));
  buffer.size = exprs.add(schedule::getBufferSize(value));
  noteDevice(buffer.device);
  TypeSwitch<Operation *>(value.getDefiningOp())
      .Case([&](schedule::InputOp op) {
        format::TensorT &tensor =
            writeTensor(value, buffer, BufferKind::Input, function.inputs,
                        op.getTensor(), op.getShardAttr());
        tensor.position = op.getPosition().value_or(buffer.index);
      })
      .Case([&](schedule::OutputOp op) {
        format::TensorT &tensor =
            writeTensor(value, buffer, BufferKind::Output, function.outputs,
                        op.getTensor(), op.getShardAttr());
        tensor.position = op.getPosition().value_or(buffer.index);
      })
      .Case([&](schedule::WeightOp op) {
        format::TensorT &tensor =
            writeTensor(value, buffer, BufferKind::Weight, function.weights,
                        op.getTensor(), op.getShardAttr());
        tensor.name = op.getName();
        tensor.global = op.getGlobal();
      })
      .Case([&](schedule::ConstantOp op) {
        buffer.kind = BufferKind::Constant;
        buffer.data = getBytes(cast<DenseElementsAttr>(op.getValue()));
      })
      .Case([&](schedule::TemporaryOp op) {
        buffer.kind =
            op.getForLibrary() ? BufferKind::Scratch : BufferKind::Arena;
        buffer.offset = exprs.add(*op.getOffset());
        if (!op.getForLibrary())
          arenaSizes[op.getDevice()] = *op.getOffset() + op.getBytes();
      })
      .Case([&](schedule::PersistentOp op) {
        buffer.kind = BufferKind::Persistent;
        buffer.key = op.getKey().value_or("");
      })
      .Case([&](schedule::StatusOp op) {
        buffer.kind = BufferKind::Status;
        buffer.message = op.getMessage();
      });
}

uint32_t FunctionWriter::getKernel(kernel::EntryOp entry) {
  auto [found, isNew] = kernels.try_emplace(entry, kernels.size());
  uint32_t index = found->second;
  if (!isNew)
    return index;
  format::KernelT &kernel = append(function.kernels);
  kernel.name = entry.getSymName();
  ExprTable own(kernel.exprs, entry.getSymbols());
  for (auto op : entry.getOps<kernel::VariantOp>()) {
    format::VariantT &variant = append(kernel.variants);
    variant.guard = own.add(op.getGuard());
    variant.binary = binaries.at(*op.getBinary());
    variant.symbol = op.getFunction();
    variant.grid = own.addAll(op.getGrid());
    variant.block.assign(op.getBlock().begin(), op.getBlock().end());
    variant.scratch = own.add(op.getScratch());
  }
  return index;
}

std::vector<uint32_t> FunctionWriter::getBuffers(ValueRange values) const {
  std::vector<uint32_t> indices;
  for (Value buffer : values)
    indices.push_back(buffers.lookup(buffer));
  return indices;
}

format::LaunchT FunctionWriter::getLaunch(StringRef kernel, ValueRange values) {
  auto entry = symbols.lookup<kernel::EntryOp>(kernel);
  format::LaunchT launch;
  launch.kernel = getKernel(entry);
  launch.buffers = getBuffers(values);
  for (StringAttr name : entry.getSymbols().getNames())
    launch.sizes.push_back(exprs.add(Expr::symbol(name)));
  return launch;
}

format::LibraryCallT
FunctionWriter::getLibraryCall(schedule::LibraryCallOp op) {
  format::LibraryCallT call;
  call.routine = op.getRoutine();
  call.guard = exprs.add(op.getGuard());
  call.buffers = getBuffers(op.getBuffers());
  for (NamedAttribute named : op.getArguments()) {
    format::ArgumentT &argument = append(call.arguments);
    argument.name = named.getName().getValue();
    if (auto sizes = dyn_cast<SizesAttr>(named.getValue()))
      argument.integers = exprs.addAll(sizes.getValues());
    else if (auto type = dyn_cast<TypeAttr>(named.getValue()))
      argument.integers = {
          exprs.add(static_cast<int64_t>(getDType(type.getValue())))};
    else if (auto number = dyn_cast<FloatAttr>(named.getValue()))
      argument.number = number.getValueAsDouble();
  }
  if (std::optional<StringRef> finish = op.getFinish())
    call.finish = std::make_unique<format::LaunchT>(
        getLaunch(*finish, op.getFinishBuffers()));
  SmallVector<Value> own(op.getReads());
  llvm::append_range(own, op.getWrites());
  call.fallback =
      std::make_unique<format::LaunchT>(getLaunch(op.getKernel(), own));
  return call;
}

uint32_t FunctionWriter::getChannel(const format::ChannelT &channel) {
  for (auto [index, known] : llvm::enumerate(function.channels))
    if (known->axis == channel.axis && known->devices == channel.devices &&
        known->spans_processes == channel.spans_processes)
      return index;
  append(function.channels) = channel;
  return function.channels.size() - 1;
}

format::CollectiveT FunctionWriter::getCollective(schedule::CollectiveOp op) {
  format::ChannelT channel;
  channel.axis = op.getAxis();
  channel.spans_processes = op.getSpansProcesses();
  llvm::append_range(channel.devices, op.getDevices());

  format::CollectiveT collective;
  collective.channel = getChannel(channel);
  // The two enumerations list the kinds in the same order.
  collective.kind = static_cast<format::CollectiveKind>(op.getKind());
  collective.dtype = getDType(op.getElement());
  collective.counts = exprs.addAll(op.getCounts());
  collective.outputs = getBuffers(op.getWrites());
  collective.inputs =
      op.getSpansProcesses() ? collective.outputs : getBuffers(op.getInputs());
  for (auto step : op.getFallback().getOps<schedule::StepOp>())
    writeStep(step, append(collective.fallback));
  return collective;
}

void FunctionWriter::writeStep(schedule::StepOp op, format::StepT &step) {
  step.device = op.getDevice();
  step.stream = op.getStream();
  step.label = getModuleName(op).value_or("");
  step.writes_state = schedule::writesState(op) && !hasScratchState(op);
  step.undoes = schedule::isUndo(op);
  TypeSwitch<Operation *>(op)
      .Case([&](schedule::LaunchOp launchOp) {
        format::LaunchT launch =
            getLaunch(launchOp.getKernel(), launchOp->getOperands());
        if (SizesAttr offsets = launchOp.getOffsetsAttr()) {
          launch.offsets = exprs.addAll(offsets.getValues());
          launch.offsets.resize(launch.buffers.size(), exprs.add(0));
        }
        step.action.Set(std::move(launch));
      })
      .Case([&](schedule::LibraryCallOp call) {
        step.action.Set(getLibraryCall(call));
      })
      .Case([&](schedule::CopyOp copyOp) {
        format::CopyT copy;
        copy.source = buffers.lookup(copyOp.getSource());
        copy.destination = buffers.lookup(copyOp.getDestination());
        copy.source_offset = exprs.add(copyOp.getSourceOffset().value_or(0));
        copy.destination_offset =
            exprs.add(copyOp.getDestinationOffset().value_or(0));
        copy.size = exprs.add(copyOp.getBytes());
        step.action.Set(copy);
      })
      .Case([&](schedule::CollectiveOp collective) {
        step.action.Set(getCollective(collective));
      })
      .Case([&](schedule::RecordOp recordOp) {
        format::RecordT record;
        record.event =
            events.try_emplace(recordOp, events.size()).first->second;
        step.action.Set(record);
      })
      .Case([&](schedule::WaitOp waitOp) {
        format::WaitT wait;
        wait.event = events.lookup(waitOp.getEvent());
        step.action.Set(wait);
      });
}

void FunctionWriter::write() {
  function.name = func.getSymName();
  SymbolsAttr declared = func.getSymbols();
  for (auto [name, lower, upper] : llvm::zip(
           declared.getNames(), declared.getLowers(), declared.getUppers())) {
    format::SymbolT &symbol = append(function.symbols);
    symbol.name = name.getValue();
    symbol.lower = lower;
    symbol.upper = upper;
  }
  for (Operation &op : func.getOps()) {
    if (auto require = dyn_cast<RequireOp>(op)) {
      format::ConditionT &condition = append(function.conditions);
      condition.expr = exprs.add(require.getSlack());
      condition.message = require.getMessage();
    } else if (auto prepare = dyn_cast<schedule::PrepareOp>(op)) {
      for (auto step : prepare.getOps<schedule::StepOp>())
        writeStep(step, append(function.prepare));
      events.clear();
    } else if (auto step = dyn_cast<schedule::StepOp>(op)) {
      writeStep(step, append(function.steps));
    } else {
      writeBuffer(op.getResult(0));
    }
  }
  function.device_count = arenaSizes.size();
  function.arena_sizes = exprs.addAll(arenaSizes);
}

FailureOr<std::string>
mlir::partita::writeProgram(ModuleOp module, const PipelineOptions &options,
                            StringRef source, ArrayRef<StringRef> settings) {
  if (module.getOps<schedule::FuncOp>().empty() ||
      !module.getOps<kernel::FuncOp>().empty())
    return module.emitError("is not compiled; run --partita-pipeline first");

  bool isHost = options.target == Target::Host;
  format::ProgramT program;
  program.target = isHost ? "host" : "cuda";
  program.chip = getChip(options);
  program.source = source;
  for (StringRef setting : settings)
    program.options.push_back(setting.str());
  for (auto global : module.getOps<GlobalOp>())
    writeGlobal(global, append(program.globals));

  llvm::StringMap<uint32_t> binaries;
  SetVector<StringRef> features;
  for (auto op : module.getOps<kernel::BinaryOp>()) {
    binaries.try_emplace(op.getSymName(), binaries.size());
    format::BinaryT &binary = append(program.binaries);
    StringRef object = isHost ? op.getCode() : op.getCubin().value_or("");
    binary.object.assign(object.begin(), object.end());
    if (!isHost)
      binary.ptx = op.getCode();
    program.chip = op.getChip();
    if (ArrayAttr own = op.getFeaturesAttr())
      features.insert_range(own.getAsValueRange<StringAttr>());
  }
  for (StringRef feature : features)
    program.cpu_features.push_back(feature.str());

  SymbolTable symbols(module);
  for (auto func : module.getOps<schedule::FuncOp>())
    FunctionWriter(func, append(program.functions), symbols, binaries).write();
  return format::serialize(program);
}
