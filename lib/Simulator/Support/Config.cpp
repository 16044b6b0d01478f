//===- Config.cpp - The simulated machine ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Support/Config.h"

#include "Base/ByteSize.h"
#include "Base/Text.h"
#include "Simulator/Support/Fault.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace partita::sim {

static constexpr Chip chips[] = {
    {"sm_75", 75, 40, 1024, 16, 64 * 1024},
    {"sm_80", 80, 108, 2048, 32, 163 * 1024},
    {"sm_86", 86, 82, 1536, 16, 99 * 1024},
    {"sm_89", 89, 128, 1536, 24, 99 * 1024},
    {"sm_90", 90, 132, 2048, 32, 227 * 1024},
};

static std::string_view readText(const char *name, const char *fallback) {
  const char *text = std::getenv(name);
  return text && *text ? text : fallback;
}

template <typename T>
using Choices = std::initializer_list<std::pair<std::string_view, T>>;

template <typename T>
static T readChoice(const char *name, const char *fallback,
                    Choices<T> choices) {
  std::string_view text = readText(name, fallback);
  std::string known;
  for (const auto &[spelling, value] : choices) {
    if (spelling == text)
      return value;
    known += concat(known.empty() ? "" : ", ", spelling);
  }
  fail(Status::InvalidValue, name, " is '", text, "', but must be one of ",
       known);
}

static bool readSwitch(const char *name, const char *fallback) {
  return readChoice<bool>(
      name, fallback,
      {{"on", true}, {"off", false}, {"1", true}, {"0", false}});
}

static uint64_t readNumber(const char *name, const char *fallback,
                           int64_t maximum) {
  std::string_view text = readText(name, fallback);
  if (auto value = partita_base::parseInteger(text, 0, maximum))
    return *value;
  fail(Status::InvalidValue, name, " is '", text,
       "', but must be a whole number up to ", maximum, ", such as ", fallback);
}

static uint64_t readSize(const char *name, const char *fallback) {
  std::string_view text = readText(name, fallback);
  if (std::optional<int64_t> bytes = partita_base::parseByteSize(text))
    return *bytes;
  fail(Status::InvalidValue, name, " is '", text,
       "', but must be a size such as ", fallback);
}

/// The last of the list goes for the remaining devices too.
static std::vector<Chip> readChips(unsigned devices) {
  std::vector<Chip> chosen;
  std::string_view list = readText("PARTITA_SIM_CHIP", "sm_86");
  for (size_t begin = 0, end = 0; end != list.npos; begin = end + 1) {
    end = list.find(',', begin);
    const Chip *chip =
        std::ranges::find(chips, list.substr(begin, end - begin), &Chip::name);
    if (chip == std::end(chips)) {
      std::string known;
      for (const Chip &other : chips)
        known += concat(known.empty() ? "" : ", ", other.name);
      fail(Status::InvalidValue, "PARTITA_SIM_CHIP is '", list,
           "', but must be one of ", known, ", or a list of those with commas");
    }
    chosen.push_back(*chip);
  }
  chosen.resize(devices, Chip(chosen.back()));
  return chosen;
}

Config Config::fromEnvironment() {
  constexpr int64_t huge = int64_t(1) << 60;
  Config config;
  config.devices = readNumber("PARTITA_SIM_DEVICES", "2", 64);
  config.chips = readChips(config.devices);
  config.memoryBytes = readSize("PARTITA_SIM_MEMORY", "24GiB");
  config.peerAccess =
      readChoice<PeerAccess>("PARTITA_SIM_PEER", "on",
                             {{"on", PeerAccess::On},
                              {"off", PeerAccess::Off},
                              {"corrupt", PeerAccess::Corrupt}});
  config.blasLt =
      readChoice<BlasLtQuality>("PARTITA_SIM_CUBLASLT", "exact",
                                {{"exact", BlasLtQuality::Exact},
                                 {"sloppy", BlasLtQuality::Sloppy},
                                 {"refusing", BlasLtQuality::Refusing}});
  config.failAt = readNumber("PARTITA_SIM_FAIL_AT", "0", huge);
  config.ncclFailAt = readNumber("PARTITA_SIM_NCCL_FAIL_AT", "0", huge);
  config.ncclWaitMilliseconds =
      readNumber("PARTITA_SIM_NCCL_WAIT_MS", "60000", UINT32_MAX);
  config.ncclBlocks =
      readChoice<bool>("PARTITA_SIM_NCCL", "blocking",
                       {{"blocking", true}, {"nonblocking", false}});
  config.loopLimit = readNumber("PARTITA_SIM_LOOP_LIMIT", "200000000", huge);
  config.checkRaces = readSwitch("PARTITA_SIM_RACES", "on");
  config.reportLeaks = readSwitch("PARTITA_SIM_LEAKS", "off");
  return config;
}

} // namespace partita::sim
