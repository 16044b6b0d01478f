//===- QuantizedWeights.cpp - Reads bitsandbytes' 4-bit weights -----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/QuantizedWeights.h"

#include "Runtime/Session/Json.h"

#include <utility>

namespace partita::runtime {

namespace {
/// What bitsandbytes saves as JSON beside a weight.
struct State {
  int64_t getElementCount() const { return rows * columns; }

  int64_t rows = 0, columns = 0, block = 0;
  /// 0 unless the scales are quantised.
  int64_t nestedBlock = 0;
  float nestedOffset = 0;
};
} // namespace

static int64_t divideUp(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

static int64_t getSize(const nlohmann::json &value, std::string_view what) {
  if (!value.is_number_integer() || value < 1 || value > INT32_MAX)
    failArgument("its ", what, " is ", value.dump(), ", which is not a size");
  return value;
}

static State parseState(std::string_view text) {
  nlohmann::json json = parseJson(text);
  if (!json.is_object() || !json["shape"].is_array() ||
      json["shape"].size() != 2)
    failArgument("it does not give the shape of a matrix");
  State state{getSize(json["shape"][0], "number of rows"),
              getSize(json["shape"][1], "number of columns"),
              getSize(json["blocksize"], "blocksize")};
  if (!json.contains("nested_blocksize"))
    return state;
  state.nestedBlock = getSize(json["nested_blocksize"], "nested_blocksize");
  if (!json["nested_offset"].is_number())
    failArgument("it has no nested_offset");
  state.nestedOffset = json["nested_offset"];
  return state;
}

static std::optional<State> findState(Checkpoint &checkpoint,
                                      const std::string &weight) {
  for (const char *kind : {"nf4", "fp4"}) {
    std::string name = concat(weight, ".quant_state.bitsandbytes__", kind);
    if (!checkpoint.contains(name))
      continue;
    Tensor text = checkpoint.get(name);
    return withPlace(concat(checkpoint.locate(name), ": '", name, "'"),
                     [&] { return parseState(text.bytes.view); });
  }
  return std::nullopt;
}

/// Splits a name into that of a weight, and that of a part of its state.
static std::pair<std::string, std::string> splitPart(const std::string &name) {
  for (const char *part : {"absmax", "quant_map", "nested_absmax",
                           "nested_quant_map", "nested_offset"})
    if (name.ends_with(concat(".", part)))
      return {name.substr(0, name.rfind('.')), part};
  return {name, ""};
}

/// The elements that a part has; for the codes, their bytes.
static int64_t getExpectedSize(const State &state, std::string_view part) {
  int64_t blocks = divideUp(state.getElementCount(), state.block);
  if (part.empty())
    return divideUp(state.getElementCount(), 2);
  if (part == "absmax")
    return blocks;
  if (part == "nested_absmax")
    return divideUp(blocks, state.nestedBlock);
  return part == "quant_map" ? 16 : 256;
}

static Tensor readPart(Checkpoint &checkpoint, const std::string &name,
                       const State &state, std::string_view part, bool inRows) {
  if (part == "nested_offset") {
    Tensor offset = Tensor::allocate(PartitaF32, {});
    std::memcpy(offset.getData(), &state.nestedOffset, sizeof(float));
    return offset;
  }
  Tensor tensor = checkpoint.get(name);
  // `quant_storage` gives the same bytes another type.
  if (part.empty())
    tensor = {PartitaU8, {std::ssize(tensor.bytes.view), 1}, tensor.bytes};
  int64_t size = getExpectedSize(state, part);
  if (std::cmp_not_equal(tensor.getElementCount(), size))
    failArgument(checkpoint.locate(name), ": '", name, "' has ",
                 tensor.getElementCount(),
                 part.empty() ? " bytes" : " elements", ", but a weight of ",
                 state.rows, "x", state.columns, " in blocks of ", state.block,
                 " needs ", size);
  int64_t elementsInEach = part.empty() ? 2 : state.block;
  if (inRows && (part.empty() || part == "absmax") &&
      state.columns % elementsInEach == 0)
    tensor.shape = {state.rows, state.columns / elementsInEach};
  return tensor;
}

Tensor readWeight(Checkpoint &checkpoint, const std::string &name,
                  const PartitaTensorInfo &expected) {
  auto [weight, part] = splitPart(name);
  std::optional<State> state = findState(checkpoint, weight);
  if (!state) {
    bool isStoredFlat = checkpoint.contains(weight + ".absmax") &&
                        checkpoint.contains(name) && part.empty() &&
                        expected.rank == 2 && expected.shape[1] != 1 &&
                        checkpoint.get(name).shape.size() == 2 &&
                        checkpoint.get(name).shape[1] == 1;
    if (isStoredFlat)
      failArgument(checkpoint.locate(name), ": '", weight,
                   "' is in 4 bits, but its quantisation state, '", weight,
                   ".quant_state.bitsandbytes__nf4' or '__fp4', is missing");
    return checkpoint.get(name);
  }
  if (part.starts_with("nested") && state->nestedBlock == 0)
    failArgument("the program needs '", name, "', but the scales of '", weight,
                 "' are not quantised");
  bool isFlat = expected.rank != 2 || (part.empty() && expected.shape[1] == 1 &&
                                       expected.splitDimension != 1);
  return readPart(checkpoint, name, *state, part, !isFlat);
}

} // namespace partita::runtime
