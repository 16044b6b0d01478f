//===- Options.cpp - Options as users spell them --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Options.h"

#include "Support/Nesting.h"
#include "partita/Dialect/Place/IR/Place.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::partita;

StringRef partita::getChip(const PipelineOptions &options) {
  if (!options.chip.empty())
    return options.chip;
  return options.target == Target::Host ? "native" : "sm_80";
}

/// Reads a size as accelerate does: "10GiB", "1.5GB", or "8Gb" for bits.
static std::optional<int64_t> parseBytes(const llvm::json::Value &value) {
  std::optional<StringRef> text = value.getAsString();
  if (!text)
    return value.getAsInteger();
  bool isBinary = text->consume_back_insensitive("ib");
  bool isBits = !isBinary && text->consume_back("b");
  if (!isBinary && !isBits && !text->consume_back("B"))
    return std::nullopt;
  size_t power = text->empty()
                     ? StringRef::npos
                     : StringRef("kmg").find_insensitive(text->back());
  double number = 0;
  if (power == StringRef::npos || text->drop_back().trim().getAsDouble(number))
    return std::nullopt;
  double bytes =
      number * std::pow(isBinary ? 1024 : 1000, power + 1) / (isBits ? 8 : 1);
  if (!(bytes >= 0 && bytes < 0x1p62))
    return std::nullopt;
  return static_cast<int64_t>(bytes);
}

/// Passes each entry of a JSON object to `add`, until it returns false.
static bool
parseEntries(StringRef text,
             function_ref<bool(StringRef, const llvm::json::Value &)> add) {
  if (errorToBool(checkNesting(text)))
    return false;
  std::optional<llvm::json::Value> root =
      expectedToOptional(llvm::json::parse(text));
  const llvm::json::Object *object = root ? root->getAsObject() : nullptr;
  return object && llvm::all_of(*object, [&](const auto &entry) {
           return add(entry.first, entry.second);
         });
}

static bool parseMaxMemory(StringRef text, std::map<int64_t, int64_t> &limits) {
  return parseEntries(text, [&](StringRef key, const llvm::json::Value &value) {
    std::optional<int64_t> bytes = parseBytes(value);
    if (!bytes || *bytes < 0)
      return false;
    // Offloaded weights are mapped, not loaded, so the host needs no limit.
    if (key == "cpu" || key == "disk")
      return true;
    int64_t device = 0;
    if (key.getAsInteger(10, device) || device < 0 ||
        device >= place::MeshAttr::kMaxDevices)
      return false;
    limits[device] = *bytes;
    return true;
  });
}

static bool parseSizes(StringRef text, PipelineOptions &options) {
  auto add = [](std::map<std::string, int64_t> &sizes, StringRef symbol,
                const llvm::json::Value &size) {
    sizes[symbol.str()] = size.getAsInteger().value_or(0);
    return size.getAsInteger().has_value();
  };
  return parseEntries(text, [&](StringRef key, const llvm::json::Value &value) {
    const llvm::json::Object *own = value.getAsObject();
    if (!own)
      return add(options.sizes, key, value);
    return llvm::all_of(*own, [&](const auto &entry) {
      return add(options.functionSizes[key.str()], entry.first, entry.second);
    });
  });
}

llvm::Error partita::setOption(PipelineOptions &options, StringRef key,
                               StringRef value) {
  auto expect = [&](bool isValid, const Twine &expected) -> llvm::Error {
    if (isValid)
      return llvm::Error::success();
    return llvm::createStringError("option '" + key + "' must be " + expected +
                                   ", not '" + value + "'");
  };
  auto setCount = [&](int64_t &count) {
    constexpr int64_t most = place::MeshAttr::kMaxDevices;
    return expect(!value.getAsInteger(10, count) && count >= 1 && count <= most,
                  "a number from 1 to " + Twine(most));
  };
  if (key == "target") {
    options.target = value == "host" ? Target::Host : Target::Cuda;
    return expect(llvm::is_contained({"host", "cuda", "sim"}, value),
                  "host, cuda or sim");
  }
  if (key == "chip" || key == "device-map") {
    (key == "chip" ? options.chip : options.deviceMap) = value;
    return llvm::Error::success();
  }
  if (key == "freeze") {
    options.freeze = value != "false";
    return expect(llvm::is_contained({"", "true", "false"}, value),
                  "true or false");
  }
  if (key == "placed") {
    options.placed = value;
    return llvm::Error::success();
  }
  if (key == "devices")
    return setCount(options.devices);
  if (key == "microbatches")
    return setCount(options.microbatches);
  if (key == "tensor-parallel")
    return setCount(options.tensorParallel);
  if (key == "bucket-bytes")
    return expect(!value.getAsInteger(10, options.bucketBytes) &&
                      options.bucketBytes >= 0,
                  "a number of bytes");
  if (key == "max-memory")
    return expect(
        parseMaxMemory(value, options.maxMemory),
        R"(sizes by device, such as {"0": "10GiB", "1": 8000000000})");
  if (key == "sizes")
    return expect(
        parseSizes(value, options),
        R"(integers by symbol, such as {"batch": 8}, or such objects )"
        "by function");
  if (key == "trained") {
    auto add = [&](StringRef name, const llvm::json::Value &value) {
      int64_t copies = value.getAsInteger().value_or(-1);
      options.trained[name.str()] = copies;
      return copies >= 0 && copies <= 16;
    };
    return expect(parseEntries(value, add),
                  R"(counts from 0 to 16 by weight, such as {"fc.weight": 3})");
  }
  return llvm::createStringError("there is no option '" + key + "'");
}
