//===- Move.cpp - Moves, addresses and special registers ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Execution/Block.h"
#include "Simulator/Instructions/Opcodes.h"
#include "Simulator/Instructions/Values.h"

namespace partita::sim {

using types::b64;

/// The type of each element of a vector that is moved to or from `type`.
static Type getPartType(Decoder &d, Type type, const ptx::Operand &vector) {
  size_t count = vector.elements.size();
  if (!std::has_single_bit(count) || count > 4 || type.totalBits() < 8 * count)
    d.fail("a vector of ", count, " does not fit the type");
  return {Type::Bits, unsigned(type.totalBits() / count)};
}

static void gatherRows(Warp &warp, const Step &step) {
  for (unsigned part = 1; part < step.operands.size(); ++part)
    warp.write(step.operands[0] + part - 1, warp.row(step.operands[part]));
}

static void decodePack(Decoder &d, Type type) {
  const ptx::Operand &vector = d.operand(1);
  Type part = getPartType(d, type, vector);
  Rows words;
  unsigned offset = 0;
  for (Row row : d.sources(1, vector.elements.size(), part)) {
    if (offset % 32 == 0)
      for (unsigned i = 0; i < rowsFor(part.bits); ++i)
        words.push_back(row + i);
    else
      words.back() = d.compute(
          [](uint32_t low, uint32_t high, uint32_t shift) {
            return (low & ~(~0u << shift)) | high << shift;
          },
          words.back(), row, d.constant(offset % 32));
    offset += part.bits;
  }
  if (words.size() == 1)
    return d.setResult(type, words[0]);
  d.emit(vectorized<gatherRows>(), {d.destination(d.operand(0), type)}, words);
}

static void decodeUnpack(Decoder &d, Type type) {
  const ptx::Operand &vector = d.operand(0);
  Type part = getPartType(d, type, vector);
  Row whole = d.source(1, type);
  unsigned offset = 0;
  for (const ptx::Operand &element : vector.elements) {
    Row row = whole + offset / 32;
    if (offset % 32)
      row = d.compute([](uint32_t a, uint32_t shift) { return a >> shift; },
                      row, d.constant(offset % 32));
    d.setResult(element, part, row);
    offset += part.bits;
  }
}

static void decodeMove(Decoder &d) {
  Type type = d.takeType();
  if (d.operand(1).kind == ptx::Operand::List)
    return decodePack(d, type);
  if (d.operand(0).kind == ptx::Operand::List)
    return decodeUnpack(d, type);
  d.setResult(type, d.source(1, type));
}

static Space takeWindow(Decoder &d) {
  Space space = d.takeSpace();
  if (space == Space::Generic)
    d.fail("expected a state space");
  return space;
}

static void decodeConvertAddress(Decoder &d) {
  bool fromGeneric = d.accept("to");
  uint64_t base = windowBase(takeWindow(d));
  d.expect("u64");
  Row address = d.source(1, b64);
  d.setResult(b64, base ? addOffset(d, address, fromGeneric ? -base : base)
                        : address);
}

static void decodeIsSpace(Decoder &d) {
  Row space = d.constant(uint64_t(takeWindow(d)));
  d.setResult(types::pred,
              d.compute([](uint64_t a,
                           Space space) { return spaceOfGeneric(a) == space; },
                        d.source(1, b64), space));
}

//===----------------------------------------------------------------------===//
// Special registers
//===----------------------------------------------------------------------===//

namespace {
struct SpecialRegister {
  std::string_view name;
  uint64_t (*read)(const Warp &, unsigned lane);
};
} // namespace

template <unsigned Axis>
static uint64_t readThread(const Warp &warp, unsigned lane) {
  const Extents &block = warp.block.launch.block;
  unsigned thread = warp.index * warpSize + lane;
  if (block[1] == 1 && block[2] == 1)
    return Axis == 0 ? thread : 0;
  return delinearize(thread, block)[Axis];
}

template <unsigned Axis>
static uint64_t readBlock(const Warp &warp, unsigned) {
  return warp.block.position[Axis];
}

template <Extents Launch::*Member, unsigned Axis>
static uint64_t readExtent(const Warp &warp, unsigned) {
  return (warp.block.launch.*Member)[Axis];
}

/// Clocks only count loop iterations, so that a wait for one ends.
static uint64_t readClock(const Warp &warp, unsigned) {
  return warp.block.iterations;
}

static constexpr SpecialRegister specialRegisters[] = {
    {"%tid.x", readThread<0>},
    {"%tid.y", readThread<1>},
    {"%tid.z", readThread<2>},
    {"%ctaid.x", readBlock<0>},
    {"%ctaid.y", readBlock<1>},
    {"%ctaid.z", readBlock<2>},
    {"%ntid.x", readExtent<&Launch::block, 0>},
    {"%ntid.y", readExtent<&Launch::block, 1>},
    {"%ntid.z", readExtent<&Launch::block, 2>},
    {"%nctaid.x", readExtent<&Launch::grid, 0>},
    {"%nctaid.y", readExtent<&Launch::grid, 1>},
    {"%nctaid.z", readExtent<&Launch::grid, 2>},
    {"%clock", readClock},
    {"%clock64", readClock},
    {"%globaltimer", readClock},
    {"WARP_SZ", [](const Warp &, unsigned) -> uint64_t { return warpSize; }},
    {"%laneid", [](const Warp &, unsigned lane) -> uint64_t { return lane; }},
    {"%warpid",
     [](const Warp &warp, unsigned) -> uint64_t { return warp.index; }},
    {"%lanemask_eq",
     [](const Warp &, unsigned lane) -> uint64_t { return 1u << lane; }},
    {"%lanemask_lt",
     [](const Warp &, unsigned lane) -> uint64_t { return ~(~0u << lane); }},
    {"%lanemask_le",
     [](const Warp &, unsigned lane) -> uint64_t { return ~(~1u << lane); }},
    {"%lanemask_ge",
     [](const Warp &, unsigned lane) -> uint64_t { return ~0u << lane; }},
    {"%lanemask_gt",
     [](const Warp &, unsigned lane) -> uint64_t { return ~1u << lane; }},
    {"%smid",
     [](const Warp &warp, unsigned) -> uint64_t {
       return warp.block.position[0] % warp.block.launch.chip.multiprocessors;
     }},
    {"%nsmid",
     [](const Warp &warp, unsigned) -> uint64_t {
       return warp.block.launch.chip.multiprocessors;
     }},
    {"%dynamic_smem_size",
     [](const Warp &warp, unsigned) -> uint64_t {
       return warp.block.launch.dynamicSharedBytes;
     }},
};

static void readSpecial(Warp &warp, const Step &step) {
  uint32_t words[2 * warpSize];
  for (unsigned lane = 0; lane < warpSize; ++lane)
    writeLane(words, lane, specialRegisters[step.immediate].read(warp, lane));
  warp.write(step.operands[0], words);
  warp.write(step.operands[0] + 1, words + warpSize);
}

std::optional<Row> readSpecialRegister(Decoder &d, std::string_view name) {
  for (const SpecialRegister &special : specialRegisters) {
    if (special.name != name)
      continue;
    Row value = d.temporary(64);
    d.emit(readSpecial, {value}).immediate = &special - specialRegisters;
    return value;
  }
  return std::nullopt;
}

OpcodeTable getMoveOpcodes() {
  return {{"mov", decodeMove},
          {"cvta", decodeConvertAddress},
          {"isspacep", decodeIsSpace}};
}

} // namespace partita::sim
